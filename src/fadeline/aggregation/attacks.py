"""Hostile clients. An attack takes a client's true update and the round's honest ones, and returns what it sends."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fadeline.aggregation.states import like_update
from fadeline.arrays import Bools, ModelState, all_on_host, beside
from fadeline.keys import KeyGroup, NonNegative
from fadeline.part import Part
from fadeline.streams import Purpose, uniform
from fadeline.traits import Trait
from fadeline.usercode.context import Context
from fadeline.usercode.hooks import Hook
from fadeline.usercode.seeding import seeded

KEY, USUAL_SHARE = "attack.kind", 0.2


class ShareOptions(KeyGroup):
    share: Annotated[NonNegative, Field(le=1)] = USUAL_SHARE


class ScaleOptions(ShareOptions):
    scale: Annotated[NonNegative, Field(le=1e30)] | None = None

    def scale_or(self, usual: float) -> float:
        return usual if self.scale is None else self.scale


def count_of(share: float, among: int) -> int:
    """A half is rounded up."""
    return int(share * among + 0.5 + 1e-9)


def hostile_clients(seed: int, clients: int, share: float) -> Bools:
    """An exact count of the fleet. Those of a smaller share are among those of a larger one."""
    ranks = np.argsort(np.argsort(uniform(seed, Purpose.HOSTILE, 0, np.arange(clients))))
    return ranks < count_of(share, clients)


def sign_flip(update: ModelState, honest: Sequence[ModelState], context: Context, options: ScaleOptions) -> ModelState:
    return {name: -options.scale_or(1.0) * _mean(honest, name) for name in update}


def inner_product(
    update: ModelState, honest: Sequence[ModelState], context: Context, options: ScaleOptions
) -> ModelState:
    """After Xie, Koyejo and Gupta (UAI 2019): minus a multiple of the honest mean."""
    return {name: -options.scale_or(2.0) * _mean(honest, name) for name in update}


def little_is_enough(
    update: ModelState, honest: Sequence[ModelState], context: Context, options: ScaleOptions
) -> ModelState:
    """After Baruch, Baruch and Goldberg (NeurIPS 2019): the honest mean plus some deviations, value by value."""
    means = {name: _mean(honest, name) for name in update}
    squares = {name: sum(abs(each[name] - mean) ** 2 for each in honest) for name, mean in means.items()}
    scale = options.scale_or(1.5) / max(len(honest) - 1, 1) ** 0.5
    return {name: mean + scale * squares[name] ** 0.5 for name, mean in means.items()}


def gaussian(update: ModelState, honest: Sequence[ModelState], context: Context, options: ScaleOptions) -> ModelState:
    noise = {name: context.rng.standard_normal(tuple(value.shape), np.float32) for name, value in update.items()}
    return {name: options.scale_or(1.0) * beside(noise[name], value) for name, value in update.items()}


def users_own(
    update: ModelState, honest: Sequence[ModelState], context: Context, options: ShareOptions, own: Hook
) -> ModelState:
    others = [{name: value.view() for name, value in all_on_host(each).items()} for each in honest]
    for value in (value for each in others for value in each.values()):
        value.setflags(write=False)
    given = {name: value.copy() for name, value in all_on_host(update).items()}
    with seeded(context.rng_key):
        return like_update(own(given, honest=others, context=context), update, own.name)


def _mean(updates: Sequence[ModelState], name: str) -> Any:
    return sum(each[name] for each in updates) / len(updates)


_EXPECTED = {"server.hostile_share": lambda settings: settings.get("attack.share", USUAL_SHARE)}


def _attack(name: str, rule: Any, options: type[KeyGroup], *traits: Trait) -> Part:
    measures = {"hostile_share": "Hostile share of the arrivals"}
    return Part(KEY, name, rule, options, (Trait.ATTACKS, *traits), implies=_EXPECTED, measures=measures)


PARTS = (
    Part(KEY, "none", None, implies=_EXPECTED),
    _attack("sign-flip", sign_flip, ScaleOptions, Trait.READS_HONEST),
    _attack("inner-product", inner_product, ScaleOptions, Trait.READS_HONEST),
    _attack("little-is-enough", little_is_enough, ScaleOptions, Trait.READS_HONEST),
    _attack("gaussian", gaussian, ScaleOptions),
    _attack("label-flip", None, ShareOptions, Trait.FLIPS_LABELS),
    _attack("file.py:attack", users_own, ShareOptions, Trait.READS_HONEST),
)
