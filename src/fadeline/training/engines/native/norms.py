"""BatchNorm and GroupNorm: y = (x - mean) * scale + shift, where scale = gamma / sqrt(variance + epsilon)."""

import math
from typing import Any

import torch
from torch import Tensor

from fadeline.training.engines.native.layer import Layer, vector
from fadeline.training.engines.native.parameters import Parameters
from fadeline.training.engines.native.steps import Step


class Normalization:
    """A BatchNorm's parameters and running statistics."""

    def __init__(self, step: Step, pitch: int, parameters: Parameters) -> None:
        self.uses_the_batch, self._momentum, self._epsilon = map(
            step.options.__getitem__, ("training", "momentum", "eps")
        )
        self.gamma, self.beta = vector(step, "weight", parameters, pitch, 1.0), vector(step, "bias", parameters, pitch)
        self.mean, self.variance = (
            parameters.get(step.tensors[role]).value for role in ("running_mean", "running_var")
        )

    def note(self, mean: Tensor, variance: Tensor, rows: int) -> None:
        """A batch's statistics. The running variance has Bessel's correction."""
        self.mean.lerp_(mean, self._momentum)
        self.variance.lerp_(variance * (rows / (rows - 1)), self._momentum)

    def factors(self, variance: Tensor) -> tuple[Tensor, Tensor]:
        """The inverse of the standard deviation, and the scale."""
        inverse = (variance + self._epsilon).rsqrt_()
        return inverse, inverse * self.gamma.value


class Norm(Layer):
    """It may end a residual block, whose skip connection is then its second input."""

    fuses = ("add", "relu")

    def _gradients(self, dy: Tensor) -> list[Tensor | None]:
        """Where they are written. The kernels leave the skip connection's in dy."""
        has_skip = len(self.inputs) > 1
        return [(torch.empty_like(dy) if has_skip else dy) if self.needs_dx else None, *[dy] * has_skip]


class BatchNorm(Norm):
    def _prepare(self, parameters: Parameters) -> None:
        self._norm = Normalization(self.step, self.in_pitch, parameters)
        self.is_samplewise = not self._norm.uses_the_batch

    def forward(self, x: Tensor, *others: Tensor) -> tuple[Tensor, Any]:
        norm, y, rows = self._norm, torch.empty_like(x), x.numel() // self.in_pitch
        mean, variance = torch.empty(2, self.in_pitch) if norm.uses_the_batch else (norm.mean, norm.variance)
        if norm.uses_the_batch:
            self.kernels.batch_statistics(rows, self.in_pitch, x, mean, variance)
            norm.note(mean, variance, rows)
        (inverse_deviation, scale), skip = norm.factors(variance), others[0] if others else None
        self.kernels.normalize(rows, self.in_pitch, x, mean, scale, norm.beta.value, skip, self.rectifies, y)
        kept = rows, self.in_pitch, x, mean, inverse_deviation, scale, not norm.uses_the_batch
        return y, (*kept, y if self.rectifies else None)

    def backward(self, dy: Tensor, kept: Any, so_far: Tensor | None) -> list[Tensor | None]:
        found = self._gradients(dy)
        self.kernels.batch_norm_backward(*kept, dy, found[0], self._norm.gamma.sums, self._norm.beta.sums)
        return found


class GroupNorm(Norm):
    def _prepare(self, parameters: Parameters) -> None:
        self._sizes = math.prod(self.takes[1:]), self.takes[0], self.step.options["num_groups"]
        self._gamma = vector(self.step, "weight", parameters, self.in_pitch, 1.0)
        self._beta = vector(self.step, "bias", parameters, self.in_pitch)

    def forward(self, x: Tensor, *others: Tensor) -> tuple[Tensor, Any]:
        y, statistics, skip = torch.empty_like(x), torch.empty(len(x), 3, self.in_pitch), others[0] if others else None
        given = self.step.options["eps"], x, self._gamma.value, self._beta.value, skip, self.rectifies
        self.kernels.group_norm_forward(len(x), *self._sizes, *given, y, statistics)
        return y, (x, statistics, y if self.rectifies else None)

    def backward(self, dy: Tensor, kept: Any, so_far: Tensor | None) -> list[Tensor | None]:
        found = self._gradients(dy)
        self.kernels.group_norm_backward(len(dy), *self._sizes, *kept, dy, found[0], self._gamma.sums, self._beta.sums)
        return found
