"""Tuning, on a regression whose best step is known."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import BLANK, fadeline, run_files

from fadeline import FadelineWarning, InputError, load_scenario, run, tune
from fadeline.study.saving import save

STUDY = """
base = "demo"
rounds = 8
seed = 3
seeds = 2
schemes = ["ideal"]

[server]
learning_rate = 0.5

[network]
clients = 2
per_round = 2

[learning]
dataset = "data.npz"
model = "model.py:build"
task = "regression"
partition = "iid"
local_epochs = 1
batch_size = 99
learning_rate = 0.05
workers = 1
engine = "plain"

[search]
"server.learning_rate" = [10, 0.1, 1, 19, 1e20]

[methods.Mine]
scheme = "uniform"
search."network.bandwidth" = ["1 Hz", "1 MHz"]
"""


@pytest.fixture(autouse=True)
def study():
    """The loss is (w - 3)^2, so a server's step of 10 ends at the optimum at once. The test set would mislead."""
    x = np.ones((40, 1), np.float32)
    np.savez("data.npz", x_train=x, y_train=3 * x[:, 0], x_test=x, y_test=0 * x[:, 0])
    Path("model.py").write_text("from torch import nn\nbuild = lambda: nn.Linear(1, 1, bias=False)")
    Path("study.toml").write_text(STUDY)


@pytest.mark.slow
def test_every_method_gets_the_best_values_from_other_data_and_seeds_and_the_report_says_so(monkeypatch):
    monkeypatch.setattr("fadeline.report.style.Chart.render", lambda chart, *formats: [BLANK] * len(formats))  # slow
    result = fadeline("tune", "study.toml", "--out", "deep/tuning", "--trials", 10)
    assert "the best network.bandwidth is 1 MHz, at the edge" in result.stderr and "best server." not in result.stderr
    trials, tuned = pd.read_csv("deep/tuning/trials.csv"), load_scenario("deep/tuning/tuned.toml")
    with pytest.warns(FadelineWarning, match="server.learning_rate has no effect, since every method sets its own"):
        load_scenario("deep/tuning/tuned.toml", {"server.learning_rate": 2})
    assert trials["method"].value_counts().to_dict() == {"Mine": 10, "ideal": 5}
    assert {"complete", "stopped", "failed"} == set(trials["state"]) and trials["rounds"].where(
        trials["state"] == "stopped"
    ).max() < 8
    assert [each["server.learning_rate"] for each in tuned.methods.values()] == [
        10,
        10,
    ] and tuned.learning.validation is None
    for path in Path("deep/tuning/runs").glob("*/run.json"):
        record = json.loads(path.read_text())
        assert record["seed"] not in (3, 4) and record["scenario"]["learning"]["validation"] == 0.1
    results = run("deep/tuning/tuned.toml", methods={"Late": "uniform"}, out="out", overrides={"search": {}})
    np.testing.assert_allclose(results.runs.query("method != 'Late'")["final_mse"], 9, rtol=1e-4)
    tried = pd.read_csv(Path("deep/tuning/runs", trials.query("best")["folder"].iloc[0], "clients.csv"))
    assert tried["compute_s"].mean() == pytest.approx(results.clients["compute_s"].mean(), rel=0.06)
    for text in map(Path.read_text, (Path("out/report.html"), Path("out/summary.tex"))):
        assert "Mine was tuned with 10 trials (the whole grid)" in text and "Not tuned in this way: Late." in text


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fadeline.FadelineWarning")
def test_the_least_time_to_a_target_with_as_many_trials_for_each_and_a_resume(monkeypatch):
    search = {"server.learning_rate": [1, 2, 4, 7], "network.deadline": [1, 2, 4]}
    settings = {
        "search": search,
        "report.target": 0.01,
        "rounds": 40,
        "schemes": [],
        "methods": {"Mine": "uniform", "Other": "icsi"},
    }
    whole = tune("study.toml", out="whole", trials=7, overrides=settings)
    assert (
        whole.trials["method"].value_counts().tolist() == [7, 7]
        and not whole.trials.duplicated(["method", *search]).any()
    )
    best = whole.trials.loc[whole.trials.groupby("method")["to_target"].idxmin()]
    assert best["best"].all() and best["server.learning_rate"].min() >= 4 and "stopped" in set(whole.trials["state"])
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        calls = iter(range(9))

        def save_or_stop(each):
            save(each)
            if each.ended and next(calls, None) is None:
                raise KeyboardInterrupt

        patch.setattr("fadeline.study.trials.save", save_or_stop)
        tune("study.toml", out="parts", trials=7, overrides=settings)
    pd.testing.assert_frame_equal(tune("study.toml", out="parts", trials=7, overrides=settings).trials, whole.trials)
    assert run_files("parts/runs") == run_files("whole/runs")


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"seed": [1, 2]}, "cannot be tuned"),
        ({"server.momentun": [0.5]}, "Did you mean server.momentum"),
        ({"server.momentum": [0.5, 2]}, "server.momentum cannot be 2"),
        ({"server.momentum": 0.5}, "search"),
        ({"network.per_round": [1, 3]}, "only 2 clients"),
        ({}, "nothing to tune"),
    ],
)
def test_a_search_that_cannot_work_is_refused_before_anything_is_written(search, message):
    with pytest.raises(InputError, match=message):
        tune("study.toml", out="out", overrides={"search": search, "methods": {"Mine": "uniform"}})
    assert not Path("out").exists()


def test_run_says_that_it_does_not_search():
    with pytest.warns(FadelineWarning, match="Only fadeline tune reads search.*Mine, ideal"):
        run("study.toml", train=False, report=False)


@pytest.mark.slow
def test_the_first_trial_has_the_listed_present_values_and_a_tie_is_at_no_edge():
    """Both bandwidths get everybody through, and neither is the present one."""
    search = {"server.learning_rate": [0.1, 0.2, 0.5, 1, 2, 3], "network.bandwidth": ["1 GHz", "2 GHz"]}
    methods = {"Mine": {"scheme": "uniform"}}
    with pytest.warns(FadelineWarning) as caught:
        trials = tune("study.toml", methods=methods, overrides={"search": search, "rounds": 1}, trials=12).trials
    assert trials.groupby("method")["server.learning_rate"].first().tolist() == [0.5, 0.5]
    edges = {str(each.message).split(" is ")[0] for each in caught if "at the edge" in str(each.message)}
    assert edges == {"For Mine, the best server.learning_rate", "For ideal, the best server.learning_rate"}
