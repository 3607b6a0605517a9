"""The most clients that can get through, with the least energy. `solvers.energy_split` has the method."""

from dataclasses import replace

from fadeline.schemes.allocation import Allocation
from fadeline.schemes.declaration import BuiltIn
from fadeline.schemes.icsi_optimal import most_that_fit
from fadeline.schemes.views import InstantaneousView
from fadeline.traits import Trait


def least_energy(view: InstantaneousView) -> Allocation:
    """Admit as `icsi-optimal` does, and lower each client's power and CPU speed as far as the deadline allows."""
    admitted, bound = most_that_fit(view.least_bandwidth_hz, view.weights, view.bandwidth_hz)
    return replace(Allocation.least_energy(admitted, view), upper_bound=bound)


SCHEMES = (
    BuiltIn(
        "least-energy",
        least_energy,
        (Trait.FIXED_SPLIT, Trait.READS_WEIGHTS, Trait.MOST_ACTIVE, Trait.NEEDS_SHANNON, Trait.SETS_SPEED),
    ),
)
