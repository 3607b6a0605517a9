"""Every part on a device, against the CPU's workers. Only `make test-gpu` uses a GPU. Else the CPU stands in."""

import os
from contextlib import closing

import numpy as np
import pytest
import torch
from support import SMALL
from torch import nn

from fadeline import FadelineError, load_scenario
from fadeline.arrays import all_on_host
from fadeline.scenario.parts import PARTS
from fadeline.schemes.registry import Scheme
from fadeline.simulation.inputs import Inputs
from fadeline.simulation.run import turns
from fadeline.simulation.spec import spec_of
from fadeline.store.state import RunState
from fadeline.training.engines.gpu import engine
from fadeline.training.engines.gpu.backend import DeviceBackend
from fadeline.training.pool import WorkerPool

DEVICE = os.environ.get("FADELINE_TEST_DEVICE", "cpu")
AIR = {"radio.access": "aircomp", "scheme": "aircomp-optimal"}
BUFFERED = {"network.protocol": "buffered"}
TIERS = {"cell.sites": 7, "cell.path_loss": "macro", "radio.noise_density": 1e-20, "topology.kind": "tiers"}
TIERS |= {"topology.edge_rounds": 2}
STAYING = [
    {"upload.encoding": "quantized", "upload.bits": 14, "server.optimizer": "yogi", "learning.schedule": "cosine"},
    BUFFERED | {"upload.encoding": "float16", "server.aggregation": "fedbuff", "server.momentum": 0.5},
    AIR | {"network.feedback": "update-norm", "learning.schedule": "step", "learning.momentum": 0.5},
    {"radio.access": "sdma", "radio.antennas": 4, "scheme": "full-power", "server.aggregation": "median"},
    {"server.aggregation": "trimmed-mean", "attack.kind": "little-is-enough"},
    {"server.aggregation": "geometric-median", "attack.kind": "gaussian"},
    {"server.aggregation": "krum", "attack.kind": "gaussian"},
    {"radio.access": "noma", "scheme": "noma-optimal"} | TIERS,
    {"learning.engine": "plain", "server.aggregation": "mean", "server.optimizer": "adam", "learning.proximal": 0.1},
    {"server.aggregation": "horvitz-thompson", "learning.transform": "crop-flip", "learning.schedule": "exponential"},
    {"radio.access": "ofdma", "scheme": "matching", "network.feedback": "last-norm", "learning.weight_decay": 0.1},
]
LEAVING = [
    {"topology.kind": "gossip"},
    {"learning.algorithm": "ditto", "learning.personal": "fc3", "attack.kind": "label-flip"},
    {"upload.encoding": "top-k", "upload.fraction": 0.999, "upload.stages": lambda update: update},
    {"learning.algorithm": "scaffold", "server.aggregation": lambda arrivals: arrivals[0].update},
    {"learning.task": "regression", "server.optimizer": lambda change: change, "learning.dataset": "numbers.npz"},
]
"""A function of the user's, a local algorithm and a client's state work in NumPy."""


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.rows, self.last = nn.Linear(8, 16), nn.Linear(16, 10)
        self.layer = nn.TransformerEncoderLayer(16, 2, 32, dropout=0.1, batch_first=True)

    def forward(self, x):
        return self.last(self.layer(self.rows(x[:, 0])).mean(1))


class Elsewhere(torch.Tensor):
    """As a tensor on a GPU, it reaches NumPy only through cpu()."""

    def __array__(self, *arguments, **options):
        raise TypeError("it is on another device")

    def cpu(self):
        return self.as_subclass(torch.Tensor).cpu()


@pytest.fixture(scope="module")
def pool():
    with closing(WorkerPool(1)) as workers:
        yield workers


@pytest.fixture
def device():
    with closing(DeviceBackend(DEVICE)) as backend:
        if DEVICE == "cpu":
            backend.place = lambda arrays: {n: torch.as_tensor(v).as_subclass(Elsewhere) for n, v in arrays.items()}
        yield backend


def rounds_of(backend, settings, state):
    settings = SMALL | {"rounds": 3, "network.bandwidth": "9 MHz", "learning.evaluate_every": 99} | settings
    scheme = Scheme.find(settings.pop("scheme", "uniform"))
    return filter(None, turns(spec_of(load_scenario("demo", settings), scheme, True, Inputs()), state, backend))


