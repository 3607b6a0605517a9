"""Which levers pay, in accuracy for the simulated time spent. docs/results.md has the results.

    python benchmarks/levers.py search|batch-norm|edge [--out DIR] [--budget SECONDS]

Each study resumes, prints its table and writes it to DIR as CSV.
"""

import argparse
import re
from pathlib import Path

import numpy as np
import pandas as pd

import fadeline
from fadeline.report.statistics import half_width

WINDOW_S = 250
"""The one smoothing rule: the accuracy at a time is the mean of the evaluations in the 250 s up to it."""
SMALL = {"learning.model": f"{Path(__file__).parent}/small_network.py:build", "network.payload": 47_210_816}
TIMED = {"rounds": 100_000, "learning.evaluate_every": 10}
# A tenth of the samples is held out. Dearer cycles keep the compute time the paper's.
SEARCH = {"seeds": 3, "learning.validation": 0.1, "compute.cycles_per_sample": 1e5 / 27}

EARLY = {"network.round_length": "last-upload"}
AGE = {"network.weighting": "age"}
CORRECTED = {"server.aggregation": "horvitz-thompson"}


def bits(count):
    return {"upload.encoding": "quantized", "upload.bits": count}


def quorum(count):
    return {"network.round_length": "shortest", "network.quorum": count}


def selection(name):
    return {"network.selection": name}


ABLATION = {
    "icsi": ("icsi", {}),
    **{f"icsi, deadline {s} s": ("icsi", {"network.deadline": s}) for s in (2, 3, 4)},
    "fedcs": ("fedcs", {}),
    "timeshare": ("timeshare", {}),
    "icsi, float16": ("icsi", {"upload.encoding": "float16"}),
    "icsi, 4 bits": ("icsi", bits(4)),
    "icsi, round-robin": ("icsi", selection("round-robin")),
    "icsi, proportional-fair": ("icsi", selection("proportional-fair")),
    "icsi, power-of-choice": ("icsi", selection("power-of-choice")),
    "icsi-optimal, age weights": ("icsi-optimal", AGE),
    "icsi, horvitz-thompson": ("icsi", CORRECTED),
    "icsi, FedProx 1": ("icsi", {"learning.proximal": 1}),
    "icsi, momentum 0.5, step 0.5": ("icsi", {"server.momentum": 0.5, "server.learning_rate": 0.5}),
    "icsi, last-upload": ("icsi", EARLY),
    "icsi, quorum 5": ("icsi", quorum(5)),
    "timeshare, quorum 7, 8 bits": ("timeshare", quorum(7) | bits(8)),
    "timeshare, quorum 7, 4 bits": ("timeshare", quorum(7) | bits(4)),
    "timeshare, quorum 7, 2 bits": ("timeshare", quorum(7) | bits(2)),
}

EDGE = {
    "icsi-optimal": {},
    "age weights": AGE,
    "horvitz-thompson": CORRECTED,
    "age weights, horvitz-thompson": AGE | CORRECTED,
    "power-of-choice": selection("power-of-choice"),
    "4 bits": bits(4),
}


def train(folder, label, preset, scheme, overrides):
    print(label, flush=True)
    out = folder / re.sub(r"\W+", "-", label)
    return fadeline.run(preset, schemes=scheme, overrides=overrides, out=out, report=False, progress=False)


def smoothed(rounds, column="accuracy"):
    """One run's curve in percent, at every second from the first full window to its end."""
    scored = rounds.dropna(subset=column)
    times_s = np.arange(WINDOW_S, np.ceil(rounds["elapsed_s"].max()) + 1)
    age_s = times_s[:, None] - scored["elapsed_s"].to_numpy()
    inside = (age_s >= 0) & (age_s < WINDOW_S)
    return pd.Series(100 * inside @ scored[column].to_numpy() / inside.sum(axis=1), times_s)


def by_seed(rounds, measure):
    return pd.Series({seed: measure(run) for seed, run in rounds.groupby("seed")})


def ending(rounds, column="accuracy"):
    return by_seed(rounds, lambda run: smoothed(run, column).iloc[-1])


def interval(values, digits=1, sign=""):
    mean = f"{values.mean():{sign}.{digits}f}"
    return mean if len(values) == 1 else f"{mean} ± {half_width(values.std(), len(values)):.{digits}f}"


def radio(rounds):
    length_s = rounds.groupby("seed")["elapsed_s"].max().sum() / len(rounds)
    return {"round, s": f"{length_s:.2f}", "active": f"{rounds['active'].mean():.1f}"}


def search(folder, budget_s=500):
    """Seeds 0 to 2, the small network, and the validation split."""
    rows, ends = {}, {}
    for label, (scheme, changes) in ABLATION.items():
        overrides = SMALL | TIMED | SEARCH | changes | {"time_budget": budget_s}
        rounds = train(folder, label, "paper-fashion", scheme, overrides).rounds
        ends[label] = ending(rounds)
        gain = interval(ends[label] - ends["icsi"], sign="+")
        rows[label] = radio(rounds) | {"accuracy": f"{ends[label].mean():.1f}", "gain": gain}
    return rows


def batch_norm(folder, budget_s=2500):
    """Seeds 10 to 12, the small network, and the test set, for as long as the paper's 500 rounds."""
    common = SMALL | TIMED | {"seed": 10, "seeds": 3, "time_budget": budget_s}
    curves = {"icsi": train(folder, "icsi", "paper-fashion", "icsi", common).rounds}
    curves["fast"] = train(folder, "fast", "fast", None, common).rounds
    gains = {label: ending(rounds) - ending(curves["icsi"]) for label, rounds in curves.items()}
    return {
        label: radio(rounds) | {"accuracy": interval(ending(rounds)), "gain": interval(gains[label], sign="+")}
        for label, rounds in curves.items()
    }


def edge(folder, budget_s=1200):
    """urban-cell on half its bandwidth. The weakest two fifths hold the last four classes, among them the hardest."""
    common = SMALL | {"seeds": 3, "time_budget": budget_s, "network.bandwidth": "10 MHz"}
    common |= {"learning.partition": "cell-edge", "learning.edge_classes": 4}
    rows, ends, worst = {}, {}, {}
    for label, changes in EDGE.items():
        results = train(folder, label, "urban-cell", "icsi-optimal", common | changes)
        clients, ends[label] = results.clients, ending(results.rounds)
        worst[label] = ending(results.rounds, "worst_class_accuracy")
        each = clients.groupby(["seed", "client"]).agg(snr=("mean_snr_db", "first"), updates=("active", "sum"))
        at_edge = each.groupby("seed")["snr"].rank(pct=True) <= 0.4
        rows[label] = {
            "active": f"{results.rounds['active'].mean():.1f}",
            "edge's updates, %": f"{100 * each['updates'][at_edge].sum() / each['updates'].sum():.0f}",
            "accuracy": f"{ends[label].mean():.1f}",
            "gain": interval(ends[label] - ends["icsi-optimal"], sign="+"),
            "worst class": interval(worst[label]),
        }
    return rows


if __name__ == "__main__":
    studies = {"search": search, "batch-norm": batch_norm, "edge": edge}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--out", type=Path, default=Path("runs/levers"))
    parser.add_argument("--budget", type=float, help="Simulated seconds, in place of the study's own.")
    arguments = parser.parse_args()
    rows = studies[arguments.study](arguments.out / arguments.study, *filter(None, [arguments.budget]))
    table = pd.DataFrame.from_dict(rows, "index").fillna("")
    table.to_csv(arguments.out / f"{arguments.study}.csv", index_label="variant")
    print(table.to_string())
