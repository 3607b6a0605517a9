"""Tune every method of the league's two divisions alike, race them on five seeds, and write the outcome to docs/league.

    python benchmarks/league.py [league] [league-cell]

It resumes. To keep the presets in step, copy the values that it prints into them.
"""

import shutil
import sys
from pathlib import Path

import pandas as pd

import fadeline
from fadeline.report.smoothing import Smoothing

DOCS, TRIALS = Path(__file__).parent.parent / "docs" / "league", 16
# The first trial of each method, which is a guess.
FIRST = {"learning.local_epochs": 1, "server.momentum": 0.8, "server.learning_rate": 16}
FIRST_DEADLINES_S = {
    "league": {"icsi": 2, "fedcs": 2, "buffered": 2, "top-k": 1, "fast": 2, "fast-air": 2},
    "league-cell": {"icsi": 3, "fedcs": 3, "fast-air": 2, "fast-cell": 1.5},
}

for name in sys.argv[1:] or FIRST_DEADLINES_S:
    league = fadeline.load_scenario(name)
    entries = {
        label: own | FIRST | {"network.deadline": FIRST_DEADLINES_S[name][label], "rounds": 150}
        for label, own in league.methods.items()
    }
    tuning = fadeline.tune(name, trials=TRIALS, methods=entries, out=f"runs/{name}-tuning")
    print(pd.DataFrame(tuning.best).T.to_string(), flush=True)
    tuning.trials.drop(columns="folder").to_csv(DOCS / f"{name}-trials.csv", index=False, float_format="%.5g")
    tuned = {label: own | tuning.best[label] for label, own in league.methods.items()}
    results = fadeline.run(name, methods=tuned, out=f"runs/{name}")
    table, run = pd.read_csv(results.folder / "targets.csv").set_index("method"), ["method", "seed"]
    smoothing = Smoothing.of(results, league.report.smooth)
    smoothed = pd.concat(smoothing.levels(each, "accuracy") for _, each in results.rounds.groupby(run)).sort_index()
    first_s = results.rounds[smoothed >= league.report.target].groupby(run)["elapsed_s"].first()
    table["first_s"] = first_s.groupby("method").sum(min_count=league.seeds) / league.seeds
    print(table.to_string(), flush=True)
    table.to_csv(DOCS / f"{name}.csv", float_format="%.5g")
    shutil.copy(results.folder / "figures" / "accuracy_vs_time.png", DOCS / f"{name}.png")
