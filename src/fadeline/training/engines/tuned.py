"""The engine `torch`: the plain loop, on a model that is rearranged to run faster on a CPU.

Each rewrite works on any module. It is kept only if training and scoring on real samples still give the plain
engine's results, so a model that a rewrite would break or change simply goes without it. A model may take another
path at another batch size, so each size is checked when it is first met.
"""

import itertools
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
import torch
from torch import nn

from fadeline.arrays import ModelState
from fadeline.errors import warn
from fadeline.training.calling import batch_of
from fadeline.training.engines.agreement import Reference
from fadeline.training.engines.plain import PlainEngine
from fadeline.training.jobs import Job, Score, Trial, Update
from fadeline.training.tasks import CLASSIFICATION, Task
from fadeline.usercode.seeding import seeded
from fadeline.usercode.sources import describe_failure

Result = TypeVar("Result")
_LARGE_LAYER = 2**17  # weights. Below this, a call through Python costs more than oneDNN saves


def channels_last(model: nn.Module) -> None:
    """oneDNN convolves and pools in this layout, so it saves two reorderings a layer."""
    model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    for module in model.modules():
        if type(module) is nn.Dropout:  # a mask is drawn in memory order
            module.register_forward_pre_hook(_contiguous)


def _contiguous(_: nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return inputs[0].contiguous()


def late_relu(model: nn.Module) -> None:
    """ReLU commutes with pooling and flattening. After them it sees a quarter of the numbers, in one layout."""
    for sequence in model.modules():
        if type(sequence) is nn.Sequential:
            for first, second in itertools.pairwise(list(sequence._modules)):
                relu, following = getattr(sequence, first), getattr(sequence, second)
                commute = type(relu) is nn.ReLU and type(following) in (nn.MaxPool2d, nn.Flatten)
                if commute and not (is_hooked(relu) or is_hooked(following)):
                    setattr(sequence, first, following)
                    setattr(sequence, second, nn.ReLU())


def is_hooked(module: nn.Module) -> bool:
    """Whether code of the user's runs around the layer or in its place, and so would see it move."""
    kinds = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
    hooks = (getattr(module, kind) or getattr(nn.modules.module, f"_global{kind}") for kind in kinds)
    return any(hooks) or "forward" in vars(module)


def has_hooked_relu(model: nn.Module) -> bool:
    return any(type(module) is nn.ReLU and is_hooked(module) for module in model.modules())


def has_instance_norm(model: nn.Module) -> bool:
    return any(isinstance(module, nn.InstanceNorm2d) for module in model.modules())


def onednn_dense(model: nn.Module) -> None:
    """PyTorch sends float32 matrix products to MKL, which on AMD processors runs at half oneDNN's speed."""
    for module in model.modules():
        is_large = type(module) is nn.Linear and module.weight.numel() >= _LARGE_LAYER
        if is_large and module.weight.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            module.__class__ = _DenseLayer


class _DenseLayer(nn.Linear):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if torch.is_autocast_enabled("cpu"):  # bfloat16 goes to oneDNN already
            return super().forward(input)
        rows: torch.Tensor = input.reshape(-1, self.in_features)
        rows = _Dense.apply(rows, self.weight, self.bias)  # type: ignore[no-untyped-call]
        return rows.view(*input.shape[:-1], self.out_features)


def _times_transpose(left: torch.Tensor, right: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    product: torch.Tensor = torch.ops.mkldnn._linear_pointwise(left.contiguous(), right, bias, "none", [], "")
    return product


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        ctx.save_for_backward(rows.contiguous(), weight)
        return _times_transpose(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        needs_rows, needs_weight, needs_bias = ctx.needs_input_grad
        return (
            _times_transpose(gradient, weight.T) if needs_rows else None,
            _times_transpose(gradient.T, rows.T) if needs_weight else None,
            gradient.sum(dim=0) if needs_bias else None,
        )


REWRITES = (channels_last, late_relu, onednn_dense)


class TunedEngine(PlainEngine):
    """`plain` has the model as the user wrote it, and gets any job that the rearranged one could get wrong."""

    name = "torch"

    def __init__(self, model: nn.Module, plain: PlainEngine, trial: Trial) -> None:
        super().__init__(model, task=plain.task)
        self.plain, self._inputs, self._first = plain, trial.inputs, self.state()
        self._verdicts: dict[tuple[int, bool], bool] = {}

    def train(self, model_state: ModelState, inputs: Any, labels: Any, job: Job) -> Update:
        sizes = map(len, job.batches)
        return self._on_either(lambda engine: PlainEngine.train(engine, model_state, inputs, labels, job), sizes, True)

    def evaluate(self, model_state: ModelState, inputs: Any, labels: Any) -> Score:
        sizes = {min(len(labels), self.evaluation_batch), len(labels) % self.evaluation_batch} - {0}
        return self._on_either(lambda engine: PlainEngine.evaluate(engine, model_state, inputs, labels), sizes, False)

    def _on_either(self, work: Callable[[PlainEngine], Result], sizes: Iterable[int], training: bool) -> Result:
        cases = {(size, training) for size in sizes}
        self._verdicts |= {case: self._gives_the_same(*case) for case in cases - self._verdicts.keys()}
        self.plain.precision = self.precision
        if not all(self._verdicts[case] for case in cases):
            return work(self.plain)
        try:
            return work(self)
        except Exception as error:
            self.model.zero_grad()
            result = work(self.plain)  # if the fault is the model's own, this raises it
            _report(error)
            return result

    @torch.no_grad()
    def _gives_the_same(self, size: int, training: bool) -> bool:
        """From fixed weights and samples, so that every worker comes to the same verdict."""
        rows = self._inputs[np.arange(size) % len(self._inputs)]

        def outputs(engine: PlainEngine) -> torch.Tensor:
            engine.load(self._first)
            engine.model.train(training)
            with seeded(0):
                return engine.outputs(batch_of(rows.copy()))

        try:
            expected = outputs(self.plain)
        except Exception:  # a real job will meet it too, and report it
            return False
        try:
            return bool(
                torch.allclose(outputs(self), expected, 1e-3, 1e-3 * float(expected.nan_to_num(0, 0, 0).abs().max()))
            )
        except Exception as error:
            _report(error)
            return False


def _report(error: Exception) -> None:
    """A .view() of a channels-last tensor is the one thing that a rewrite is known to break."""
    if "view size is not compatible" not in str(error):
        warn(f"The engine torch raised {describe_failure(error)}, so the model trains more slowly, as it was written.")


def tune(build: Callable[[], nn.Module], trial: Trial, task: Task = CLASSIFICATION) -> tuple[PlainEngine, list[str]]:
    """An engine for the model under every rewrite that leaves its results unchanged, and those rewrites' names.

    The model that is returned is the very one that was checked. Each candidate is built anew, since a copy of a
    model, such as one in TorchScript, need not behave as the model does.
    """
    plain, best, kept = PlainEngine(build(), task=task), None, list[Callable[[nn.Module], None]]()
    plain.name, reference = TunedEngine.name, Reference(plain, plain.state(), trial)
    for rewrite in REWRITES if reference.updates else ():
        model = build()
        try:
            for each in (*kept, rewrite):
                each(model)
            if reference.is_met_by(PlainEngine(model, task=task)):
                best = model
                kept.append(rewrite)
        except Exception as error:
            _report(error)
    return plain if best is None else TunedEngine(best, plain, trial), [rewrite.__name__ for rewrite in kept]
