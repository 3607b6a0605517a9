"""Measured logs mean what the user thinks, or the user is told which key mends them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import fadeline, flags

from fadeline import FadelineWarning, InputError, load_scenario, run
from fadeline.tables.traces import read_traces

RADIO_ONLY = {"schemes": "ideal", "train": False, "report": False}
TWO_CLIENTS = {"network.clients": 2, "network.per_round": 2, "rounds": 6}
TWO_UES = "Time\trnti\tSINR(dB)\n" + "".join(f"0.{t}\t10\t{30 + t}\n0.{t}\t2\t{-t}\n" for t in range(1, 4))


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text, encoding="utf-8", newline="")


def column(*levels, heading="SNR"):
    return f"time,{heading}\n" + "".join(f"{time},{level}\n" for time, level in enumerate(levels))


def read(text, *layout, **keys):
    write({"log.csv": text})
    return [levels.tolist() for levels in read_traces("log.csv", *layout, **keys).snr_db]


def replayed(text, **radio):
    """The SNRs that each client meets in a run."""
    write({"log.csv": text})
    overrides = TWO_CLIENTS | {"radio": {"traces": "log.csv", **radio}}
    clients = run(overrides=overrides, out="out", **RADIO_ONLY).clients
    return [sorted(set(own.snr_db.round(2))) for _, own in clients.groupby("client")]


def test_a_linear_ratio_is_replayed_in_decibels():
    text = "% time\tIMSI\tsinrLinear\n0.1\t7\t0.25\n0.2\t7\t2\n0.3\t7\t1000\n0.4\t7\t0\n"
    found = replayed(text, trace_column="sinrLinear", trace_unit="linear", trace_missing=0)
    assert found == [[-6.02, 3.01, 30]] * 2


def test_each_id_is_a_client_in_natural_order():
    assert replayed(TWO_UES, trace_column="SINR(dB)", trace_client_column="rnti") == [[-3, -2, -1], [31, 32, 33]]


def test_an_id_names_one_device_in_every_file():
    write({"logs/1.csv": "a,1\nb,5\na,2\n", "logs/2.csv": "b,6\nb,-\na,4\n"})
    traces = read_traces("logs", 1, client_column=0)
    assert [levels.tolist() for levels in traces.snr_db] == [[1, 2, 4], [5, 6]]


def test_markers_are_dropped_however_they_are_spelt():
    text = column(14.5, "-125.0", "IDLE", 9.5, -125)
    assert replayed(text, trace_column="SNR", trace_missing=["idle", -125]) == [[9.5, 14.5]] * 2


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("time;dl_snr\n1;17\n2;22\n3;18\n#eof\n", "dl_snr"),
        ("# SNR, as logged\ntime,SNR\n1,17\n  # paused, 5\n2,22\n3,18\n", "SNR"),
        ("# made by savetxt\n# time,SNR\n1,17\n2,22\n3,18\n", "SNR"),
        ("# time,SNR\n1,17\n2,22\n3,18\n", 1),
        ("Drive test\n#,SNR\n1,17\n2,22\n3,18\n", "SNR"),
        ("note,SNR\n#N/A,17\nb,22\nc,#N/A\nd,18\n", "SNR"),
    ],
)
def test_comment_lines_are_skipped(text, name):
    assert read(text, name) == [[17, 22, 18]]


def test_one_line_on_standard_error_says_what_was_read():
    write({"logs/a.csv": "ue,SNR\nx,4\ny,-2\nx,-\n", "logs/b.csv": "ue,SNR\nz,9\nz,3\n"})
    radio = {"radio.traces": "logs", "radio.trace_column": "SNR", "radio.trace_client_column": "ue", "rounds": 2}
    result = fadeline("run", "demo", "--no-train", "--scheme", "icsi", "--seeds", 2, "--json", *flags(radio))
    line = "Read logs: 2 files, 3 devices, 4 samples (1 more missing), mean 3.5 dB, range -2.0 to 9.0 dB."
    assert result.stderr.splitlines().count(line) == 1 and "Warning" not in result.stderr
    assert json.loads(result.stdout)


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        (column(7, 7, 7), {}, r"constant in log\.csv.*radio\.trace_column"),
        (column(21, 0, 23, 0, 19, 22), {}, r"0 stands apart.*\(2 samples\).*radio\.trace_missing"),
        (column(*range(-4, 5), *[0] * 20, 3), {}, r"0 stands apart.*\(21 samples\)"),
        (TWO_UES, {"column": "SINR(dB)"}, r"radio\.trace_client_column to rnti"),
        (TWO_UES.partition("\n")[2], {"column": 2}, r"radio\.trace_client_column to 1"),
    ],
)
def test_a_doubtful_log_names_the_key_that_mends_it(text, keys, message):
    with pytest.warns(FadelineWarning, match=message):
        read(text, **{"column": "SNR"} | keys)


@pytest.mark.parametrize("digits", [0, 2])
def test_a_fading_link_raises_no_doubt(digits):
    for seed in range(20):
        levels = (5 + 10 * np.log10(np.random.default_rng(seed).exponential(size=500))).round(digits)
        assert read(column(*levels), "SNR") == [levels.tolist()]


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("7,5\n11,25\n-4,5\n", {"column": 0}, r"row 1: the comma in 7,5 is ambiguous.*write 7\.5"),
        ("SNR\n7\n11,25\n", {}, "row 3: the comma in 11,25 is ambiguous"),
        (column(14.5, -125, 9.5), {}, r"-125 stands apart.*\(1 sample\).*radio\.trace_missing"),
        (column(0.5, 4, 9, heading="sinrLinear"), {"column": 1}, r"says linear.*radio\.trace_unit"),
        (column(3, 4, 9, heading="SNR (dB)"), {"column": 1, "unit": "linear"}, r"says dB.*radio\.trace_unit"),
        (column(-97, -91, -99, heading="rsrp(dBm)"), {"column": 1}, r"unit of a power.*radio\.trace_column"),
        (column(-97, -91, -99), {}, r"as a power in dBm.*radio\.trace_column"),
        ("ue,SNR\na,3\nb,9\na,4\n", {}, r"names several devices.*trace_client_column to ue"),
        ("ue,SNR\nUE1,3\nue1,9\n", {"client_column": "ue"}, "UE1 and ue1 .* differ only in their case"),
        ("ue,SNR\ncaf\u00e9,3\ncafe\u0301,9\n", {"client_column": "ue"}, "how an accent is stored"),
        (column(3, -2), {"unit": "linear"}, r"row 3.*-2 is no linear SNR"),
        (column(3, 2500), {}, r"row 3.*set radio\.trace_unit to linear"),
        (column(3, "idle"), {}, r"'idle' is not a finite number.*radio\.trace_missing"),
        (column(3, 4), {"client_column": "SNR"}, "name the same column"),
        (column(3, 4), {"client_column": "ue"}, "has no column ue"),
        ("ue,SNR\na,3\n,4\n", {"client_column": "ue"}, "row 3, column ue: the cell is empty"),
    ],
)
def test_what_cannot_be_read_gets_its_row_and_its_mend(text, keys, message):
    with pytest.raises(InputError, match=message):
        read(text, **{"column": "SNR"} | keys)


def test_a_pattern_picks_one_kind_of_file_from_a_mixed_folder():
    write(
        {"campus/1_ul.txt": "0,12,5\n1,15,6\n", "campus/2_ul.txt": "0,3,5\n1,8,6\n", "campus/1_cells.txt": "0,0\n1,0"}
    )
    assert [levels.tolist() for levels in read_traces("campus/*_ul.txt", 1).snr_db] == [[12, 15], [3, 8]]
    with pytest.raises(InputError, match="differ in their number"):
        read_traces("campus", 1)
    with pytest.raises(InputError, match=r"No file matches campus/\*\.csv"):
        read_traces("campus/*.csv", 1)


def test_subfolders_are_read_by_a_pattern_and_never_skipped_in_silence():
    write({"logs/bus/a.csv": column(1, 2), "logs/car/day/a.csv": column(5, 7)})
    with pytest.raises(InputError, match=r"Subfolders are not searched.*logs.\*\*.\*\.csv"):
        read_traces("logs", "SNR")
    write({"logs/top.csv": column(8, 9)})
    with pytest.warns(FadelineWarning, match="more logs in its subfolders"):
        assert read_traces("logs", "SNR").names == ["top.csv"]
    assert read_traces("logs/**/*.csv", "SNR").names == ["bus/a.csv", "car/day/a.csv", "top.csv"]


def test_a_stored_scenario_finds_its_pattern_from_anywhere(monkeypatch):
    write({"site [1]/logs/a/1.csv": column(1, -125, 10), "site [1]/logs/b/1.csv": column(100, "idle", 1000)})
    monkeypatch.chdir("site [1]")
    radio = {"traces": "logs/**/*.csv", "trace_column": "SNR", "trace_unit": "linear", "trace_missing": [-125, "idle"]}
    first = run(overrides=TWO_CLIENTS | {"radio": radio}, out="out", **RADIO_ONLY).clients
    monkeypatch.chdir("..")
    again = run("site [1]/out/scenario.toml", out="again", **RADIO_ONLY).clients
    assert again.snr_db.tolist() == first.snr_db.tolist() and set(again.snr_db.round(9)) == {0, 10, 20, 30}


def test_a_scenario_with_no_new_key_keeps_the_folder_that_the_first_release_gave_it():
    write({"logs/a.csv": column(4.5, "-", 7), "logs/B.txt": column(12, 9, 11)})
    run(overrides=TWO_CLIENTS | {"radio": {"traces": "logs", "trace_column": "SNR"}}, out="out", **RADIO_ONLY)
    assert [path.name for path in Path("out").glob("ideal*")] == ["ideal-seed0-a0429beff551"]


@pytest.mark.parametrize("key", [{"trace_unit": "linear"}, {"trace_missing": 0}, {"trace_client_column": "ue"}])
def test_a_key_of_traces_without_traces_is_warned_of(key):
    with pytest.warns(FadelineWarning, match=r"has no effect, since it goes with radio\.traces"):
        load_scenario("demo", {"radio": key})


def test_a_parquet_log_is_read_as_the_same_table_in_text_is():
    table = pd.DataFrame({"ue": [2, 10, 2, 10, 2], "SNR (dB)": [3.25, None, -125, 17.0, 8.5]}, index=[9, 4, 7, 1, 2])
    Path("logs").mkdir()
    table.astype({"ue": float}).to_parquet("logs/drive.parquet")
    table.to_csv("drive.csv", index=False)
    ours, text = (read_traces(place, "SNR (dB)", "dB", (-125.0,), "ue") for place in ("logs", "drive.csv"))
    assert [each.tolist() for each in ours.snr_db] == [[3.25, 8.5], [17.0]]
    assert (ours.names, ours.missing, ours.fingerprint) == (text.names, 2, text.fingerprint)
    Path("drive.csv").rename("logs/drive.csv")
    with pytest.raises(InputError, match="as text too"):
        read_traces("logs", "SNR (dB)")
    Path("torn.parquet").write_text("SNR\n3\n")
    with pytest.raises(InputError, match=r"Cannot read torn\.parquet as Parquet"):
        read_traces("torn.parquet", "SNR")
