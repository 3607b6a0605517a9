import random
import tempfile
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from engines import INPUTS, JOBS, LABELS, SHAPE, assert_agree, network, one_by_one
from torch import nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fadeline import FadelineError, FadelineWarning
from fadeline.arrays import all_on_host
from fadeline.data.datasets import Samples
from fadeline.training.engines.agreement import trial_of
from fadeline.training.engines.gpu import backend as device_backend
from fadeline.training.engines.gpu import batched, engine
from fadeline.training.engines.gpu.backend import DeviceBackend
from fadeline.training.engines.gpu.batched import BatchedEngine
from fadeline.training.engines.gpu.sharing import claim_gpu
from fadeline.training.engines.plain import PlainEngine
from fadeline.training.frozen import state_of
from fadeline.training.jobs import Architecture, TrainingSetup

DATA = Samples(INPUTS, LABELS, 0, 1)
pytestmark = pytest.mark.filterwarnings("error::fadeline.FadelineWarning")  # so no test falls back unnoticed


class Linear(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = nn.Linear(784, 10)


class Reassigning(Linear):
    """Its buffers steer training, take another's place, only count, or are no part of the stored state."""

    def __init__(self):
        super().__init__()
        for name in ("mean", "before", "unstored"):
            self.register_buffer(name, torch.zeros(784), persistent=name != "unstored")
        self.register_buffer("seen", torch.tensor(0))

    def forward(self, x):
        if self.training:
            self.mean, self.before = 0.5 * self.mean + 0.5 * x.flatten(1).mean(0), self.mean
            self.seen = self.seen + len(x)
            self.unstored = self.unstored + self.before
        return self.layer(x.flatten(1) - self.mean - self.unstored)


class Dropping(Linear):
    """Dropout of channels, in place, in another memory order, and of a tensor that is the same for all clients."""

    def __init__(self):
        super().__init__()
        self.front = nn.Sequential(nn.Conv2d(1, 4, 2, stride=2), nn.Dropout2d(0.3), nn.Dropout(0.2, inplace=True))

    def forward(self, x):
        x = functional.dropout(self.front(x).transpose(1, 3), 0.4, self.training).flatten(1)
        return self.layer(functional.dropout(x, 0.9, False) * functional.dropout(torch.ones(784), 0.1, self.training))


class Branching(Linear):
    def forward(self, x):
        return self.layer(x.flatten(1) * (2 if x.sum().item() > 0 else 1))


class Noisy(Linear):
    def forward(self, x):
        return self.layer(x.flatten(1) + (torch.randn(784) if self.training else 0))


class Skipping(Linear):
    """So rarely that no trial would see it."""

    def forward(self, x):
        return self.layer(x.flatten(1) * (random.random() > 1e-9))


class Retyping(Reassigning):
    def forward(self, x):
        self.seen = self.seen + 0.5
        return self.layer(x.flatten(1))


class Scaling(Linear):
    """vmap follows it without complaint, but to another answer: it scales a gradient where autograd stores it."""

    def __init__(self):
        super().__init__()
        self.layer.bias.register_hook(lambda gradient: 3 * gradient)

    def forward(self, x):
        return self.layer(x.flatten(1))


def scripted():
    return torch.jit.script(nn.Sequential(nn.Flatten(), Linear().layer))


def on_device(model="own", precision="float32", kind="tuned", jobs=JOBS):
    """The first weights, the updates, and the score of the first update."""
    recipe = TrainingSetup(Architecture(model, SHAPE, 10), kind, precision, trial_of(DATA))
    start = state_of(engine.model_for(recipe))
    with closing(DeviceBackend("cpu")) as backend:
        updates = [future.result() for future in backend.train(recipe, DATA, start, jobs)]
        (score,) = (
            future.result() for future in backend.evaluate(recipe, DATA, updates[0].model_state, np.arange(len(DATA)))
        )
    return start, [replace(each, model_state=all_on_host(each.model_state)) for each in updates], score


@pytest.fixture
def own(monkeypatch):
    with torch.random.fork_rng():
        yield lambda build: monkeypatch.setattr(engine, "model_for", lambda setup: build())


@pytest.mark.parametrize("name", ["mnist-cnn", "fashion-cnn"])
def test_the_device_backend_moves_every_tensor_as_the_plain_engine_does(name):
    start, updates, score = on_device(name)
    assert_agree(start, updates, one_by_one(network(name), start))
    np.testing.assert_equal(
        vars(score), vars(PlainEngine(network(name)).evaluate(updates[0].model_state, INPUTS, LABELS))
    )


def test_a_batch_in_bfloat16_stays_close_to_the_plain_engine(own):
    def build():
        return nn.Sequential(nn.Flatten(), Linear().layer, nn.BatchNorm1d(10, affine=False), nn.Dropout(0.3))

    own(build)
    start, rough, _ = on_device(precision="bfloat16")
    assert_agree(start, rough, one_by_one(build(), start, "bfloat16"), tolerance=0.05)
    assert rough[0].loss != on_device()[1][0].loss


def test_the_plain_engine_on_a_device_is_the_plain_engine_bit_for_bit():
    start, updates, _ = on_device("fashion-cnn", "bfloat16", "plain", JOBS[1:2])
    job = JOBS[1]
    expected = PlainEngine(network("fashion-cnn"), "bfloat16").train(start, *DATA.take(job.samples), job)
    np.testing.assert_equal(vars(updates[0]), vars(expected))


def test_a_reassigned_buffer_is_kept(own):
    own(Reassigning)
    start, updates, _ = on_device()
    assert [update.model_state["seen"] for update in updates] == [24, 13, 21]
    assert_agree(start, updates, one_by_one(Reassigning(), start))


def test_a_clients_dropout_masks_are_the_plain_engines_whoever_else_trains(own):
    own(Dropping)
    start, updates, _ = on_device()
    expected = one_by_one(Dropping(), start)
    assert_agree(start, updates, expected)
    assert_agree(start, on_device(jobs=JOBS[:0:-1])[1], expected[:0:-1])
    with pytest.raises(AssertionError):
        assert_agree(start, on_device(jobs=[replace(JOBS[0], dropout_key=99)])[1], expected[:1])


def test_a_batch_leaves_the_callers_generator_alone():
    model = Dropping()
    before = torch.get_rng_state()
    BatchedEngine(PlainEngine(model)).train(state_of(model), torch.tensor(INPUTS), torch.tensor(LABELS), JOBS)
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (Branching, "item"),
        (Noisy, "draws random numbers"),
        (Skipping, "share those draws"),
        (Retyping, "buffer seen"),
        (Scaling, "layer.(bias|weight)"),
        (scripted, "Jit"),
    ],
)
def test_a_model_that_a_batch_would_get_wrong_trains_one_client_at_a_time(own, build, reason):
    own(build)
    with pytest.warns(FadelineWarning, match=f"cannot be batched.*{reason}"):
        start, updates, _ = on_device()
    for update, expected in zip(updates, one_by_one(build(), start), strict=True):
        np.testing.assert_equal(vars(update), vars(expected))
        assert any((update.model_state[name] != start[name]).any() for name in start if name.endswith("weight"))


