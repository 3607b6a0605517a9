"""A faster engine does what the user's model says, or gives way to one that does."""

import numpy as np
import pytest
import torch
from engines import INPUTS, LABELS, TRIAL, assert_agree, each_job, one_by_one
from torch import nn

from fadeline import FadelineWarning
from fadeline.training.engines import choice as cpu_engines
from fadeline.training.engines import tuned
from fadeline.training.engines.float64 import float64_if_needed
from fadeline.training.engines.gpu.arithmetic import repeatable
from fadeline.training.engines.plain import PlainEngine
from fadeline.training.frozen import state_of
from fadeline.training.jobs import Job, Trial
from fadeline.training.tasks import CLASSIFICATION
from fadeline.usercode.seeding import seeded


def chain():
    torch.manual_seed(0)
    layers = nn.Conv2d(1, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8 * 169, 10)
    return nn.Sequential(*layers)


def hooked():
    """The hook does nothing to the few samples of a trial."""
    model = chain()
    model[2].register_forward_hook(lambda layer, inputs, outputs: outputs * (0.5 if len(outputs) == 8 else 1))
    return model


class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.front, self.last = chain()[:4], chain()[5]

    def forward(self, x):
        return self.last(self.front(x).view(len(x), -1) if len(x) > 15 else self.front(x).flatten(1))


def test_a_hook_on_a_relu_runs_on_every_engine():
    start = state_of(hooked())
    assert_agree(start, each_job(tuned.tune(hooked, TRIAL)[0], start), one_by_one(hooked(), start))
    assert_agree(start, each_job(cpu_engines.checked_native(hooked, TRIAL), start), one_by_one(hooked(), start))


def test_a_view_that_only_larger_batches_meet_works():
    (engine, kept), start = tuned.tune(Viewing, TRIAL), state_of(Viewing())
    job, plain = Job(np.arange(60), np.split(np.arange(60), 3), 0.01, 0), PlainEngine(Viewing())
    assert "channels_last" in kept
    assert_agree(start, *([each.train(start, INPUTS, LABELS, job)] for each in (engine, plain)))
    assert engine.evaluate(start, INPUTS, LABELS).loss == pytest.approx(plain.evaluate(start, INPUTS, LABELS).loss)


def test_an_engines_own_exception_is_told(monkeypatch):
    def broken(*_):
        raise KeyError("lost")

    monkeypatch.setattr(cpu_engines, "installed_kernels", object)
    monkeypatch.setattr(cpu_engines, "NativeEngine", broken)
    monkeypatch.setattr(tuned, "REWRITES", (broken,))
    for choose in (cpu_engines.checked_native, tuned.tune):
        with pytest.warns(FadelineWarning, match="raised.*KeyError"):
            choose(chain, TRIAL)


def test_inputs_far_from_zero_train_as_they_do_in_float64():
    assert float64_if_needed(chain, TRIAL, CLASSIFICATION) is None
    far, start, job = INPUTS + 3000, state_of(chain()), Job(np.arange(60), np.split(np.arange(60), 2), 0.01, 0)
    with pytest.warns(FadelineWarning, match="trains in float64"):
        engine = float64_if_needed(chain, Trial(far[:12], LABELS[:12], ""), CLASSIFICATION)
    exact = chain().double()
    optimizer = torch.optim.SGD(exact.parameters(), 0.01)
    for batch in job.batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(exact(torch.tensor(far[batch]).double()), torch.tensor(LABELS[batch])).backward()
        optimizer.step()
    moved = state_of(exact)["0.weight"] - start["0.weight"]
    ours = engine.train(start, far, LABELS, job).model_state["0.weight"] - start["0.weight"]
    assert np.linalg.norm(ours - moved) < 1e-3 * np.linalg.norm(moved)


@pytest.mark.parametrize("precision", ["float32", "tf32"])
def test_a_model_may_use_cudnns_flags_within_the_gpus_settings(precision):
    before = torch.backends.cudnn.allow_tf32
    with repeatable(precision):
        with torch.backends.cudnn.flags(enabled=False):
            assert not torch.backends.cudnn.enabled
        assert torch.backends.cudnn.allow_tf32 == (precision == "tf32")
    assert torch.backends.cudnn.allow_tf32 == before


def test_instance_norm_gets_the_right_gradient_for_a_batch_of_one():
    def build():
        with seeded(0):
            layers = nn.Conv2d(1, 8, 3), nn.InstanceNorm2d(8), nn.GELU(), nn.Conv2d(8, 8, 3), nn.Tanh()
            return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 10))

    start, job = state_of(build()), Job(np.arange(60), [np.arange(1)], 0.1, 0)
    expected = PlainEngine(build()).train(start, INPUTS, LABELS, job)
    for engine in (tuned.tune(build, TRIAL)[0], cpu_engines.checked_native(build, TRIAL)):
        assert_agree(start, [engine.train(start, INPUTS, LABELS, job)], [expected])


class Unusual(nn.Module):
    """It scales its input in place, views it in two ways, and ends a branch without gradients in a sum with them."""

    def __init__(self):
        super().__init__()
        with seeded(0):
            self.fixed, self.norm = nn.Conv2d(4, 6, 3), nn.BatchNorm2d(6)
            self.adapter, self.head, self.wide = nn.Conv2d(4, 6, 3), nn.Linear(6, 10), nn.Linear(784, 10)

    def forward(self, x):
        x /= 4
        image = x.view(-1, 4, 14, 14)
        with torch.no_grad():
            features = self.norm(self.fixed(image))
        return self.head((features + self.adapter(image)).relu().mean((2, 3))) + self.wide(x.flatten(1))


def test_an_unusual_model_passes_the_native_engines_trial_and_leaves_its_samples_alone():
    before, start = TRIAL.inputs.copy(), state_of(Unusual())
    updates = each_job(cpu_engines.checked_native(Unusual, TRIAL), start)
    assert_agree(start, updates, one_by_one(Unusual(), start))
    assert updates[0].engine.startswith("native") and (TRIAL.inputs == before).all()
