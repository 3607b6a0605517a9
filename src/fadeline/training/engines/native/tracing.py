"""Recording what a model computes for one batch, by watching every call that it makes to PyTorch.

How the model is written does not matter: as an nn.Sequential, or as a class that calls modules and functions. It is
refused only if playing those calls again could give something else than calling it would.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from fadeline.training.calling import outputs_of
from fadeline.usercode.seeding import seeded, shared_generators

Shape = tuple[int, ...]
KEY = 0x5EED
"""Of the draws that a model makes while it is traced."""


class Unsupported(Exception):
    """The model does something that the native engine cannot."""


@dataclass(frozen=True)
class Value:
    """A tensor at one point of the computation. One that is changed in place is another value afterwards."""

    number: int
    shape: Shape
    needs_gradient: bool
    is_batch: bool
    """Whether it is a row or an image of float32 for each sample, as kernels take."""
    name: str = ""
    """That in the model's state, if it is a parameter or a buffer."""


@dataclass(frozen=True)
class Call:
    """Values stand in the place of the tensors among its arguments, and its `outputs` are those of its result."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    outputs: tuple[Value, ...]
    writes: bool
    """Whether it changes an argument."""
    tracks_gradients: bool

    @property
    def inputs(self) -> list[Value]:
        return [each for each in pytree.tree_leaves((self.arguments, self.keywords)) if isinstance(each, Value)]


@dataclass
class Trace:
    first: Value
    last: Value
    calls: list[Call] = field(default_factory=list)
    counters: list[str] = field(default_factory=list)
    """The buffers that go up by one, as BatchNorm's count of batches does."""
    constants: dict[Value, Tensor] = field(default_factory=dict, compare=False)
    """The tensors that the model holds outside its state."""


_QUESTIONS = {Tensor.size, Tensor.dim, Tensor.numel, Tensor.__len__, Tensor.is_floating_point}
_QUESTIONS |= {getattr(Tensor, name).__get__ for name in ("shape", "ndim", "dtype", "device", "is_cuda")}
_QUESTIONS.add(torch._C._set_grad_enabled)  # each call notes the mode that it is made in
_BEHIND_AUTOGRAD = {Tensor.requires_grad_, torch.autograd.grad, Tensor.data.__get__}  # type: ignore[attr-defined]
_PLAIN = int | float | str | torch.dtype | torch.device | torch.memory_format | torch.layout | torch.Size | type(...)


def trace(model: nn.Module, inputs: Tensor, training: bool) -> tuple[Trace, Tensor]:
    """The model's calls for this batch, and its result. Its buffers are left as they were."""
    state = model.train(training).state_dict(keep_vars=True)
    if len({*map(id, state.values())}) < len(state) or any(map(_is_special, model.parameters())):
        raise Unsupported("It has a parameter that has two names, has a hook, or is not float32.")
    buffers = [(tensor, tensor.clone()) for tensor in model.buffers()]
    recorder = _Recorder(
        inputs := inputs.clone(), state, [each for each in _attributes(model) if torch.is_tensor(each)]
    )
    before = _marks(model)
    try:
        with seeded(KEY), torch.set_grad_enabled(training):
            undrawn = shared_generators()
            with recorder:
                result = outputs_of(model, inputs)
            has_drawn = shared_generators() != undrawn
    except Exception as error:  # the model's own, since the recorder raises nothing
        raise Unsupported("It does not take one batch of random numbers.") from error
    finally:
        for tensor, saved in buffers:
            tensor.data.copy_(saved)
    if recorder.fault:
        raise recorder.fault
    if has_drawn or before != _marks(model):
        raise Unsupported("It keeps state in Python, or draws from NumPy or from `random`.")
    if not torch.is_tensor(result) or result.dtype != torch.float32:
        raise Unsupported("It does not return a tensor of float32.")
    recorder.trace.last = recorder.value_of(result)
    if recorder.trace.last.name or recorder.trace.last in recorder.trace.constants:
        raise Unsupported("It returns a tensor of its own.")
    return recorder.trace, result.detach()


def _is_special(parameter: Tensor) -> bool:
    return bool(parameter._backward_hooks or parameter._post_accumulate_grad_hooks) or parameter.dtype != torch.float32


def _attributes(model: nn.Module) -> Iterator[Any]:
    return (value for module in model.modules() for value in (*vars(module).values(), *module._buffers.values()))


