"""The trials of a tuning. Each is an ordinary run on a validation split, played in stretches of rising length."""

import contextlib
import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fadeline.errors import Interruption
from fadeline.report.smoothing import Smoothing
from fadeline.scenario.identity import folder_name
from fadeline.scenario.length import Length
from fadeline.scenario.run_spec import RunSpec
from fadeline.scenario.schema import Scenario
from fadeline.scenario.variations import under_method, with_values
from fadeline.schemes.registry import Scheme
from fadeline.simulation.inputs import Inputs
from fadeline.simulation.run import backend_for
from fadeline.simulation.spec import check_point, spec_of
from fadeline.store.files import write_file
from fadeline.store.runs import RunFolder
from fadeline.study import local
from fadeline.study.cluster import connect, play_on_cluster
from fadeline.study.saving import save

VALIDATION, _FIRST_SEED = 0.1, 1_000_000


class Reading(NamedTuple):
    """How a trial stands, as a mean over its seeds. `to_target` is in seconds, or in rounds where there is no clock."""

    ending: float = math.nan
    to_target: float = math.inf
    higher_is_better: bool = True
    rounds: float = 0
    error: str = ""


class Trials:
    """Runs are kept under `runs`, by their identity. So a repeated command finds them, and a changed study does not."""

    def __init__(self, study: Scenario, folder: Path, seeds: int) -> None:
        self._study, self._folder, self._inputs = study, folder, Inputs()
        first = _FIRST_SEED if study.seed + study.seeds <= _FIRST_SEED else study.seed + study.seeds
        self.seeds, self._file = range(first, first + seeds), folder / "readings.json"
        self._known: dict[str, Any] = json.loads(self._file.read_bytes()) if self._file.exists() else {}

    def runs_of(self, scheme: Scheme, settings: Mapping[str, Any]) -> list[RunSpec]:
        """Clients hold fewer samples than they will in the study, so each sample is charged that much more."""
        point = under_method(with_values(self._study, {}), settings)
        if point.learning.validation is None:
            given, kept = point.compute.cycles_per_sample, 1 - VALIDATION
            work = (
                {"flops_per_cycle": point.compute.flops_per_cycle * kept}
                if isinstance(given, str)
                else {"cycles_per_sample": given / kept}
            )
            point = with_values(
                point, {"learning.validation": VALIDATION} | {f"compute.{k}": v for k, v in work.items()}
            )
        point = self._inputs.with_clients(point).model_copy(update={"seed": self.seeds[0], "seeds": len(self.seeds)})
        check_point(point, [scheme], True, self._inputs)
        return [spec_of(point.model_copy(update={"seed": seed}), scheme, True, self._inputs) for seed in self.seeds]

    def folder_of(self, run: RunSpec) -> RunFolder:
        return RunFolder(self._folder / "runs" / folder_name(run.scheme.name, run.scenario.seed, run.identity))

    @contextlib.contextmanager
    def playing(self, first: RunSpec, cluster: str | None) -> Iterator[None]:
        """The workers last for the whole tuning."""
        with contextlib.ExitStack() as stack:
            self._client = stack.enter_context(connect(cluster)) if cluster else None
            self._backend = None if cluster else stack.enter_context(backend_for(first))
            yield

    def read(self, trials: Sequence[Sequence[RunSpec]]) -> list[Reading]:
        """Play these side by side, as far as they are not stored.

        Each reading is kept, since a longer run does not score the round at which a shorter one ends in the same way.
        """
        unread = {self._key(run): run for runs in trials for run in runs if self._key(run) not in self._known}
        for key, run in unread.items():
            place = self.folder_of(run)
            is_played = place.is_finished(run.length) or (run.length.is_exceeded(*place.progress()) and place.record())
            self._known |= {key: self._reading(run)} if is_played else {}
        if waiting := {self.folder_of(run).path: run for key, run in unread.items() if key not in self._known}:
            todo = [(run, RunFolder(path)) for path, run in waiting.items()]
            player = play_on_cluster(self._client, todo) if self._client else local.play_on(self._backend, todo)
            with contextlib.closing(player):
                for each in player:
                    save(each)
                    if isinstance(each.error, Interruption):
                        raise each.error
                    if each.ended:
                        self._keep(
                            each.spec, Reading(error=str(each.error)) if each.error else self._reading(each.spec)
                        )
            return self.read(trials)
        return [_mean([Reading(*self._known[self._key(run)]) for run in runs]) for runs in trials]

    def _key(self, run: RunSpec) -> str:
        asked = self.folder_of(run).path.name, run.length, self._study.report.target, self._study.report.smooth
        return hashlib.sha256(repr(asked).encode()).hexdigest()[:20]

    def _keep(self, run: RunSpec, reading: Reading) -> None:
        self._known[self._key(run)] = reading
        write_file(self._file, json.dumps(self._known))

    def _reading(self, run: RunSpec) -> Reading:
        """The target counts from the evaluation after which the smoothed curve stays there, as it does in a report."""
        place, report = self.folder_of(run), self._study.report
        metric = (place.record() or {}).get("metric", {"name": "accuracy", "higher_is_better": True})
        rounds = pd.read_csv(place.path / "rounds.csv").head(run.length.rounds)
        rounds = rounds[~rounds["elapsed_s"].map(run.length.is_past).astype(bool)]
        if metric["name"] not in rounds or rounds[metric["name"]].isna().all():
            return Reading(error="It was never scored.")
        levels = Smoothing(report.smooth, run.scenario.network.deadline_s).levels(rounds, metric["name"])
        sign, target = 1 if metric["higher_is_better"] else -1, math.nan if report.target is None else report.target
        stays = levels.index[np.logical_and.accumulate((sign * levels >= sign * target).to_numpy()[::-1])[::-1]]
        times = rounds["elapsed_s"].fillna(rounds["round"])
        return Reading(
            float(levels.iloc[-1]), float(times[stays[0]]) if len(stays) else math.inf, sign > 0, len(rounds)
        )


def shortened(runs: Sequence[RunSpec], share: float, most_s: float = math.inf) -> list[RunSpec]:
    """For a share of their length, and at most for that simulated time. No run is cut below two deadlines."""
    length, least_s = runs[0].length, 2 * runs[0].scenario.network.deadline_s
    budget_s = min(
        length.time_budget_s or math.inf, max(min(share * (length.time_budget_s or math.inf), most_s), least_s)
    )
    cut = Length(math.ceil(share * length.rounds), budget_s if budget_s < math.inf else None)
    return [replace(run, scenario=run.scenario.model_copy(update=cut._asdict())) for run in runs]


def _mean(readings: list[Reading]) -> Reading:
    if failed := [each for each in readings if each.error]:
        return failed[0]
    ending, to_target, _, rounds = np.mean([each[:4] for each in readings], axis=0).tolist()
    return Reading(ending, to_target, readings[0].higher_is_better, rounds)
