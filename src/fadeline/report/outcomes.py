"""What each run of a study came to: where it ended, what it spent, whom it served, and when it reached a target.

Runs are read one at a time, since a whole sweep's clients may not fit in memory.
"""

import functools
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fadeline.report import energy
from fadeline.report.fairness import fairness_of
from fadeline.report.lineup import Lineup
from fadeline.report.statistics import means_of
from fadeline.scenario.parts import MEASURES
from fadeline.store.runs import RunFolder

TARGETS = ("target_round", "target_s", "target_j")
RATIOS = {"time_ratio": "target_s", "energy_ratio": "target_j"}


class Outcomes:
    """`runs` and `every` are the lineup's, with more columns.

    `target` is None where it is the baseline's ending on each seed.
    """

    def __init__(self, lineup: Lineup) -> None:
        self._lineup, self._metric, self._read = lineup, lineup.results.metric, functools.cache(self._read_run)
        runs = lineup.lined(lineup.runs)
        runs = runs.join(pd.DataFrame([self._read(folder)[0] for folder in runs["folder"]]))
        self.is_scored = bool(runs["ending"].notna().any())
        self.target = lineup.options.target
        if self.target is None and lineup.baseline is None and self.is_scored:
            self.target = self._usual_target(lineup.at(runs))
        runs["target"] = self._of_baseline(runs, "ending") if self.target is None else self.target
        sets_target = (runs["method"] == lineup.baseline) & (self.target is None)
        reached = [self._reaching(*each) for each in zip(runs["folder"], runs["target"], sets_target, strict=True)]
        runs = runs.join(pd.DataFrame(reached, columns=TARGETS))
        for name, column in RATIOS.items():
            runs[name] = runs[column] / self._of_baseline(runs, column).replace(0, math.nan)
        every, run = lineup.lined(lineup.every), ["method", "seed", *lineup.results.varied]
        self.runs, self.every = runs, every.merge(runs[[*run, *runs.columns.difference(every.columns)]], "left", on=run)

    @property
    def target_in_words(self) -> str:
        name = self._metric.name
        if self.target is None:
            return f"the baseline's final {name}"
        return f"{self.target:.1%} accuracy" if name == "accuracy" else f"{name} = {self.target:g}"

    def _read_run(self, folder: str) -> tuple[dict[str, Any], pd.DataFrame]:
        """A run's totals, and its smoothed curve with what it had taken by each evaluation."""
        network = (RunFolder(Path(folder)).record() or {})["scenario"]["network"]
        rounds = pd.read_csv(Path(folder, "rounds.csv"))
        types = {"round": int, "client": str, "active": int, "compute_j": float, "upload_j": float}
        options = {"usecols": list(types), "dtype": types, "keep_default_na": False, "na_values": [""]}
        clients = pd.read_csv(Path(folder, "clients.csv"), **options)
        spent, rounds = energy.charged(clients), rounds.reindex(columns=list({*rounds, self._metric.name}))
        spent_j = spent.groupby("round")["energy_j"].sum().reindex(rounds["round"], fill_value=0).cumsum().to_numpy()
        spent_j = spent_j + energy.in_flight(rounds).sum(axis=1)
        smoothing, name = self._lineup.smoothing, self._metric.name
        curve = rounds[["round", "elapsed_s"]].assign(energy_j=spent_j if len(spent) else math.nan)
        curve = curve.assign(value=smoothing.levels(rounds, name)).dropna(subset="value")
        is_fixed = network["round_length"] in ("deadline", "last-upload")
        totals = {"fixed_deadline_s": network["deadline"] if is_fixed else math.nan}
        ends = curve["value"].iloc[[0, -1]] if len(curve) else [math.nan] * 2
        totals |= dict(zip(("beginning", "ending"), ends, strict=True))
        totals["ending_before"] = smoothing.ending(rounds.drop(index=curve.index[-1:]), name)
        totals |= {name: rounds[name].mean() for name in MEASURES if name in rounds and name != "epsilon"}
        return totals | energy.totals_of(spent, rounds) | fairness_of(clients, network["clients"]), curve

    def _usual_target(self, runs: pd.DataFrame) -> float:
        """Nine tenths of the best ending. For another metric than accuracy, of the way there from the beginning."""
        best = runs.groupby("line")["ending"].mean().agg("max" if self._metric.higher_is_better else "min")
        if self._metric.name == "accuracy":
            return float(math.floor(90 * best) / 100)
        first = runs["beginning"].mean()
        return float(f"{first + 0.9 * (best - first):.3g}")

    def _of_baseline(self, runs: pd.DataFrame, column: str) -> pd.Series:
        """For each run, the baseline's value on the same seed, at the same swept values."""
        keys = ["seed", *self._lineup.results.varied]
        baseline = runs.loc[runs["method"] == self._lineup.baseline, [*keys, column]]
        return runs[keys].merge(baseline, how="left", on=keys)[column].astype(float)

    def _reaching(self, folder: str, target: float, sets_target: bool) -> list[float]:
        """The round, the time and the energy from which the curve stays at least as good as the target.

        The run must end there without its last evaluation too, unless its own ending is the target.
        """
        (totals, curve), sign = self._read(folder), 1 if self._metric.higher_is_better else -1
        stays = np.logical_and.accumulate((sign * curve["value"] >= sign * target).to_numpy(bool)[::-1])[::-1]
        is_sure = sets_target or sign * totals["ending_before"] >= sign * target
        return curve[stays].iloc[0, :3].tolist() if stays.any() and is_sure else [math.nan] * 3


def target_table(every: pd.DataFrame, by: list[str], interval: str) -> pd.DataFrame:
    """A mean is given only if every seed reached the target, since the others took longer by an unknown amount.

    A run that failed has not reached it. A seed on which the baseline failed has no target for the other methods.
    """
    runs = every[every["target"].notna() | every["failed"]]
    groups, values = runs.groupby(by, sort=False), [*TARGETS, *RATIOS]
    complete = runs[values].where(groups[values].transform("count").eq(groups["seed"].transform("size"), axis=0))
    table = groups.agg(
        reached=("target_round", "count"), seeds=("seed", "size"), failed=("failed", "sum")
    ).reset_index()
    table = table.merge(means_of(runs.assign(**complete), by, [*values, "ending", "target"], interval), on=by)
    return table.assign(failed=table.pop("failed"))