def _marks(model: nn.Module) -> list[object]:
    """Enough of each module's attributes to tell whether one was replaced, or a container's length changed."""
    return [
        value if isinstance(value, int | float) else (id(value), len(value) if isinstance(value, list | dict) else 0)
        for value in _attributes(model)
    ]


class _Recorder(TorchFunctionMode):
    """It notes a refusal and goes on, since the model might catch an exception."""

    def __init__(self, inputs: Tensor, state: dict[str, Tensor], held: list[Tensor]) -> None:
        super().__init__()
        self._known: dict[int, tuple[Value, Tensor, int, object]] = {}
        self._count, self._batch = 0, len(inputs)
        self.fault: Exception | None = None
        self.trace = Trace(first := self._new(inputs), first)
        self.trace.constants = {self._new(each, is_own=True): each for each in held if not each.requires_grad}
        self._own = [*held, *state.values()]
        for name, tensor in state.items():
            self._new(tensor, name, is_own=True)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        given, kwargs = (args, kwargs or {}), kwargs or {}
        if func in _QUESTIONS or self.fault:
            return func(*args, **kwargs)
        template = self._noting(func, pytree.tree_map, self._stand_in, given)
        versions = [(each, each._version) for each in pytree.tree_leaves(given) if torch.is_tensor(each)]
        result = func(*args, **kwargs)
        if not self.fault:
            self._noting(func, self._record, func, *template, result, [t for t, was in versions if t._version != was])
        return result

    def value_of(self, tensor: Tensor) -> Value:
        """A write through another view shows in the version, and a function with a backward of its own in `grad_fn`."""
        if id(tensor) not in self._known:
            raise Unsupported("takes a tensor that neither the model holds nor a call has made")
        value, _, version, grad_fn = self._known[id(tensor)]
        if tensor._version != version or tensor.grad_fn is not grad_fn:
            raise Unsupported("takes a tensor that has been changed in some other way than by a call on it")
        return value

    def _noting(self, func: Any, work: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return work(*arguments)
        except Unsupported as error:
            self.fault = Unsupported(f"Its call of {getattr(func, '__name__', func)} {error}.")
        except Exception as error:
            self.fault = error

    def _stand_in(self, argument: Any) -> Any:
        if torch.is_tensor(argument):
            return self.value_of(argument)
        parts = (argument.start, argument.stop, argument.step) if isinstance(argument, slice) else (argument,)
        if not all(each is None or isinstance(each, _PLAIN) for each in parts):
            raise Unsupported(f"takes a {type(argument).__name__}")
        return argument

    def _record(self, func: Any, args: Any, kwargs: dict[str, Any], result: Any, written: list[Tensor]) -> None:
        if func is Tensor.add_ and args[0].name.endswith("num_batches_tracked") and args[1:] == (1,):
            self.trace.counters.append(args[0].name)
            self._new(result, args[0].name, is_own=True)
            return
        results, tracks = pytree.tree_leaves(result), torch.is_grad_enabled()
        if not all(map(torch.is_tensor, results)) or func in _BEHIND_AUTOGRAD or torch.is_autocast_enabled("cpu"):
            raise Unsupported("hands a value to Python, or goes around autograd or float32")
        own = {each.untyped_storage().data_ptr() for each in self._own} if written else set()
        if any(each.untyped_storage().data_ptr() in own or (each.requires_grad and not tracks) for each in written):
            raise Unsupported("changes a parameter or a buffer, or changes a tensor behind its gradient's back")
        if not written and len(results) == 1 and id(result) in self._known:
            return  # it has handed an argument back, as dropout does in an evaluation
        if not written and any(id(each) in self._known for each in results):
            raise Unsupported("returns one of its arguments among other results")
        self.trace.calls.append(Call(func, args, kwargs, tuple(map(self._new, results)), bool(written), tracks))

    def _new(self, tensor: Tensor, name: str = "", is_own: bool = False) -> Value:
        shape, self._count = tuple(tensor.shape), self._count + 1
        is_batch = len(shape) in (2, 4) and shape[0] == self._batch and all(shape) and tensor.dtype == torch.float32
        value = Value(self._count, shape, tensor.requires_grad, is_batch and not is_own, name)
        self._known[id(tensor)] = value, tensor, tensor._version, tensor.grad_fn
        return value