def test_the_trial_names_a_buffer_that_the_batch_loses(own, monkeypatch):
    own(Reassigning)
    call = batched.functional_call
    monkeypatch.setattr(batched, "functional_call", lambda model, state, inputs: call(model, dict(state), inputs))
    with pytest.warns(FadelineWarning, match="in a trial, mean came out otherwise"):
        start, updates, _ = on_device()
    assert_agree(start, updates, one_by_one(Reassigning(), start), tolerance=1e-6)


def test_the_trial_sees_what_training_leaves_outside_the_state_for_evaluation(own):
    class Remembering(Linear):
        scale = 1

        def forward(self, x):
            self.scale = 2 if self.training else self.scale
            return self.scale * self.layer(x.flatten(1))

    own(Remembering)
    with pytest.warns(FadelineWarning, match="the test loss came out otherwise"):
        on_device()


def arithmetic():
    cudnn = torch.backends.cudnn
    rounding = {part.fp32_precision for part in (cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul)}
    return rounding, cudnn.deterministic, torch.are_deterministic_algorithms_enabled()


@pytest.mark.parametrize("kind", ["tuned", "plain"])
@pytest.mark.parametrize(("precision", "rounding"), [("float32", "ieee"), ("tf32", "tf32")])
def test_a_device_is_deterministic_and_rounds_to_tf32_only_when_asked(own, kind, precision, rounding):
    seen, before = {}, arithmetic()

    class Watching(Linear):
        def forward(self, x):
            seen[self.training] = arithmetic()
            return self.layer(x.flatten(1))

    own(Watching)
    on_device(precision=precision, kind=kind)
    assert seen == {True: ({rounding}, True, True), False: ({"ieee"}, True, True)}
    assert arithmetic() == before != seen[False]


