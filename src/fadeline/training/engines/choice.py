"""Which engine trains a model on a CPU: the fastest of those allowed that gives the plain engine's answer."""

import functools
from collections.abc import Callable

import numpy as np
from torch import nn

from fadeline.errors import warn
from fadeline.training.engines.agreement import TRIALS, Reference
from fadeline.training.engines.float64 import float64_if_needed
from fadeline.training.engines.native.engine import NativeEngine
from fadeline.training.engines.native.library import installed_kernels
from fadeline.training.engines.native.tracing import Unsupported
from fadeline.training.engines.plain import PlainEngine
from fadeline.training.engines.tuned import tune
from fadeline.training.jobs import Engine, TrainingSetup, Trial
from fadeline.training.models import model_for
from fadeline.training.tasks import CLASSIFICATION, Task, load_task
from fadeline.usercode.sources import describe_failure


def engine_for(setup: TrainingSetup) -> Engine:
    build, task = functools.partial(model_for, setup), load_task(setup.task)
    if setup.precision == "float32" and (exact := float64_if_needed(build, setup.trial, task)):
        return exact

    @functools.cache
    def by_pytorch() -> Engine:
        engine = PlainEngine(build(), task=task) if setup.engine == "plain" else tune(build, setup.trial, task)[0]
        engine.precision = setup.precision  # the check is in float32, where a difference can be told from rounding
        return engine

    if (setup.engine, setup.precision) == ("tuned", "float32") and (native := checked_native(build, setup.trial, task)):
        native.fallback = by_pytorch
        return native
    return by_pytorch()


def checked_native(build: Callable[[], nn.Module], trial: Trial, task: Task = CLASSIFICATION) -> NativeEngine | None:
    """None if the kernels are missing, or are not for this model. If they fail at one that they are for, it warns."""
    if (kernels := installed_kernels()) is None or trial.inputs.dtype != np.float32:
        return None
    plain = PlainEngine(build(), task=task)
    start = plain.state()
    try:
        native = NativeEngine(build(), trial.inputs.shape[1:], kernels, task)
        native.fallback = lambda: plain
        for _ in range(TRIALS):
            if not (reference := Reference(plain, start, trial)).updates:
                return None
            if reference.is_met_by(native):
                return native
            start = reference.updates[0].model_state
        fault = "gave other results than the plain one in a trial"
    except Unsupported:
        return None
    except Exception as error:
        fault = f"raised {describe_failure(error)}"
    warn(f"The native engine {fault}, so this model trains on PyTorch, which is slower.")
    return None
