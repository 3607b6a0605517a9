"""Whether a device gives what the plain engine gives on the CPU. One that does not is never used."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fadeline.errors import FadelineError, warn
from fadeline.training.calling import batch_of
from fadeline.training.engines.agreement import TRIALS, Reference, scores_agree
from fadeline.training.engines.gpu.dropout import DROPOUTS
from fadeline.training.engines.plain import PlainEngine
from fadeline.training.jobs import Trial
from fadeline.usercode.seeding import seeded


def check_device(build: Callable[[str], PlainEngine], device: str, trial: Trial) -> None:
    """Devices draw other random numbers, so dropout is left out. A model that draws otherwise is only scored."""
    with _WithoutDropout():
        host, tried = _without_dropout(build("cpu")), _without_dropout(build(device))
        start = host.state()
        if _draws(host, trial, training=False):
            warn(
                f"The model draws random numbers even when it is scored, so {device} cannot be checked against the CPU."
            )
            return
        if _draws(host, trial, training=True):
            if scores_agree(*(each.evaluate(start, trial.inputs.copy(), trial.labels) for each in (tried, host))):
                return
        else:
            for _ in range(TRIALS):
                if not (reference := Reference(host, start, trial)).updates or reference.is_met_by(tried):
                    return  # a model that fails on the CPU fails in its first round too, which says why
                start = reference.updates[0].model_state
                if not all(np.isfinite(value).all() for value in start.values()):
                    return
    raise FadelineError(
        f"In a trial, this model gave other results on {device} than on the CPU, so nothing was trained there. Set "
        "learning.device to cpu, or install another version of PyTorch or of the device's driver."
    )


class _WithoutDropout(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = dict(kwargs or {})
        if func is functional.scaled_dot_product_attention:
            options.pop("dropout_p", None)
        return args[0] if func in DROPOUTS else func(*args, **options)


def _without_dropout(engine: PlainEngine) -> PlainEngine:
    """Attention and recurrent layers hold a probability of their own."""
    for module in engine.model.modules():
        if isinstance(module, torch.nn.MultiheadAttention | torch.nn.RNNBase):
            module.dropout = 0.0
    return engine


@torch.no_grad()
def _draws(engine: PlainEngine, trial: Trial, training: bool) -> bool:
    with seeded(0):
        before = torch.get_rng_state()
        engine.model.train(training)
        engine.outputs(batch_of(trial.inputs.copy()))
        return not torch.equal(before, torch.get_rng_state())