def test_when_memory_runs_out_the_batch_of_models_and_that_of_test_samples_are_halved(own, monkeypatch):
    train, sizes = BatchedEngine.train, []

    def short_of_memory(self, model_state, inputs, labels, jobs):
        sizes.append(len(jobs))
        if len(jobs) > 2:
            raise torch.OutOfMemoryError
        return train(self, model_state, inputs, labels, jobs)

    class Large(Linear):
        def forward(self, x):
            if len(x) > 40:
                raise torch.OutOfMemoryError
            return self.layer(x.flatten(1))

    own(Large)
    monkeypatch.setattr(BatchedEngine, "train", short_of_memory)
    start, updates, score = on_device(jobs=JOBS * 2)
    assert sizes == [2, 6, 3, 1, 1, 1, 1, 1, 1] and score.samples.sum() == len(DATA)
    assert_agree(start, updates, one_by_one(Large(), start) * 2)


def test_a_model_that_never_fits_is_reported_as_out_of_memory(own):
    class Huge(Linear):
        def forward(self, x):
            raise torch.OutOfMemoryError

    own(Huge)
    with pytest.raises(FadelineError, match="Lower learning"):
        on_device()


def test_data_that_does_not_fit_is_never_taken_whole_and_gives_the_same_bits(monkeypatch):
    _, expected, _ = on_device("mlp", jobs=JOBS[1:])
    send, sent = DeviceBackend._send, []
    monkeypatch.setattr(device_backend, "free_bytes", lambda device: 40 * 4 * INPUTS[0].nbytes)
    monkeypatch.setattr(DeviceBackend, "_send", lambda *a: sent.append((len(a[1]), *a[2:])) or send(*a))
    np.testing.assert_equal(list(map(vars, on_device("mlp", jobs=JOBS[1:])[1])), list(map(vars, expected)))
    assert sent == [(34, None), (60, "cpu")]


@pytest.mark.parametrize("together", [True, False])
def test_no_step_builds_a_tensor_from_the_hosts_values_or_reads_one_back(together):
    class Copies(TorchFunctionMode):
        count = 0

        def __torch_function__(self, func, types, args=(), kwargs=None):
            self.count += func.__name__ in ("tensor", "as_tensor", "cpu", "item", "tolist", "numpy")
            return func(*args, **(kwargs or {}))

    def copies(epochs):
        plain, jobs = PlainEngine(network("mlp")), [replace(job, batches=job.batches * epochs) for job in JOBS]
        arguments = state_of(plain.model), torch.tensor(INPUTS), torch.tensor(LABELS)
        with Copies() as counted:
            BatchedEngine(plain).train(*arguments, jobs) if together else plain.train(*arguments, jobs[0])
        return counted.count

    assert copies(1) == copies(3) > 0


def test_workers_of_one_machine_take_its_gpus_in_turn_and_fill_a_place_that_is_freed(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    devices, locks = zip(*(claim_gpu(3) for _ in range(5)), strict=True)
    assert devices == ("cuda:0", "cuda:1", "cuda:2", "cuda:0", "cuda:1")
    DeviceBackend("cpu", locks[1]).close()
    assert claim_gpu(3)[0] == "cuda:1"
