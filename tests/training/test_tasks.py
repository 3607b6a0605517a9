"""Tasks and forms of data, given as Python objects, and held to results that are worked out apart from Fadeline."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from sklearn.metrics import f1_score
from support import SMALL, run_files
from torch import nn
from torch.nn import functional

from fadeline import InputError, Simulation, load_scenario, run, write_report
from fadeline.schemes.uniform import uniform

RNG = np.random.default_rng(0)
X = RNG.standard_normal((300, 4), dtype=np.float32)
Y = X @ np.float32([1, -2, 0.5, 0]) + 3
TOKENS = RNG.integers(0, 7, (300, 5))


def parts(inputs, labels):
    def cut(some):
        if isinstance(inputs, dict):
            return {name: each[some] for name, each in inputs.items()}
        return tuple(each[some] for each in inputs) if isinstance(inputs, tuple) else inputs[some]

    return (cut(slice(240)), labels[:240]), (cut(slice(240, None)), labels[240:])


def study(data, model, *, report=False, out=None, seeds=1, **learning):
    settings = SMALL | {"rounds": learning.pop("rounds", 4), "learning.dataset": data, "learning.model": model}
    settings |= {"network.bandwidth": 1e9} | {f"learning.{name}": value for name, value in learning.items()}
    return run(schemes="icsi", overrides=settings, report=report, out=out, seeds=seeds)


def trained(results, model):
    model.load_state_dict(load_file(Path(results.runs["folder"][0], "model.safetensors")))
    return model.eval().requires_grad_(False)


@pytest.mark.slow
def test_regression_finds_the_line_and_the_report_follows_a_falling_metric():
    results = study(
        parts(X, Y), nn.Linear(4, 1), task="regression", rounds=30, seeds=2, partition="iid", learning_rate=0.1
    )
    model = trained(results, nn.Linear(4, 1))
    assert model.weight.numpy().ravel() == pytest.approx([1, -2, 0.5, 0], abs=0.01)
    error = np.mean((model(torch.tensor(X[240:])).numpy().ravel() - Y[240:]) ** 2)
    assert (
        results.runs["final_mse"][0] == pytest.approx(error, rel=1e-2) and results.runs["final_accuracy"].isna().all()
    )
    page = write_report(results.folder, target=2.5).read_text("utf-8")
    first = results.rounds.query("mse <= 2.5").groupby("seed")["elapsed_s"].min()
    assert pd.read_csv(results.folder / "figures/time_to_target.csv")["target_s"][0] == first.mean() > 8
    assert (
        "final mse" in page
        and "Time to mse = 2.5" in page
        and "accuracy" not in (results.folder / "summary.tex").read_text()
    )
    assert (results.folder / "figures/mse_vs_energy.pdf").exists()


class NextToken(nn.Module):
    def __init__(self, classes=7):
        super().__init__()
        self.table = nn.Embedding(7, classes)

    def forward(self, input_ids, attention_mask):
        return SimpleNamespace(logits=self.table(input_ids) * attention_mask[..., None])


def test_a_label_for_each_position_with_padding_dict_inputs_and_an_object_with_logits():
    mask = np.arange(5) < RNG.integers(1, 6, (300, 1))
    labels = np.where(mask, (TOKENS + 1) % 7, -100)
    results = study(parts({"input_ids": TOKENS, "attention_mask": mask}, labels), NextToken, learning_rate=1, rounds=5)
    logits = trained(results, NextToken())(torch.tensor(TOKENS[240:]), torch.tensor(mask[240:])).logits[mask[240:]]
    counted = torch.tensor(labels[240:][mask[240:]])
    assert results.runs["final_loss"][0] == pytest.approx(functional.cross_entropy(logits, counted).item())
    assert results.runs["final_accuracy"][0] == pytest.approx((logits.argmax(1) == counted).float().mean().item())
    assert results.rounds["loss"].is_monotonic_decreasing


class Pair(nn.Linear):
    def __init__(self):
        super().__init__(4, 2)

    def forward(self, left, right):
        return super().forward(torch.cat([left, right], dim=1))


@pytest.mark.slow
def test_tuples_of_inputs_and_text_labels_train_as_one_array_and_class_numbers_do():
    words = np.where(Y > 3, "high", "low")
    torch.manual_seed(0)
    pair, whole = Pair(), nn.Linear(4, 2)
    whole.load_state_dict(pair.state_dict())
    expected = study(parts(X, 1 * (Y <= 3)), whole, engine="plain").rounds
    rows = [((torch.tensor(x[:2]), torch.tensor(x[2:])), word) for x, word in zip(X, words, strict=True)]
    for data in (parts((X[:, :1], X[:, 1:]), words), (rows[:240], rows[240:])):
        pd.testing.assert_frame_equal(study(data, pair, engine="plain").rounds, expected)


class Detection:
    metric, higher_is_better = "f1", True

    def loss(self, outputs, labels):
        return functional.binary_cross_entropy_with_logits(outputs[:, 0], labels.float())

    def metrics(self, outputs, labels):
        hits, flagged = (outputs[:, 0] > 0) & (labels == 1), (outputs[:, 0] > 0).sum() + labels.sum()
        return {"f1": 2 * hits.sum() / flagged.clamp(min=1)}


@pytest.mark.slow
def test_own_metrics_see_the_whole_test_set_and_each_clients_part_of_it(monkeypatch):
    monkeypatch.setattr("fadeline.training.pool._EVALUATION_PART", 7)
    labels, owners = 1 * (Y + RNG.normal(0, 2, 300) > 3), np.arange(300) % 12
    data = {"x_train": X[:240], "y_train": labels[:240], "x_test": X[240:], "y_test": labels[240:]}
    data |= {"client_train": owners[:240], "client_test": owners[240:]}
    model = nn.Linear(4, 1)
    for out, rounds in (("extended", 2), ("extended", 4), ("whole", 4)):
        results = study(data, model, task=Detection, out=out, rounds=rounds, evaluate_every=3)
    assert run_files("extended") == run_files("whole") and results.metric == ("f1", True)
    flagged = trained(results, model)(torch.tensor(X[240:]))[:, 0].numpy() > 0
    each = sorted(
        f1_score(labels[240:][owners[240:] == n], flagged[owners[240:] == n], zero_division=0) for n in range(12)
    )
    expected = f1_score(labels[240:], flagged), np.mean(each), np.mean(each[:2])
    assert results.runs[["final_f1", "final_client_mean", "final_worst_tenth"]].iloc[0].tolist() == pytest.approx(
        expected
    )
    assert "worst tenth of clients" in results._repr_html_() and "Time to f1 = " in write_report("whole").read_text(
        "utf-8"
    )


@pytest.mark.parametrize("task", ["regression", functional.smooth_l1_loss])
@pytest.mark.slow
def test_the_fast_engine_gives_the_plain_ones_results_under_any_loss(task):
    fast, plain = (
        study(parts(X, Y[:, None]), "mlp", task=task, engine=each, learning_rate=0.01) for each in ("tuned", "plain")
    )
    np.testing.assert_allclose(fast.rounds["loss"], plain.rounds["loss"], rtol=1e-3)
    assert "native" in Path(fast.runs["folder"][0], "run.json").read_text()


@pytest.mark.slow
def test_a_stepped_regression_reports_its_metric():
    with Simulation("demo", SMALL | {"learning.task": "regression", "learning.learning_rate": 1e-3}) as simulation:
        outcome = simulation.step(uniform(simulation.observe()))
    assert outcome.metrics["mse"] == pytest.approx(outcome.metrics["loss"]) and np.isnan(outcome.accuracy)


@pytest.mark.slow
def test_an_object_is_known_by_what_it_is_and_not_by_its_name():
    def wide(width):
        return lambda: nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.Linear(width, 10))

    names = [load_scenario("demo", {"learning.model": wide(width)}).learning.model for width in (8, 8, 9)]
    assert names[0] == names[1] != names[2]
    study("digits", wide(8), out="out", rounds=1)
    with pytest.raises(InputError, match=r"another learning\.model"):
        study("digits", wide(9), out="out")
    with pytest.raises(InputError, match="was an object in a Python session"):
        run(overrides={"learning.model": "python:build-00000000"})


class Unsaid:
    loss = metrics = staticmethod(functional.mse_loss)


@pytest.mark.parametrize(
    ("labels", "model", "learning", "message"),
    [
        (Y, nn.Linear(4, 1), {}, "set learning.task to regression"),
        (Y, nn.Linear(4, 3), {"task": "regression"}, r"outputs of shape \(3, 3\) do not fit labels of shape \(3,\)"),
        (Y, nn.Linear(4, 1), {"task": "regression", "partition": "dirichlet"}, "deals out classes"),
        (np.where(Y > 8, np.nan, Y), nn.Linear(4, 1), {"task": "regression"}, "of y_train has a NaN"),
        (np.where(np.arange(300) < 299, "a", "b"), nn.Linear(4, 2), {}, "y_test holds b, which y_train does not"),
        (TOKENS, nn.Linear(4, 7), {}, r"must return logits of shape \(3, 5, 7\)"),
        (Y, nn.Linear(4, 1), {"task": Unsaid}, "set `higher_is_better`"),
        (Y, nn.Linear(4, 1), {"task": lambda outputs, labels: outputs}, "a tensor of one number"),
    ],
)
def test_a_task_that_does_not_fit_is_refused_before_anything_is_written(labels, model, learning, message):
    with pytest.raises(InputError, match=message):
        study(parts(X, labels), model, **learning)
    assert not Path("runs").exists()
