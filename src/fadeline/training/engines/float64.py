"""Training in float64, for inputs that lie so far from zero that float32 loses their differences.

With a mean of 3,000 and a deviation of 1, the gradient of a convolution before BatchNorm is a small difference of large
sums. In float32 PyTorch gets it wrong by most of its size, so no engine that agrees with PyTorch's is right.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from fadeline.arrays import ModelState
from fadeline.errors import warn
from fadeline.training.calling import Batch, outputs_of
from fadeline.training.engines.agreement import Reference
from fadeline.training.engines.plain import PlainEngine
from fadeline.training.frozen import state_of
from fadeline.training.jobs import Trial
from fadeline.training.tasks import Task

_FAR = 30  # deviations between zero and the mean. The error grows with the square of this
_TRIALS = 3
_TOLERANCE = 1e-3  # of how far training moves a tensor. Whole rounds gather more error than a trial


class Float64Engine(PlainEngine):
    """The layers compute in float64. The loss, and the weights that are sent, keep their own types."""

    name = "float64"

    def __init__(self, model: nn.Module, task: Task, device: str = "cpu") -> None:
        self._dtypes = {name: value.dtype for name, value in state_of(model).items()}
        super().__init__(model.double(), device=device, task=task)

    def outputs(self, batch: Batch) -> Tensor:
        return outputs_of(self.model, _widened(batch)).float()

    def state(self) -> ModelState:
        return {name: value.astype(self._dtypes[name]) for name, value in super().state().items()}


def _widened(batch: Batch) -> Batch:
    def wide(values: Tensor) -> Tensor:
        return values.double() if values.dtype == torch.float32 else values

    if isinstance(batch, dict):
        return {name: wide(values) for name, values in batch.items()}
    return tuple(map(wide, batch)) if isinstance(batch, tuple) else wide(batch)


def float64_if_needed(
    build: Callable[[], nn.Module], trial: Trial, task: Task, device: str = "cpu"
) -> Float64Engine | None:
    """None unless the inputs lie far from zero, and float32 then trains otherwise than float64 from several starts."""
    if not any(map(_lies_far, [trial.inputs[name] for name in trial.inputs.dtype.names or ()] or [trial.inputs])):
        return None
    exact, rounded = Float64Engine(build(), task, device), PlainEngine(build(), device=device, task=task)
    start = rounded.state()
    for _ in range(_TRIALS):
        right, usual = Reference(exact, start, trial), Reference(rounded, start, trial)
        if not (right.updates and usual.updates) or right.is_matched_by(usual, _TOLERANCE):
            return None
        start = right.updates[0].model_state
        if not all(np.isfinite(value).all() for value in start.values()):  # it diverges in any precision
            return None
    warn(
        "The inputs lie so far from zero that float32 gets this model's gradients wrong, so it trains in float64, "
        "which is slower. Subtract their mean to train in float32."
    )
    return exact


def _lies_far(inputs: np.ndarray) -> bool:
    """In any channel of an image, or any column of a table."""
    if inputs.dtype.kind != "f":
        return False
    channels = np.moveaxis(inputs.reshape(len(inputs), -1) if inputs.ndim < 3 else inputs, 1, 0)
    values = channels.reshape(len(channels), -1).astype(float)
    deviation = values.std(axis=1)
    return bool(((deviation > 0) & (np.abs(values.mean(axis=1)) > _FAR * deviation)).any())