def played(backend, settings):
    list(rounds_of(backend, settings, state := RunState()))
    assert any(row.active for row in state.rounds)
    return state


def assert_alike(state, expected, tolerance=1e-3):
    for name, value in all_on_host(state.model_state).items():
        np.testing.assert_allclose(value, all_on_host(expected.model_state)[name], atol=tolerance, rtol=0)
    assert state.rounds[-1].loss == pytest.approx(expected.rounds[-1].loss, rel=tolerance, abs=0)


def test_these_cases_have_every_part_that_touches_the_model():
    keys = ("radio.access", "network.protocol", "network.feedback", "learning.", "upload.", "server.")
    usual = load_scenario("demo").every_key()
    cases = [usual | case for case in STAYING + LEAVING]
    ours = [part for part in PARTS if part.key.startswith(keys) and not part.is_users]
    assert [part.title for part in ours if all(case[part.key] != part.name for case in cases)] == []


@pytest.mark.parametrize("settings", STAYING + LEAVING)
def test_a_device_gives_what_the_cpu_gives_and_keeps_the_model(pool, device, settings, monkeypatch):
    inputs = np.random.default_rng(0).standard_normal((600, 5), np.float32)
    np.savez("numbers.npz", x_train=inputs, y_train=inputs[:, 0] / 3, x_test=inputs, y_test=inputs[:, 0] / 3)
    settings = settings | {"learning.partition": "iid"}  # a robust rule copies the 5 by 5 inner products
    copied, to_host, state = [], torch.Tensor.cpu, RunState()
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: copied.append(tensor.numel()) or to_host(tensor))
    counts = [sum(copied) for _ in rounds_of(device, settings, state)]
    assert (counts[1] - counts[0] <= 25) == any(case.items() <= settings.items() for case in STAYING)
    assert all(value.is_cuda or isinstance(value, Elsewhere) for value in state.model_state.values())
    assert_alike(state, played(pool, settings))


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        {"learning.model": "mnist-cnn"},
        {"learning.model": "resnet18", "rounds": 1, "network.per_round": 2, "network.bandwidth": "9 GHz"},
        {"learning.model": "mnist-cnn", "learning.precision": "bfloat16"},
    ][: 1 if DEVICE == "cpu" else None],
)
def test_convolutions_give_what_the_cpu_gives(pool, device, settings):
    settings = {"network.bandwidth": "1 GHz"} | settings
    assert_alike(played(device, settings), played(pool, settings), 0.05 if "learning.precision" in settings else 5e-3)


@pytest.mark.filterwarnings("ignore:.*train one by one")
@pytest.mark.parametrize("model", [Attending, "fashion-cnn"])
def test_a_run_repeats_bit_for_bit_and_no_fused_attention_is_used(device, model):
    settings = {"learning.model": model, "rounds": 1, "network.bandwidth": "1 GHz", "network.per_round": 2}
    assert_alike(played(device, settings), played(device, settings), 0)
    query = torch.ones(2, 2, 8, 8, device=DEVICE, requires_grad=True)
    with engine.repeatable("float32"):
        assert "Attention" not in nn.functional.scaled_dot_product_attention(query, query, query).grad_fn.name()
    assert "Attention" in nn.functional.scaled_dot_product_attention(query, query, query).grad_fn.name()


@pytest.mark.filterwarnings("ignore:.*train one by one")
@pytest.mark.parametrize("model", [Attending, "mlp"])
def test_a_device_whose_gradients_are_wrong_trains_nothing(device, model, monkeypatch):
    check = engine.check_device

    def with_a_faulty_device(build, *arguments):
        host, faulty = build("cpu"), build(DEVICE)
        faulty.parameters[0].register_hook(lambda gradient: 1.05 * gradient)
        check(lambda place, engines=[faulty, host]: engines.pop(), *arguments)

    monkeypatch.setattr(engine, "check_device", with_a_faulty_device)
    with pytest.raises(FadelineError, match=r"other results on .* than on the CPU"):
        list(rounds_of(device, {"learning.model": model}, state := RunState()))
    assert not state.rounds
