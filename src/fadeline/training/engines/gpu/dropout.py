"""Dropout in a batch of models, with the masks that each client would draw if it trained alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from fadeline.usercode.seeding import seeded

DROPOUTS = (functional.dropout, functional.dropout1d, functional.dropout2d, functional.dropout3d)
"""Each multiplies its input by a mask, so what it makes of ones is that mask."""


class ClientGenerators:
    """For each client, the state of the device's generator. Use it inside `seeded`, which puts the caller's back."""

    def __init__(self, keys: Sequence[int], device: torch.device) -> None:
        self._device, self._states = device, []
        for key in keys:
            with seeded(key, device):
                self._states.append(self._state())

    def draw(self, client: int, function: Callable[[Tensor], Tensor], like: Tensor) -> Tensor:
        if self._device.type == "cuda":
            torch.cuda.set_rng_state(self._states[client], self._device)
        else:
            torch.set_rng_state(self._states[client])
        mask = function(torch.ones_like(like))  # a mask depends on the type and the memory order, so both are kept
        self._states[client] = self._state()
        return mask

    def _state(self) -> Tensor:
        return torch.cuda.get_rng_state(self._device) if self._device.type == "cuda" else torch.get_rng_state()


class OwnMasks(TorchFunctionMode):
    """Under vmap, dropout draws from the generator of `client`, which is a number that vmap maps over."""

    def __init__(self, generators: ClientGenerators, client: Tensor) -> None:
        super().__init__()
        self._generators, self._client = generators, client

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = kwargs or {}
        if func not in DROPOUTS or not options["training"] or not options["p"]:
            return func(*args, **options)
        (inputs,) = args

        def draw(client: int, like: Tensor) -> Tensor:
            return self._generators.draw(client, lambda ones: func(ones, **options), like)

        mask = _Masks.apply(inputs.detach(), self._client, draw)  # type: ignore[no-untyped-call]
        return inputs.mul_(mask) if options["inplace"] else inputs * mask


class _Masks(torch.autograd.Function):
    """A function's own rule for vmap is the one place where the clients can be told apart."""

    @staticmethod
    def forward(like: Tensor, client: Tensor, draw: Callable[[int, Tensor], Tensor]) -> Tensor:
        return draw(int(client), like)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Tensor) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(_: Any, axes: tuple[int | None, ...], *arguments: Any) -> tuple[Tensor, int]:
        like, clients, draw = arguments
        parts = [like] * len(clients) if axes[0] is None else like.unbind(axes[0])
        return torch.stack([draw(client, part) for client, part in zip(clients.tolist(), parts, strict=True)]), 0
