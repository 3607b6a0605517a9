"""The best fixed split on instantaneous channel state.

Under a fixed split, a client is in time exactly if it gets its required bandwidth. Any k clients require at least as
much as the k cheapest, so if any k fit, those do. It is therefore best to admit clients by rising requirement.

With weights it is a 0-1 knapsack, solved exactly by lists of undominated sets. That search stops after 20 million
states, and `upper_bound` then says how much could be left. The limit counts work and not time, so the answer is the
same on every machine.
"""

import numpy as np

from fadeline.arrays import Floats, Ints
from fadeline.schemes.allocation import Allocation
from fadeline.schemes.declaration import BuiltIn
from fadeline.schemes.solvers.knapsack import heaviest_subset
from fadeline.schemes.views import InstantaneousView
from fadeline.traits import Trait


def icsi_optimal(view: InstantaneousView) -> Allocation:
    """The largest set that fits, by rising need. With unequal weights, the heaviest set."""
    admitted, bound = most_that_fit(view.required_bandwidth_hz, view.weights, view.bandwidth_hz)
    return Allocation.admit(admitted, view, bound)


def most_that_fit(need_hz: Floats, weights: Floats, total_hz: float) -> tuple[Ints, float]:
    """Their positions, and a bound on the total weight of any set that fits."""
    if np.ptp(weights) == 0:
        admitted = _cheapest(need_hz, total_hz)
        return admitted, float(weights[admitted].sum())
    admitted, bound = heaviest_subset(need_hz, weights, total_hz)
    others_hz = need_hz.copy()
    others_hz[admitted] = np.inf
    spare = _cheapest(others_hz, total_hz - need_hz[admitted].sum())  # those of no weight, if they fit
    return np.concatenate([admitted, spare]), bound


def _cheapest(need_hz: Floats, budget_hz: float) -> Ints:
    order = np.argsort(need_hz, kind="stable")
    return order[np.cumsum(need_hz[order]) <= budget_hz]


SCHEMES = (BuiltIn("icsi-optimal", icsi_optimal, (Trait.FIXED_SPLIT, Trait.READS_WEIGHTS, Trait.MOST_ACTIVE)),)
