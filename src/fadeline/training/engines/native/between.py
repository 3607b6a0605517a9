"""Calls for which there is no kernel. PyTorch plays them between the kernels, and differentiates them."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils import _pytree as pytree

from fadeline.training.engines.native.parameters import Parameters
from fadeline.training.engines.native.steps import Step
from fadeline.training.engines.native.tracing import Unsupported, Value

_NAMES = (
    "tanh sigmoid leaky_relu elu gelu silu hardtanh relu6 hardswish hardsigmoid mish relu add mul cat pad conv2d "
    "max_pool2d avg_pool2d adaptive_avg_pool2d __getitem__ __add__ __mul__"
)
_IN_ANY_LAYOUT = {getattr(home, name, None) for home in (torch, Tensor, functional) for name in _NAMES.split()}
"""Any other call may take a view, or draw in the order of memory, so it gets its tensors in the model's layout."""


class ByPyTorch:
    """Steps that follow one another. Its inputs and outputs are in PyTorch's layout."""

    def __init__(
        self, steps: list[Step], wanted: Collection[Value], constants: Mapping[Value, Tensor], parameters: Parameters
    ) -> None:
        self._calls, self._constants = [step.call for step in steps], constants
        made = [value for call in self._calls for value in call.outputs]
        self.inputs = list(dict.fromkeys(value for step in steps for value in step.inputs if value not in made))
        self.outputs = [value for value in made if value in wanted]
        self.stored = {value: parameters.get(value) for call in self._calls for value in call.inputs if value.name}
        self._writes = any(call.writes for call in self._calls)
        self._in_any_layout = all(call.function in _IN_ANY_LAYOUT for call in self._calls)
        self._templates = [pytree.tree_flatten((call.arguments, call.keywords)) for call in self._calls]

    def forward(self, *inputs: Tensor) -> tuple[list[Tensor], Any]:
        leaves = dict(zip(self.inputs, inputs, strict=True))
        leaves |= {value: _shaped(stored.value, value) for value, stored in self.stored.items()}
        leaves = {value: tensor.detach().requires_grad_(value.needs_gradient) for value, tensor in leaves.items()}
        known = {**self._constants, **leaves}
        for value in self.inputs:
            tensor = known[value] if self._in_any_layout or not value.is_batch else known[value].contiguous()
            known[value] = tensor.clone() if self._writes else tensor
        for call, (template, structure) in zip(self._calls, self._templates, strict=True):
            given = [known[each] if isinstance(each, Value) else each for each in template]
            arguments, keywords = pytree.tree_unflatten(given, structure)
            with torch.set_grad_enabled(call.tracks_gradients):
                results = pytree.tree_leaves(call.function(*arguments, **keywords))
            if [each.shape for each in results] != [value.shape for value in call.outputs]:
                raise Unsupported("The shape of one of its tensors depends on the data.")
            known |= zip(call.outputs, results, strict=True)
        outputs = [known[value] for value in self.outputs]
        return [each.detach() for each in outputs], (leaves, outputs)

    def backward(self, gradients: Sequence[Tensor | None], kept: Any) -> list[Tensor | None]:
        """Each input's gradient. They may share memory."""
        leaves, outputs = kept
        laid_out = (dy if dy is None or self._in_any_layout else dy.contiguous() for dy in gradients)
        pairs = [(y, dy) for y, dy in zip(outputs, laid_out, strict=True) if dy is not None and y.requires_grad]
        sought = {value: tensor for value, tensor in leaves.items() if value.needs_gradient}
        if not pairs:
            return [None] * len(self.inputs)
        ys, dys = zip(*pairs, strict=True)
        found = dict(zip(sought, torch.autograd.grad(ys, [*sought.values()], dys, allow_unused=True), strict=True))
        for value, stored in self.stored.items():
            if stored.sums is not None and found.get(value) is not None:
                _shaped(stored.sums, value).add_(found[value])
        return [found.get(value) for value in self.inputs]


def _shaped(stored: Tensor, value: Value) -> Tensor:
    return stored[: math.prod(value.shape)].view(value.shape)
