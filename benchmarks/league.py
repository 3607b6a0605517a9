"""Tune every method of the league's two divisions alike, race them on five seeds, and write the outcome to docs/league.

    python benchmarks/league.py [league] [league-cell]

It resumes. To keep the presets in step, copy the values that it prints into them.
"""

import shutil
import sys
from pathlib import Path

import pandas as pd

import fadeline

DOCS, TRIALS = Path(__file__).parent.parent / "docs" / "league", 8

for name in sys.argv[1:] or ["league", "league-cell"]:
    tuning = fadeline.tune(name, trials=TRIALS, overrides={"rounds": 150}, out=f"runs/{name}-tuning")
    print(pd.DataFrame(tuning.best).T.to_string(), flush=True)
    tuning.trials.drop(columns="folder").to_csv(DOCS / f"{name}-trials.csv", index=False, float_format="%.5g")
    folder = fadeline.run(tuning.study, overrides={"rounds": 300}, out=f"runs/{name}").folder
    print((table := pd.read_csv(folder / "targets.csv").set_index("method")).to_string(), flush=True)
    table.to_csv(DOCS / f"{name}.csv", float_format="%.5g")
    shutil.copy(folder / "figures" / "accuracy_vs_time.png", DOCS / f"{name}.png")
