from pathlib import Path

import numpy as np
import pytest
from support import ROOT

from fadeline import FadelineWarning, InputError, run
from fadeline.tables.traces import read_traces

SHARED = ROOT.parent / "shared" / "data" / "traces"
LOG = "time,SNR,cell\n1,6.5,a\n1,-,a\n2,,a\n3,0,b\n4,-3,b\n"


@pytest.mark.parametrize(
    ("text", "column"),
    [
        (LOG, "snr"),
        (LOG, 1),
        (LOG.partition("\n")[2], 1),
        ("\ufeffDrive test\r\n\r\n" + LOG.replace("\n", "\r\n"), "SNR"),
        (LOG.replace(",", ";").replace(".", ","), 1),
        (LOG.replace(",", "\t").replace("\t-\t", "\tNaN\t"), "SNR"),
        ("snr\n6.5\nN/A\n\n0\n-3", "snr"),
    ],
)
def test_a_missing_value_is_skipped_and_never_read_as_zero(text, column):
    Path("log.csv").write_text(text, encoding="utf-8", newline="")
    assert read_traces("log.csv", column).snr_db[0].tolist() == [6.5, 0, -3]


@pytest.mark.parametrize(
    ("text", "column", "message"),
    [
        (LOG, "sinr", "Did you mean snr"),
        (LOG, 3, "there is no column 3"),
        (LOG, None, "needs radio.trace_column"),
        (LOG + "5,weak,b\n", "snr", "row 7, column snr: 'weak'"),
        (LOG + "5,2147483647,b\n", "snr", "row 7.*is no SNR in dB"),
        (LOG + "5,1,5,b\n", "snr", "row 7: it has 4 cells"),
        ("time,SNR\n1,-\n", "snr", "no row with an SNR"),
    ],
)
def test_a_bad_log_gets_its_cause(text, column, message):
    Path("log.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_traces("log.csv", column)


def test_each_client_replays_its_own_trace_in_order_and_a_change_is_noticed():
    Path("logs").mkdir()
    for name, levels in (("a", "1\n2\n-\n3"), ("b", "10\n20"), ("empty", "-")):
        Path(f"logs/{name}.txt").write_text(levels)
    overrides = {"radio": {"traces": "logs", "trace_column": 0}, "network": {"clients": 3, "per_round": 3}, "rounds": 6}
    arguments = {"schemes": "ideal", "overrides": overrides, "train": False, "report": False, "out": "out"}
    with pytest.warns(FadelineWarning, match=r"empty\.txt"):
        seen = run(**arguments).clients.pivot(index="round", columns="client", values="snr_db").round(9)
    assert (np.diff(seen[[1, 3]], axis=0) % 3 == 1).all() and seen[2].tolist() in ([10, 20] * 3, [20, 10] * 3)
    Path("logs/empty.txt").write_text("5")
    with pytest.raises(InputError, match=r"another radio\.traces"):
        run(**arguments)


@pytest.mark.skipif(not SHARED.is_dir(), reason="the measured traces are not beside the checkout")
def test_both_published_sets_give_their_known_samples():
    with pytest.warns(FadelineWarning, match=r"B_2019\.12\.16_11\.49\.59\.csv"):
        cork = read_traces(str(SHARED / "ucc-5g"), "SNR", missing=(-30,))
    dortmund = read_traces(str(SHARED / "dortmund-lte" / "*_ul.txt"), 12)
    first = cork.snr_db[cork.names.index("B_2019.12.14_10.16.30.csv")]
    second = dortmund.snr_db[dortmund.names.index("1547727946_tmobile_ul.txt")]
    assert (len(cork.names), len(first), np.median(first)) == (9, 1155 - 433 - 3, 5)
    assert (len(dortmund.names), len(second), np.median(second)) == (6, 43, 14)
