from pathlib import Path

import numpy as np
import pytest
from support import FDMA_SCHEMES, play, statistics_of

from fadeline import FadelineWarning, InputError, load_scenario, plan, run

DOWNLINK = {"downlink.bandwidth": "300 kHz", "downlink.power": "10 W", "network.payload": 2e6, "rounds": 4}
RADIO = {"train": False, "report": False}


def test_the_broadcast_goes_at_the_weakest_rate_and_every_scheme_plans_for_the_rest():
    """A quantized upload does not shrink the model that is broadcast."""
    results = run(schemes=FDMA_SCHEMES, overrides=DOWNLINK | {"upload.encoding": "float16"}, **RADIO)
    clients = results.clients.merge(results.rounds[["scheme", "round", "downlink_s", "deadline_s"]]).query(
        "scheme != 'ideal'"
    )
    awaited_db = clients["mean_snr_db"].where((clients["scheme"] != "fedcs") | (clients["bandwidth_hz"] > 0))
    weakest = 10 ** (awaited_db.groupby([clients["scheme"], clients["round"]]).transform("min") / 10)
    np.testing.assert_allclose(clients["downlink_s"], 2e6 / 300e3 / np.log2(1 + weakest * 10 / 0.5))
    sent = clients.dropna(subset="start_s")
    assert (sent["start_s"] >= sent["downlink_s"] + sent["compute_s"] - 1e-9).all() and (
        sent["end_s"] <= 5 + 1e-9
    ).all()
    certain = clients.query("scheme not in ['uniform', 'scsi', 'scsi-optimal']")
    assert (certain["active"] == (certain["bandwidth_hz"] > 0)).all() and (clients["deadline_s"] == 5).all()
    free = run(schemes="ideal", overrides={"upload.encoding": "float16", "rounds": 4}, **RADIO)
    assert Path(free.runs["folder"][0]).name == Path(results.runs["folder"][0]).name


def test_a_statistical_view_allows_for_it():
    rounds = play("demo", "uniform", 400, **DOWNLINK | {"network.bandwidth": 3e6})
    expected = np.concatenate([statistics_of(each).success_probability(each.bandwidth_hz) for each in rounds])
    active = np.concatenate([each.active for each in rounds])
    assert 0.1 < expected.mean() < 0.9
    assert abs((active - expected).sum()) < 3.5 * np.sqrt((expected * (1 - expected)).sum())


@pytest.mark.parametrize("round_length", ["last-upload", "shortest"])
def test_a_round_that_ends_early_includes_it(round_length):
    results = run(schemes="timeshare", overrides=DOWNLINK | {"network.round_length": round_length}, **RADIO)
    lengths_s = np.diff([0, *results.rounds["elapsed_s"]])
    np.testing.assert_allclose(lengths_s, results.clients.groupby("round")["end_s"].max())


def test_under_buffered_each_client_downloads_at_its_own_rate():
    clients = run(schemes="uniform", overrides=DOWNLINK | {"network.protocol": "buffered"}, **RADIO).clients
    loading_s = 2e6 / 300e3 / np.log2(1 + 20 * 10 ** (clients["mean_snr_db"] / 10))
    np.testing.assert_allclose(clients["start_s"], loading_s + clients["compute_s"])


def test_half_a_downlink_is_refused_and_a_hopeless_one_is_warned_of():
    with pytest.raises(InputError, match="needs both"):
        run(overrides={"downlink.power": "1 W"}, **RADIO)
    with pytest.warns(FadelineWarning, match="the download alone outlasts"):
        results = run(schemes=FDMA_SCHEMES[1:], overrides=DOWNLINK | {"downlink.bandwidth": "1 kHz"}, **RADIO)
    assert (results.runs["mean_active"] == 0).all()


@pytest.mark.filterwarnings("ignore:For a tenth")
def test_a_client_that_the_model_cannot_reach_in_time_holds_nobody_up():
    Path("fleet.csv").write_text("client,mean_snr_db,compute_s\na,20,1\nb,18,1.3\nc,17,0.9\nd,21,1.1\ne,-25,1\n")
    network = {"fleet": "fleet.csv", "per_round": 5, "bandwidth": "20 MHz", "payload": "10 Mbit"}
    settings = {"network": network, "downlink": {"bandwidth": "20 MHz", "power": "5 W"}, "radio.fading": "none"}
    results = run(schemes=FDMA_SCHEMES[1:], overrides=settings | {"rounds": 2}, **RADIO)
    assert (results.runs["mean_active"] == 4).all() and not results.clients.query("client == 'e'")["upload_j"].any()
    np.testing.assert_allclose(results.rounds["downlink_s"], 0.5 / np.log2(1 + 10 * 10**1.7))


def test_a_tdd_downlink_follows_its_carrier_in_a_sweep_a_method_and_a_stored_scenario():
    methods = {"wide": "icsi", "half": {"scheme": "icsi", "downlink.share": 0.3}}
    vary = {"network.bandwidth": ["40 MHz", "100 MHz"]}
    results = run("nr-cell", methods=methods, vary=vary, overrides={"rounds": 1}, out="out", **RADIO)
    weakest = 10 ** (results.clients["mean_snr_db"].min() / 10) * 10**2.1 / 10**0.3  # 44 over 23 dBm, and the gap
    downlink_hz = results.rounds["network.bandwidth"] * results.rounds["method"].map({"wide": 0.6, "half": 0.3})
    efficiency = np.minimum(np.log2(1 + weakest * 20e6 / downlink_hz), 5.5547)
    np.testing.assert_allclose(results.rounds["downlink_s"], 47_210_816 / downlink_hz / efficiency)
    assert run("out/scenario.toml", out="out", **RADIO).runs.equals(results.runs)
    assert load_scenario(load_scenario("nr-cell"), {"network.bandwidth": "45 MHz"}).downlink.bandwidth_hz == 27e6
    with pytest.raises(InputError, match=r"made with downlink\.(bandwidth|share) = "):
        run(
            "nr-cell",
            methods={"wide": "icsi"},
            vary=vary,
            overrides={"rounds": 1, "downlink.share": 0.5},
            out="out",
            **RADIO,
        )


def test_a_fixed_downlink_cannot_be_wider_than_what_tdd_leaves():
    with pytest.raises(InputError, match=r"the uplink leaves 30\.8\d* MHz\. Set downlink\.share"):
        run("nr-cell", overrides={"network.bandwidth": "40 MHz", "downlink.bandwidth": "60 MHz"}, **RADIO)
    with pytest.raises(InputError, match="cannot stay fixed"):
        plan("nr-cell", "icsi-optimal", active=2, solve="bandwidth", overrides={"downlink.bandwidth": "2 MHz"})
