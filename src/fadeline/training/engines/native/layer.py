"""What all layers share. Each calls its kernels, and none knows the loss or the optimizer.

In the kernels' layout, rows are [batch, pitch] and images are [batch, height, width, pitch], where the pitch is the
number of channels rounded up to whole vectors.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fadeline.training.engines.native.library import Kernels
from fadeline.training.engines.native.parameters import Parameters, Stored
from fadeline.training.engines.native.steps import Step


class Layer:
    """It computes one step of the model, or several in a row at once, in the kernels' layout."""

    fuses: tuple[str, ...] = ()
    """The kinds of the steps after its own that it can compute too, in their order."""
    is_samplewise = True
    """Whether it works on each sample alone, and draws nothing, so that a batch can be taken in parts."""

    def __init__(self, steps: list[Step], kernels: Kernels, parameters: Parameters) -> None:
        self.step, self.steps, self.kernels = steps[0], {step.kind: step for step in steps}, kernels
        made = {step.output for step in steps}
        self.inputs = [value for step in steps for value in step.inputs if value not in made]
        self.output, self.takes, self.gives = steps[-1].output, steps[0].takes, steps[-1].gives
        self.in_pitch, self.out_pitch = kernels.pitch(self.takes[0]), kernels.pitch(self.gives[0])
        self.needs_dx, self.rectifies = self.inputs[0].needs_gradient, "relu" in self.steps
        self._prepare(parameters)

    def forward(self, x: Tensor, *others: Tensor) -> tuple[Tensor, Any]:
        """Its output, and what `backward` needs. It leaves its inputs as they are."""
        raise NotImplementedError

    def backward(self, dy: Tensor, kept: Any, so_far: Tensor | None) -> Sequence[Tensor | None]:
        """Each input's gradient, in memory of its own. It may overwrite dy.

        `so_far` is what other layers have found of the first input's. A layer may add to that, and return it.
        """
        raise NotImplementedError

    def _prepare(self, parameters: Parameters) -> None:
        """Make room for the parameters."""

    def _new_output(self, x: Tensor) -> Tensor:
        return torch.empty(x.shape[0], *self.gives[1:], self.out_pitch)

    def _new_input(self, dy: Tensor) -> Tensor:
        return torch.empty(dy.shape[0], *self.takes[1:], self.in_pitch)

    def _rectify(self, y: Tensor) -> Tensor:
        if self.rectifies:
            self.kernels.relu_forward(y.numel(), y, y)
        return y

    def _unrectify(self, y: Tensor, dy: Tensor) -> None:
        if self.rectifies:
            self.kernels.relu_backward(dy.numel(), y, dy)


def vector(step: Step, role: str, parameters: Parameters, pitch: int, default: float = 0.0) -> Stored:
    """A parameter with a number for each channel. If the step has none, a constant stands in."""
    if role in step.tensors:
        return parameters.get(step.tensors[role])
    return Stored(torch.full((pitch,), default), None, lambda *_: [])


def to_native(values: Tensor, pitch: int) -> Tensor:
    """From PyTorch's layout. The result may share its memory."""
    values = values.movedim(1, -1) if values.dim() > 2 else values
    return (functional.pad(values, (0, pitch - values.shape[-1])) if pitch > values.shape[-1] else values).contiguous()


def to_torch(values: Tensor, channels: int) -> Tensor:
    return values[..., :channels].movedim(-1, 1)
