"""FDMA with a reflecting surface."""

import numpy as np

from fadeline.arrays import Complexes, Floats
from fadeline.schemes.allocation import Allocation
from fadeline.schemes.declaration import BuiltIn
from fadeline.schemes.icsi_optimal import icsi_optimal
from fadeline.schemes.solvers.phases import best_phases, unsearched
from fadeline.schemes.views import InstantaneousView
from fadeline.traits import Trait


def icsi_surface(view: InstantaneousView, phases: str = "search") -> Allocation:
    """icsi-optimal, under the phases that a local search finds best, under `random` ones, or with the surface `off`."""
    assert view.surface is not None
    chosen = unsearched(phases, view.surface.shape[1], view.phase_bits, view.rng)
    if chosen is None or phases == "random":
        return icsi_optimal(view if chosen is None else view.turned(chosen))
    order = np.argsort(view.required_bandwidth_hz, kind="stable")
    order = np.roll(order, -np.count_nonzero(view.required_bandwidth_hz[order].cumsum() <= view.bandwidth_hz))
    payload_bits, weights = view.payload_bits[order], view.weights[order]
    longest_s = np.minimum(view.slack_s, view.affordable_s())[order]

    def merit(h: Complexes) -> Floats:
        """The weight that fits if a client may count in part. Those who are first left out are aligned for first."""
        snr = (h.real**2 + h.imag**2).sum(axis=-1)
        need = np.minimum(view.link.required_bandwidth_hz(payload_bits, longest_s, snr) / view.bandwidth_hz, 1e9)
        by_worth = np.argsort(need / np.maximum(weights, 1e-100), axis=-1)
        need = np.take_along_axis(need, by_worth, axis=-1)
        return np.asarray((np.clip((1 - need.cumsum(axis=-1)) / need + 1, 0, 1) * weights[by_worth]).sum(axis=-1))

    found = best_phases(view.h[order, 0, 0], view.surface[order], view.phase_bits, merit, chosen)
    allocations = icsi_optimal(view.turned(found)), icsi_optimal(view)
    return max(allocations, key=lambda each: view.weights @ (np.asarray(each.bandwidth_hz) > 0))


SCHEMES = (BuiltIn("icsi-surface", icsi_surface, (Trait.READS_WEIGHTS, Trait.SETS_PHASES, Trait.NEEDS_SURFACE)),)
