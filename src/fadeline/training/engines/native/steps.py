"""Which of a model's calls there are kernels for, and which of those can be computed at once."""

import math
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from fadeline.training.engines.native.tracing import Call, Shape, Trace, Value

OTHER = "other"
"""The kind of a call that PyTorch computes."""
_KINDS: dict[str, tuple[str, list[Any]]] = {
    "convolution": ("weight bias stride padding dilation groups", [torch.conv2d]),
    "dense": ("weight bias", [functional.linear]),
    "batch_norm": ("running_mean running_var weight bias training momentum eps", [functional.batch_norm]),
    "group_norm": ("num_groups weight bias eps", [functional.group_norm]),
    "relu": ("inplace", [functional.relu, torch.relu, torch.relu_, Tensor.relu, Tensor.relu_]),
    "add": ("other", [torch.add, Tensor.add, Tensor.add_, Tensor.__add__, Tensor.__iadd__]),
    "pool": ("kernel_size stride padding dilation ceil_mode", [functional.max_pool2d, torch.max_pool2d]),
    "average": ("kernel_size stride padding ceil_mode pads divisor", [functional.avg_pool2d]),
    "adaptive": ("output_size", [functional.adaptive_avg_pool2d]),
    "mean": ("dim keepdim", [torch.mean, Tensor.mean]),
    "dropout": ("p training inplace", [functional.dropout, functional.dropout2d]),
    "reshape": ("", [torch.flatten, torch.reshape, Tensor.flatten, Tensor.reshape, Tensor.view]),
}
"""By kind, the names of the arguments after the input, and the functions."""
_KIND_OF = {function: kind for kind, (_, functions) in _KINDS.items() for function in functions}
_ROLES = ("weight", "bias", "running_mean", "running_var")


@dataclass(frozen=True)
class Step:
    """A call as a layer sees it. `inputs` are the tensors that calls have made, and `tensors` are the model's own."""

    kind: str
    call: Call
    inputs: tuple[Value, ...]
    output: Value
    options: dict[str, Any] = field(default_factory=dict)
    tensors: dict[str, Value] = field(default_factory=dict)

    @property
    def takes(self) -> Shape:
        """One sample's shape, as `gives` is."""
        return self.inputs[0].shape[1:]

    @property
    def gives(self) -> Shape:
        return self.output.shape[1:]

    def pair(self, option: str, default: Any) -> tuple[int, ...]:
        """An option for the height and for the width."""
        value = self.options.get(option) or default
        values = (value,) if isinstance(value, int) else tuple(value)
        return values * 2 if len(values) == 1 else values


class Graph:
    """A trace's steps, in an order in which they can be computed."""

    def __init__(self, trace: Trace) -> None:
        self.steps = [_step(call, trace) for call in trace.calls]
        self.uses = Counter([trace.last, *(value for step in self.steps for value in step.inputs)])
        for place, relu in enumerate(self.steps):  # it commutes with max pooling, after which it has less to see
            if relu.kind == "relu" and (pool := self._user(relu)) and pool.kind == "pool":
                between = replace(pool.output, number=-pool.output.number)
                self.steps[self.steps.index(pool)] = replace(relu, inputs=(between,), output=pool.output)
                self.steps[place], self.uses[between] = replace(pool, inputs=relu.inputs, output=between), 1

    def chain(self, first: Step, kinds: Sequence[str], taken: Container[Value] = ()) -> list[Step]:
        """It and the later steps of these kinds, any of which may be missing, that each alone use the one before."""
        found = [first]
        for kind in kinds:
            found += (
                [user] if (user := self._user(found[-1])) and user.kind == kind and user.output not in taken else []
            )
        return found

    def _user(self, step: Step) -> Step | None:
        users = (later for later in self.steps if step.output in later.inputs)
        user = next(users, None) if self.uses[step.output] == 1 else None
        return user if user and user.call.tracks_gradients == step.call.tracks_gradients else None


def _step(call: Call, trace: Trace) -> Step:
    made = tuple(value for value in call.inputs if not value.name and value not in trace.constants)
    other = Step(OTHER, call, made, call.outputs[0])
    if call.function not in _KIND_OF or call.arguments[:1] != made[:1] or not made or not call.outputs[0].is_batch:
        return other
    kind = _KIND_OF[call.function]
    options = dict(zip(_KINDS[kind][0].split(), call.arguments[1:], strict=False)) | call.keywords
    tensors = {role: options.pop(role) for role in _ROLES if isinstance(options.get(role), Value)}
    step = Step("average" if kind in ("adaptive", "mean") else kind, call, made, call.outputs[0], options, tensors)
    is_usual = len(made) == 1 + (kind == "add") and all(value.name for value in tensors.values())
    is_usual &= len(call.inputs) == len(made) + len(tensors) and not {"out", "dtype", "alpha"} & options.keys()
    if kind == "reshape" and call is trace.calls[0] and sum(trace.first in each.inputs for each in trace.calls) == 1:
        return step if made[0].shape[:1] == step.output.shape[:1] and torch.float32 not in call.arguments else other
    return step if is_usual and all(value.is_batch for value in made) and _has_a_kernel(kind, step) else other


def _has_a_kernel(kind: str, step: Step) -> bool:
    options, is_image = step.options, len(step.takes) == 3
    is_plain = kind in ("pool", "average") and step.pair("dilation", 1) + step.pair("padding", 0) == (1, 1, 0, 0)
    is_global = is_image and math.prod(step.gives) == step.takes[0] == step.gives[0]
    match kind:
        case "convolution":
            return options.get("groups", 1) == 1 or options["groups"] == step.takes[0] == step.gives[0]
        case "dense":
            return not is_image
        case "batch_norm":
            return "running_mean" in step.tensors
        case "add":
            return step.inputs[0].shape == step.inputs[1].shape
        case "pool":
            sizes = {*step.pair("kernel_size", 0), *step.pair("stride", 2)}
            return is_image and sizes == {2} and is_plain and step.gives[1:] == tuple(n // 2 for n in step.takes[1:])
        case "average":
            is_whole = step.pair("kernel_size", 0) == step.takes[1:] and is_plain
            return is_global and is_whole and not (options.get("divisor") or options.get("divisor_override"))
        case "adaptive":
            return is_global
        case "mean":
            axes = options.get("dim")
            return is_global and isinstance(axes, tuple | list) and {axis % 4 for axis in axes} == {2, 3}
        case "reshape":
            return step.gives == (math.prod(step.takes),)
    return True
