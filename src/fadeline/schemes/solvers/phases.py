"""The phases of a reflecting surface, by a local search over one element at a time."""

from collections.abc import Callable

import numpy as np

from fadeline.arrays import Complexes, Floats
from fadeline.errors import InputError

_SWEEPS, _MOST_TRIED = 6, 8
CHOICES = ("search", "random", "off")


def unsearched(choice: str, elements: int, bits: int | None, rng: np.random.Generator) -> Floats | None:
    """The phases of the two baselines: random ones, or None for a surface that reflects nothing."""
    if choice not in CHOICES:
        raise InputError(f"options.phases is {choice!r}. Choose from {', '.join(CHOICES)}.")
    levels = 2 ** (bits or 32)
    return None if choice == "off" else 2 * np.pi * rng.integers(levels, size=elements) / levels


def best_phases(
    direct: Complexes, surface: Complexes, bits: int | None, merit: Callable[[Complexes], Floats], start: Floats
) -> Floats:
    """`direct` is [clients, antennas], `surface` is [clients, elements, antennas], and `merit` scores such channels.

    The search begins at `start`, and at the phases that align the elements for each of the first few clients. Each
    element in turn then takes the best of a few phases about its own, which lie closer together in each sweep.
    Rounding the best continuous phases would be worse than this.
    """
    level = 2 * np.pi / 2 ** (bits or 32)
    aligned = np.angle(direct[:3, :1]) - np.angle(surface[:3, :, 0])
    phases = np.rint(np.vstack([start, aligned, aligned[:1] + level / 3 * np.array([[-1], [1]])]) / level) * level
    h, starts = direct + np.einsum("sr,krn->skn", np.exp(1j * phases), surface), np.arange(len(phases))
    for sweep in range(_SWEEPS):
        tried = min(2 ** (bits or 32), _MOST_TRIED)
        turns = np.fft.fftfreq(tried, 1 / tried) * level * max(1, round(2 * np.pi / tried / level / 2**sweep))
        changes, has_moved = np.exp(1j * turns)[:, None, None] - 1, False
        for element in range(surface.shape[1]):
            own = np.exp(1j * phases[:, element])[:, None, None] * surface[:, element]
            best = merit(trials := h[:, None] + changes * own[:, None]).argmax(axis=1)
            h, has_moved = trials[starts, best], has_moved or bool(best.any())
            phases[:, element] += turns[best]
        if not has_moved and turns[1] <= level:
            break
    return np.asarray(phases[merit(h).argmax()] % (2 * np.pi))
