"""What a bandwidth and a deadline achieve, for a table or for a scenario."""

from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from fadeline.arrays import Floats
from fadeline.network.fleet import Fleet, ModelFleet, TableFleet
from fadeline.network.radio_run import RadioRun
from fadeline.network.synchronous import Synchronous
from fadeline.planning.allocating import Question
from fadeline.scenario.variations import with_values
from fadeline.schemes.registry import Scheme


@dataclass(frozen=True)
class Reading:
    active: float
    """The mean count."""
    probability: float | None = None
    """That the count reaches the number asked about."""
    standard_error: float | None = None
    """Of `active`, where it is simulated."""


class Subject(Protocol):
    @property
    def scheme(self) -> Scheme: ...

    @property
    def fleet(self) -> Fleet: ...

    @property
    def cohort(self) -> int: ...

    @property
    def rounds(self) -> int:
        """How many allocations one reading takes."""

    @property
    def slowest_s(self) -> float:
        """The longest that a client may compute."""

    def read(self, bandwidth_hz: float, deadline_s: float, at_least: int | None) -> Reading: ...

    def with_scheme(self, name: str) -> Self:
        """The same clients, unweighted, with perfect CSI and no energy budgets, under another scheme."""


@dataclass(frozen=True)
class TableSubject:
    """Exact: clients are independent, so the count has a Poisson binomial distribution."""

    question: Question
    rounds = 1

    @property
    def scheme(self) -> Scheme:
        return self.question.scheme

    @property
    def fleet(self) -> TableFleet:
        return self.question.fleet

    @property
    def cohort(self) -> int:
        return len(self.fleet.table)

    @property
    def slowest_s(self) -> float:
        if self.question.is_certain:
            return float(self.fleet.table.columns["compute_s"].max())
        return self.fleet.compute_range_s()[1]

    def read(self, bandwidth_hz: float, deadline_s: float, at_least: int | None) -> Reading:
        _, probabilities = self.question.ask(bandwidth_hz, deadline_s)
        return Reading(
            float(probabilities.sum()), None if at_least is None else probability_of_at_least(at_least, probabilities)
        )

    def with_scheme(self, name: str) -> Self:
        scheme = Scheme.find(name)
        return type(self)(Question(self.fleet.unweighted(), scheme, scheme.load()))


@dataclass(frozen=True)
class ScenarioSubject(RadioRun):
    """Simulated on the scenario's own rounds and seed, so a run at the answer shows the very same count.

    Each reading is a run of its own, so a scheme with memory begins each afresh.
    """

    @property
    def cohort(self) -> int:
        return self.scenario.network.per_round

    @property
    def rounds(self) -> int:
        return self.scenario.rounds

    @property
    def slowest_s(self) -> float:
        return self.fleet.compute_range_s()[1]

    def read(self, bandwidth_hz: float, deadline_s: float, at_least: int | None) -> Reading:
        scenario = with_values(self.scenario, {"network.bandwidth": bandwidth_hz, "network.deadline": deadline_s})
        radio = Synchronous(replace(self, scenario=scenario))
        counts = np.array([radio.play_next().verdict.active.sum() for _ in range(self.rounds)])
        error = float(counts.std(ddof=1) / np.sqrt(self.rounds)) if self.rounds > 1 else None
        return Reading(float(counts.mean()), None if at_least is None else float((counts >= at_least).mean()), error)

    def with_scheme(self, name: str) -> Self:
        fleet = self.fleet.unweighted() if isinstance(self.fleet, TableFleet) else self.fleet
        radio = self.scenario.radio.model_copy(update={"estimate_age_s": 0.0, "estimate_noise_db": None})
        assert isinstance(fleet, TableFleet | ModelFleet)
        fleet = replace(fleet, channel=replace(fleet.channel, radio=radio))
        plain = {"network.weighting": "none", "network.round_length": "deadline"}
        scenario = with_values(self.scenario, plain | dict.fromkeys(("energy.per_round", "energy.total")))
        levers = {key: source for key, source in self.levers.items() if key == "network.selection"}
        return type(self)(scenario, Scheme.find(name), fleet, levers)


def probability_of_at_least(count: int, probabilities: Floats) -> float:
    """The upper tail of a sum of independent Bernoulli trials."""
    count -= int((probabilities >= 1).sum())
    doubtful = probabilities[(probabilities > 0) & (probabilities < 1)]
    if count <= 0 or count > len(doubtful):
        return float(count <= 0)
    distributions = np.column_stack([1 - doubtful, doubtful])
    while len(distributions) > 1:  # pairs of distributions are convolved by FFT, so a million clients take seconds
        if len(distributions) % 2:
            distributions = np.vstack([distributions, np.eye(1, distributions.shape[1])])
        length = 2 * distributions.shape[1] - 1
        spectra = np.fft.rfft(distributions, 2 * length - 2)
        distributions = np.fft.irfft(spectra[::2] * spectra[1::2])[:, :length]
    return float(np.clip(distributions[0, count:].sum(), 0, 1))
