import itertools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import FLEET, fadeline

from fadeline import FadelineWarning, InputError, allocate, plan, run
from fadeline.planning.goals import probability_of_at_least

BUDGET = {"bandwidth": 30e6, "deadline": 5.0, "payload": 47e6}
scans = pytest.mark.filterwarnings("ignore:With .* a larger:fadeline.FadelineWarning")


@scans
@pytest.mark.parametrize("solve", ["bandwidth", "deadline"])
@pytest.mark.parametrize("scheme", ["uniform", "icsi", "icsi-optimal", "timeshare", "fedcs", "scsi", "scsi-optimal"])
@pytest.mark.slow
def test_the_answer_fed_back_meets_the_target_and_nothing_smaller_does(scheme, solve):
    found = plan(FLEET, scheme, active=5, solve=solve, **BUDGET)
    answer = found.bandwidth_hz if solve == "bandwidth" else found.deadline_s

    def active(share):
        return allocate(FLEET, scheme, **BUDGET | {solve: answer * share}).active

    assert active(1) == found.active >= 5
    assert max(map(active, np.linspace(0.5, 1 - 3 * found.resolution, 12))) < 5


def test_a_scan_finds_a_window_that_bisection_would_pass_over():
    # They need 10, 2 and 2 Hz. With 4 to 10 Hz two get through; with 10 to 12, the best channel takes it all.
    fleet = {"snr_db": [0.002, 0.001, 0], "compute_s": [4, 0, 0]}
    assert allocate(fleet, "icsi", bandwidth=11, deadline=5, payload=10).active == 1
    with pytest.warns(FadelineWarning, match="can do worse"):
        found = plan(fleet, "icsi", active=2, solve="bandwidth", deadline=5, payload=10)
    assert found.bandwidth_hz == pytest.approx(4, rel=1e-3)


def test_the_probability_of_a_count_is_that_of_all_outcomes():
    probabilities = np.array([0.1, 0.5, 1.0, 0.0, 0.93, 0.7, 0.25])
    outcomes = np.array(list(itertools.product([0, 1], repeat=7)))
    distribution = np.where(outcomes, probabilities, 1 - probabilities).prod(axis=1)
    for count in range(9):
        assert probability_of_at_least(count, probabilities) == pytest.approx(
            distribution[outcomes.sum(axis=1) >= count].sum(), abs=1e-12
        )


@scans
@pytest.mark.parametrize("scheme", ["uniform", "scsi-optimal"])
def test_a_confidence_is_met_in_simulation(scheme):
    distributions = pd.read_csv(FLEET).drop(columns=["snr_db", "compute_s"])
    found = plan(distributions, scheme, active=5, solve="bandwidth", confidence=0.9, **BUDGET)
    bandwidths = (
        allocate(distributions, scheme, **BUDGET | {"bandwidth": found.bandwidth_hz}).clients["bandwidth_hz"].to_numpy()
    )
    rng, shape = np.random.default_rng(0), (100_000, len(distributions))
    snr = rng.exponential(10 ** (distributions["mean_snr_db"].to_numpy() / 10), shape)
    sent = bandwidths * np.log2(1 + snr) * (5 - distributions["cycles"].to_numpy() / rng.uniform(2e6, 3e6, shape))
    assert ((sent >= 47e6).sum(axis=1) >= 5).mean() == pytest.approx(found.probability, abs=0.004)
    assert found.probability >= 0.9


def test_a_confidence_on_todays_channels_is_refused():
    with pytest.raises(InputError, match="would allow for no fading"):
        plan(FLEET, "timeshare", active=3, solve="bandwidth", confidence=0.99, **BUDGET)


def test_allocate_shows_how_it_read_a_bare_number():
    budget = ["--bandwidth", "10", "--deadline", "5", "--payload", "47Mbit"]
    assert (
        "With 10 Hz and 5 s, uniform gets 0 of 8" in fadeline("allocate", FLEET, "--scheme", "uniform", *budget).stdout
    )


def test_a_run_at_a_scenarios_answer_shows_the_same_count():
    found = plan("demo", "timeshare", active=8, solve="deadline")
    changes = {"network.deadline": found.deadline_s}
    results = run("demo", schemes="timeshare", overrides=changes, train=False, report=False)
    assert results.runs["mean_active"][0] == found.active >= 8


@pytest.mark.parametrize(
    ("scheme", "arguments", "message"),
    [
        ("timeshare", {"active": 8}, "The most is 7, since clients compute for up to 5.2 s"),
        ("uniform", {"active": 9, "solve": "deadline"}, "only 8 clients"),
        ("scsi-optimal", {"active": 8, "solve": "deadline"}, "a deep fade"),
        ("icsi-optimal", {"deadline": 6, "active": 8, "snr_bandwidth": 1e5}, "transmit power limits"),
        ("icsi", {"deadline": None}, "give the deadline"),
        ("icsi", {"confidence": 95}, "such as 0.95"),
        ("icsi", {"active": float("nan")}, "above zero"),
        ("ideal", {}, "nothing to plan"),
    ],
)
def test_an_unreachable_or_senseless_target_says_why(scheme, arguments, message):
    with pytest.raises(InputError, match=message):
        plan(FLEET, scheme, **BUDGET | {"active": 3, "solve": "bandwidth"} | arguments)


