"""What a selection or a weighting is told."""

import math
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from fadeline.arrays import Bools, Floats, Ints, for_each_client


@dataclass(frozen=True, kw_only=True, eq=False)
class Candidates:
    """Clients to choose from or to weigh. Arrays have one entry for each."""

    round: int
    count: int
    """How many may be selected."""
    clients: Ints
    mean_snr: Floats
    snr: Floats
    """This round's, as estimated. A weighting gets NaN, since a statistical scheme sees its weights."""
    age: Ints
    """Rounds since the client last got through, or since the start. It is 1 for those of the round before."""
    loss: Floats
    """The mean training loss that came with its last update. NaN if none has arrived."""
    rng: np.random.Generator
    samples: Floats = for_each_client(math.nan)
    duration_s: Floats = for_each_client(math.nan)
    """From the start of the round to the arrival of its last update. NaN if none has arrived."""
    missed: Ints = for_each_client(0)
    """How often it has been selected in vain since its last update arrived, or since the start."""
    last_selected: Ints = for_each_client(0)
    """The last round for which it was selected, whether it got through or not. It is 0 for an untried client."""
    rms_loss: Floats = for_each_client(math.nan)
    """As `loss`, but the root mean square over its samples, in its first epoch. Only a selection is told this."""
    update_norm: Floats = for_each_client(math.nan)
    """That of its last update, under a `network.feedback`."""
    expected_s: Floats = for_each_client(math.nan)
    """How long a round takes it at its mean CPU speed and its mean SNR, on an equal share of the bandwidth."""
    in_range_s: Floats = for_each_client(math.inf)
    """For how long it stays in coverage. It is infinite if that is until `network.deadline`."""
    deadline_s: float = math.inf

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if self.__dataclass_fields__[name].metadata and not np.ndim(value):
                vars(self)[name] = np.full(len(self), value)

    def __len__(self) -> int:
        return len(self.clients)


class Roster(Protocol):
    """The fleet in one round, as a selection may ask about it."""

    round: int
    fleet_size: int
    count: int
    """How many may be selected."""

    def sample(self, size: int) -> Ints:
        """A uniformly random subset of the clients who are available, in rising order."""

    def is_available(self, clients: Ints) -> Bools: ...

    def rng(self) -> np.random.Generator: ...

    def candidates(self, clients: Ints) -> Candidates: ...
