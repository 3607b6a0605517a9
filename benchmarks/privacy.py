"""The figures of privacy, attacks, personal models and adapters, in docs/uplinks, and what they cost.

    python benchmarks/privacy.py [speed] [private] [hostile] [personal] [lora]

`speed` trains on Fashion-MNIST, and `lora` needs what examples/lora.py names. The rest train on the bundled digits.
"""

import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from topologies import seconds_a_round
from uplinks import RUNS, publish

import fadeline
from fadeline.aggregation.robust import Krum, RobustOptions

QUIET = {"report": False, "progress": False}


def sweep(preset, key, values, settings):
    overrides = {"learning.evaluate_every": 99} | settings
    runs = fadeline.run(preset, vary={key: values}, overrides=overrides, seeds=3, out=RUNS / preset, **QUIET).runs
    assert runs["error"].isna().all()
    publish(preset, runs.assign(scheme=runs["method"]), key, "final_accuracy")


def private():
    sweep("private", "privacy.epsilon", [1, 2, 4, 8, 16], {})


def hostile():
    sweep("hostile", "attack.share", [0, 0.1, 0.2, 0.3, 0.4], {"rounds": 20})


def personal():
    rounds = fadeline.run("personal", seeds=3, out=RUNS / "personal", **QUIET).rounds.dropna(subset="cell_edge")
    y, own = "Accuracy at the cell's edge (%)", rounds.assign(scheme=rounds["method"] + ", own models")
    shared = rounds[rounds["method"] == "Ditto"].assign(scheme="The server's model")
    lines = own.assign(**{y: 100 * own["personal_cell_edge"]}), shared.assign(**{y: 100 * shared["cell_edge"]})
    publish("personal", pd.concat(lines), "round", y)


def lora():
    """Each method takes the learning rate with the least loss on seed 0, and is then run on two other seeds."""
    study, key = Path(__file__).parent.parent / "examples/lora.toml", "learning.learning_rate"
    tuning = {"vary": {key: [0.1, 0.3, 1]}, "overrides": {"rounds": 4, "learning.evaluate_every": 99}}
    methods = fadeline.load_scenario(study).methods
    untuned = {label: {name: value for name, value in own.items() if name != key} for label, own in methods.items()}
    tried = fadeline.run(study, methods=untuned, out=RUNS / "lora-tuning", **tuning, **QUIET).runs
    print(tried[["method", key, "final_loss", "final_accuracy"]])
    best = tried.sort_values("final_loss").groupby("method")[key].first()
    methods = {label: own | {key: best[label]} for label, own in untuned.items()}
    results = fadeline.run(study, methods=methods, overrides={"seed": 1}, seeds=2, out=RUNS / "lora")
    print(pd.read_csv(results.folder / "targets.csv").T, results.runs[["method", "final_accuracy"]], sep="\n")
    print(results.clients.groupby("method")["payload_bits"].first())
    print(results.rounds.pivot_table(["accuracy", "elapsed_s"], "round", ["method", "seed"]).to_string())
    print(results.clients.eval("joules = compute_j + upload_j").groupby(["method", "seed"])["joules"].sum())


def speed():
    usual = {"network.payload": 1e3, "learning.evaluate_every": 99, "learning.norm": "group"}
    cases = {}, {"privacy.clip": 1, "privacy.noise_multiplier": 0.01}, {"server.aggregation": "median"}
    plain, private, median = seconds_a_round([("paper-fashion", usual | each) for each in cases], 4)
    print(f"A round: {plain:.2f} s. With privacy {private / plain:.2f} times, and a median {median / plain:.2f}")
    rng = np.random.default_rng(0)
    shapes = {name: each.shape for name, each in fadeline.build_model("paper-fashion").named_parameters()}
    tracemalloc.start()
    updates = [{name: rng.random(shape, np.float32) for name, shape in shapes.items()} for _ in range(200)]
    held, _ = tracemalloc.get_traced_memory()
    Krum(RobustOptions())([fadeline.Arrival(0, each, 1, 0.0) for each in updates], fadeline.Context())
    print(f"Krum on 200 updates of {held / 1e9:.2f} GB: {tracemalloc.get_traced_memory()[1] / held:.3f} times that")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["speed", "private", "hostile", "personal", "lora"]:
        globals()[name]()
