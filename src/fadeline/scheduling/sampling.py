"""Random subsets of a fleet, at a cost that follows their size and not the fleet's."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fadeline.arrays import Bools, Ints
from fadeline.streams import Purpose, uniform

ROUNDS_AT_ONCE, DRAWS_AT_ONCE = 32, 2048
"""NumPy takes little longer for many draws than for ten, so those of small cohorts are made for some rounds ahead."""


def random_cohort(seed: int, round_: int, clients: int, per_round: int) -> Ints:
    """A uniformly random subset, in rising order. Floyd's method costs nothing for the unselected."""
    if per_round == clients:
        return np.arange(clients)
    at_once = max(1, min(ROUNDS_AT_ONCE, DRAWS_AT_ONCE // per_round))
    sizes, chosen = (seed, round_ - round_ % at_once, at_once, clients, per_round), set[int]()
    picks = (_kept_picks if at_once > 1 else _some_picks)(*sizes)[round_ % at_once]
    for top, pick in enumerate(picks, clients - per_round):
        chosen.add(top if pick in chosen else pick)
    return np.array(sorted(chosen), dtype=np.int64)


def _some_picks(seed: int, first: int, rounds: int, clients: int, per_round: int) -> Any:
    shares = uniform(seed, Purpose.COHORT, np.arange(first, first + rounds)[:, None], np.arange(per_round))
    return (shares * np.arange(clients - per_round + 1, clients + 1)).astype(np.int64).tolist()


_kept_picks = functools.lru_cache(maxsize=64)(_some_picks)


def available_cohort(
    seed: int, round_: int, clients: int, per_round: int, is_available: Callable[[Ints], Bools]
) -> Ints:
    """A uniformly random subset of those who are there this round, or all of them if they are too few.

    Ever larger random samples are asked, so the cost follows the cohort over the availability, not the fleet.
    """
    asked = per_round
    while True:
        asked = min(2 * asked, clients)
        sample = random_cohort(seed, round_, clients, asked)
        there = sample[is_available(sample)]
        if len(there) >= per_round or asked == clients:
            return np.sort(there[np.argsort(uniform(seed, Purpose.PRIORITY, round_, there))[:per_round]])