def test_the_command_prints_an_answer_that_can_be_typed_back_and_plots_it():
    words = "plan", FLEET, "--scheme", "timeshare", "--active", 6, "--solve", "bandwidth"
    words += "--deadline", "5s", "--payload", "47Mbit"
    answer = json.loads(fadeline(*words, "--json", "--plot", "plot.png").stdout)
    typed = fadeline(*words).stdout.splitlines()[0].removeprefix("bandwidth")
    assert allocate(FLEET, "timeshare", **BUDGET | {"bandwidth": typed}).active == answer["active"] == 6
    assert Path("plot.png").read_bytes().startswith(b"\x89PNG")


CELL = {"network.clients": 6, "network.per_round": 6, "compute.samples_per_client": 300, "rounds": 20}


@pytest.mark.slow
def test_a_plan_is_over_placements_and_its_error_is_how_far_another_one_lies():
    found = plan("urban-cell", "icsi-optimal", active=4, solve="bandwidth", overrides=CELL)
    at_the_answer = CELL | {"network.bandwidth": found.bandwidth_hz}
    study = {"schemes": "icsi-optimal", "train": False, "report": False}
    same = run("urban-cell", overrides=at_the_answer | {"rounds": found.rounds}, seeds=found.placements, **study).runs
    assert found.placements == 100 and same["mean_active"].mean() == pytest.approx(found.active)
    others = run("urban-cell", overrides=at_the_answer | {"seed": 1000, "rounds": 40}, seeds=60, **study).runs
    assert others["mean_active"].mean() == pytest.approx(4, abs=0.25)
    assert found.standard_error == pytest.approx(others["mean_active"].std(), rel=0.35)
    assert found.spread[0] < 0.95 * found.bandwidth_hz and 1.05 * found.bandwidth_hz < found.spread[1]


def test_the_seeds_of_a_scenario_are_its_placements_and_a_table_has_one():
    found = plan("urban-cell", "icsi-optimal", active=4, solve="deadline", overrides=CELL | {"seeds": 3, "rounds": 4})
    assert (found.placements, found.rounds) == (3, 4)
    table = {"network.fleet": FLEET, "network.per_round": 4, "rounds": 4}
    assert plan("demo", "icsi-optimal", active=2, solve="bandwidth", overrides=table).placements == 1


CAUSES = {"snr_db": [20, 20, 20, -9, 20], "compute_s": [1, 1, 1, 1, 7]}


def test_a_share_of_the_cohort_the_cause_that_binds_and_the_frontier():
    """Three clients are alike, one has a weak link, and one computes for too long."""
    found = plan(CAUSES, "icsi-optimal", active="60%", solve="bandwidth", deadline=5, payload=8e6)
    assert found.target == 3 and found.bandwidth_hz == pytest.approx(3 * 8e6 / 4 / np.log2(101), rel=1e-5)
    assert found.misses == {"computing": 1, "shared bandwidth": 1, "weak links": 1}
    frontier = found.frontier().query("deadline_s < 7")
    np.testing.assert_allclose(frontier["bandwidth_hz"], 24e6 / (frontier["deadline_s"] - 1) / np.log2(101), rtol=0.025)
    assert (
        plan(CAUSES, "icsi-optimal", active="100%", solve="deadline", bandwidth=1e9, payload=8e6).cause == "computing"
    )
    for wrong in ("101%", "many"):
        with pytest.raises(InputError, match="The target is"):
            plan(CAUSES, "uniform", active=wrong, solve="deadline", bandwidth=1e9, payload=8e6)


def test_a_stated_compute_time_is_charged_for_each_epoch_and_can_be_what_binds():
    settings = {"compute.epoch_time": ["2 s", "3 s"], "learning.local_epochs": 2, "rounds": 30}
    clients = run(
        "demo", schemes="uniform", overrides=settings | {"network.deadline": 9}, train=False, report=False
    ).clients
    assert clients["compute_s"].between(4, 6).all() and clients["compute_j"].isna().all()
    assert (1 / clients["compute_s"]).mean() == pytest.approx((1 / 4 + 1 / 6) / 2, rel=0.02)
    wide = plan("demo", "uniform", active="50%", solve="deadline", bandwidth="1 GHz", overrides=settings)
    narrow = plan("demo", "uniform", active="50%", solve="bandwidth", deadline="20 s", overrides=settings)
    assert (wide.cause, narrow.cause) == ("computing", "shared bandwidth") and wide.deadline_s == pytest.approx(
        4.8, rel=0.03
    )
