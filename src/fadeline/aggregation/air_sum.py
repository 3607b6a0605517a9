"""What the server hears when the updates add up in the air."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from fadeline.aggregation.aggregators import Arrival
from fadeline.arrays import Floats, Ints, ModelState, beside, namespace


def sum_in_the_air(
    arrivals: Iterable[Arrival], factors: Floats, noise: Floats, rng: np.random.Generator, fixed: float | None = None
) -> tuple[ModelState, float]:
    """The sum as it is heard, and its squared error over the square of the exact sum.

    The parameters are laid end to end, and value j goes on sub-channel j mod M. There each update is multiplied by its
    factor, of [arrivals, M], and meets noise of the deviation `noise`, [M]. All clients divide by the largest root mean
    square among their updates, so that none exceeds its power, and the server multiplies by it again. The noise
    therefore shrinks with the updates. That would tell of their data, so a private sum has a `fixed` scale.
    """
    heard: Any = 0.0
    exact: Any = 0.0
    scale = 0.0
    for arrival, own in zip(arrivals, factors.astype(np.float32), strict=True):
        sizes = [math.prod(value.shape) for value in arrival.update.values()]
        xp, size = namespace(first := next(iter(arrival.update.values()))), sum(sizes)
        pieces = [xp.reshape(xp.asarray(value, dtype=xp.float32), (-1,)) for value in arrival.update.values()]
        sent = xp.reshape(
            xp.concat([*pieces, beside(np.zeros(-size % len(noise), np.float32), first)]), (-1, len(noise))
        )
        scale = fixed or max(scale, math.sqrt(square(sent) / size))
        heard += sent * beside(own, first)
        exact += sent * arrival.weight
    heard += beside(rng.standard_normal(tuple(sent.shape), np.float32) * (scale * noise).astype(np.float32), first)
    heard, exact = (xp.reshape(each, (-1,))[:size] for each in (heard, exact))
    places = zip(arrival.update.items(), sizes, np.cumsum(sizes).tolist(), strict=True)
    change = {name: xp.reshape(heard[end - count : end], value.shape) for (name, value), count, end in places}
    return change, square(heard - exact) / (square(exact) or math.nan)


def sums_of_groups(
    arrivals: Sequence[Arrival], groups: Ints, factors: Floats, noise: Floats, rng: np.random.Generator
) -> Iterator[tuple[Arrival, float]]:
    """Each group's weighted mean as it is heard in a slot of its own, with its error."""
    for group in np.unique(groups):
        members = [arrivals[place] for place in np.flatnonzero(groups == group).tolist()]
        weight, samples = sum(each.weight for each in members), sum(each.samples for each in members)
        own = (replace(each, weight=each.weight / weight) for each in members)
        heard, error = sum_in_the_air(own, factors[groups == group] / weight, noise / weight, rng)
        yield Arrival(members[0].client, heard, samples, math.nan, weight=weight, members=len(members)), error


def square(values: Any) -> float:
    """The squared norm. It is not found by BLAS, whose rounding depends on its number of threads."""
    xp = namespace(values)
    return float(xp.sum(xp.square(abs(values) if xp.isdtype(values.dtype, "complex floating") else values)))
