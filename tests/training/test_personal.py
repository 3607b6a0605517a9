"""Parameters and models that stay with each client, and computing that is counted from the model."""

from pathlib import Path

import numpy as np
import pytest
import torch
from support import SMALL, play, run_files, trained
from torch import nn

from fadeline import InputError, build_model, run
from fadeline.data.datasets import load_dataset
from fadeline.training.personal import over_clients, own_tests

pytestmark = pytest.mark.filterwarnings("ignore::fadeline.FadelineWarning")
RNG = np.random.default_rng(0)
X, OWNERS = RNG.normal(size=(10, 3)).astype(np.float32), np.repeat([0, 1], [4, 6])
Y = (X @ [1, -2, 0.5] + 3 * OWNERS).astype(np.float32)
TWO = {"learning.dataset": "data.npz", "learning.task": "regression", "network.clients": 2, "network.per_round": 2}
TWO |= {
    "learning.local_epochs": 2,
    "learning.learning_rate": 0.1,
    "rounds": 3,
    "learning.model": lambda: nn.Linear(3, 1),
}


def first_weights(settings):
    ids = np.array(["b", "c"])[OWNERS]
    test = {"x_test": np.vstack([X, X[:1]]) / 2, "y_test": np.append(Y, 99), "client_test": np.append(ids, "a")}
    np.savez("data.npz", x_train=X, y_train=Y, client_train=ids, **test)
    return np.append(*(each.detach() for each in build_model("demo", settings).parameters())).astype(float)


def descended(weights, client, pull=0.0, towards=0.0):
    """Two steps on all of the client's samples. The last weight is the bias."""
    rows, labels = np.column_stack([X, np.ones(10)])[client == OWNERS], Y[client == OWNERS]
    for _ in range(2):
        weights = weights - 0.1 * (2 * rows.T @ (rows @ weights - labels) / len(rows) + pull * (weights - towards))
    return weights


def errors(models):
    return [
        np.mean((X[at == OWNERS] / 2 @ each[:3] + each[3] - Y[at == OWNERS]) ** 2) for at, each in enumerate(models)
    ]


def test_a_personal_bias_stays_at_home_and_is_scored_by_the_clients_ids(pool):
    first = first_weights(settings := TWO | {"learning.personal": "bias"})
    own = [first, first]
    for _ in range(3):
        own = [descended(each, client) for client, each in enumerate(own)]
        own = [np.append(0.4 * own[0][:3] + 0.6 * own[1][:3], each[3]) for each in own]
    state = trained(pool, settings)
    np.testing.assert_allclose(np.append(*state.model_state.values()), [*own[0][:3], first[3]], atol=1e-5)
    assert state.scores["personal_mse"][-1] == pytest.approx(np.mean(errors(own)), rel=1e-4)
    assert state.scores["personal_worst_tenth"][-1] == pytest.approx(max(errors(own)), rel=1e-4)
    assert state.scores["personal_cell_edge"][-1] == pytest.approx(errors(own)[0], rel=1e-4)
    assert state.scores["cell_edge"][-1] == pytest.approx(errors([[*own[0][:3], first[3]]])[0], rel=1e-4)


def test_ditto_is_its_authors_two_descents(pool):
    shared = first_weights(settings := TWO | {"learning.algorithm": "ditto", "learning.ditto_lambda": 0.7})
    own = [shared, shared]
    for _ in range(3):
        own = [descended(each, client, 0.7, shared) for client, each in enumerate(own)]
        shared = 0.4 * descended(shared, 0) + 0.6 * descended(shared, 1)
    state = trained(pool, settings)
    np.testing.assert_allclose(np.append(*state.model_state.values()), shared, atol=1e-5)
    assert state.scores["personal_mse"][-1] == pytest.approx(np.mean(errors(own)), rel=1e-4)
    (plain,), (ditto,) = (play("demo", "uniform", 1, **{"learning.algorithm": each}) for each in ("sgd", "ditto"))
    assert ditto.compute_s == pytest.approx(2 * plain.compute_s) and (ditto.payload_bits == plain.payload_bits).all()


def test_what_is_personal_is_not_charged():
    def bits(**settings):
        return play("demo", "uniform", 1, **settings)[0].payload_bits[0]

    whole, head = 32 * (65 * 200 + 201 * 200 + 2010), {"learning.personal": ["fc3"]}
    assert (bits(), bits(**head)) == (whole, whole - 32 * 2010)
    assert bits(**head | {"network.payload": 1e6}) == pytest.approx(1e6 * (1 - 32 * 2010 / whole))
    normed = {"learning.model": "fashion-cnn", "upload.encoding": "float16"}
    assert bits(**normed) - bits(**normed | {"learning.personal": "norm*"}) == 96 * (2 * 16 + 2 * 32) + 2 * 64


def test_a_clients_test_samples_have_its_mix_of_classes():
    dataset = load_dataset("digits")
    part = np.concatenate([np.flatnonzero(dataset.train.labels == label)[:count] for label, count in ((2, 6), (7, 2))])
    found = own_tests(dataset, [part], True, 0)
    assert np.bincount(dataset.test.labels[found[0]]).tolist() == [0, 0, 75, 0, 0, 0, 0, 25]
    scores = {client: float(client) for client in range(1, 21)}
    assert over_clients(scores, np.arange(21)[::-1], True) == [10.5, 1.5, 18.5]


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"learning.model": "fashion-cnn", "learning.personal": "norm*", "network.protocol": "buffered"},
        {"learning.algorithm": "ditto", "attack.kind": "sign-flip", "server.aggregation": "median"},
    ],
)
def test_a_run_with_own_models_goes_on_bit_for_bit(settings):
    for rounds, out in ((2, "parts"), (4, "parts"), (4, "whole")):
        more = {"rounds": rounds, "network.bandwidth": "20 MHz"}
        results = run("demo", schemes="icsi", overrides=SMALL | settings | more, out=out, report=False)
    assert run_files("parts") == run_files("whole")
    assert results.runs["final_personal_accuracy"].item() > results.runs["final_client_mean"].item()


@pytest.mark.parametrize(
    ("pattern", "message"), [("head", "'head' matches nothing.*fc1, fc2, fc3"), ("fc*", "nothing would be sent")]
)
def test_a_pattern_that_matches_nothing_or_everything_is_refused(pattern, message):
    with pytest.raises(InputError, match=message):
        run("demo", overrides={"learning.personal": pattern}, out="out")
    assert not Path("out").exists()


class Attending(nn.Module):
    def __init__(self, is_frozen=False):
        super().__init__()
        self.rows, self.last = nn.Linear(8, 16).requires_grad_(not is_frozen), nn.Linear(16, 10)

    def forward(self, x):
        rows = self.rows(x)
        return self.last(torch.nn.functional.scaled_dot_product_attention(rows, rows, rows).mean((1, 2)))


@pytest.mark.parametrize(
    ("settings", "products"),
    [
        ({}, 2 * 64 * 200 + 3 * (200 * 200 + 200 * 10)),
        ({"learning.model": Attending}, 2 * 8 * 8 * 16 + 3 * (2 * 8 * 8 * 16 + 160)),
        ({"learning.model": Attending, "options.is_frozen": True}, 8 * 8 * 16 + 2 * 8 * 8 * 16 + 2 * 160),
    ],
)
def test_cycles_are_counted_from_the_products_of_both_passes(settings, products):
    counted = SMALL | {"compute.cycles_per_sample": "counted", "compute.flops_per_cycle": 4}
    (played,) = play("demo", "uniform", 1, **counted | settings)
    np.testing.assert_allclose(played.cohort.cycles / played.cohort.samples, 2 * products / 4)
