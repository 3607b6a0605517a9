"""What a scheme learns of a round once it is over."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from fadeline.arrays import Bools, Floats, Ints


@dataclass(frozen=True, kw_only=True, eq=False)
class Outcome:
    """Arrays have one entry for each selected client, in the order of the round's view."""

    round: int
    elapsed_s: float
    """The simulated time at which the round ended."""
    clients: Ints
    active: Bools
    """Whether the client's update arrived in time."""
    energy_j: Floats
    """What it spent on computing and sending, in time or not."""
    loss: Floats
    """Its mean training loss. It is NaN if no update arrived, and without training."""
    measures: Mapping[str, float] = field(default_factory=dict)
    """What the uplink adds to the round's row of rounds.csv, such as `sum_mse` over the air."""
    accuracy: float = math.nan
    """The new model's test accuracy, which only `Simulation.step` gives, in the rounds that are evaluated."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """All that such an evaluation found, such as the test `loss` and the task's own metrics."""
