"""The figures of cells, tiers and gossip, in docs/uplinks, and their speed.

    python benchmarks/topologies.py [speed] [cells] [tiers] [gossip]

`speed` trains on Fashion-MNIST, `tiers` on MNIST, and `gossip` on the bundled digits.
"""

import statistics
import sys
import time

import numpy as np
import pandas as pd
from space import round_ms, sweep
from uplinks import RUNS, publish

import fadeline
from fadeline.schemes.registry import Scheme
from fadeline.simulation.inputs import Inputs
from fadeline.simulation.run import backend_for, turns
from fadeline.simulation.spec import spec_of
from fadeline.store.state import RunState

TARGETS = (0.5, 0.65)


def cells():
    sweep("cells", "cells", "network.payload", [2e6, 5e6, 10e6, 20e6, 40e6], seeds=5)


def tiers():
    """The cloud meets after every epoch of 60 steps, as in the paper, so more edge rounds are shorter ones."""
    methods = {}
    for each in (1, 2, 4, 10):
        learning = {"local_epochs": 1 / each, "decay_rounds": each, "evaluate_every": each}
        label = f"{each} edge round{'s' * (each > 1)}"
        methods[label] = {"scheme": "uniform", "topology.edge_rounds": each, "learning": learning}
    overrides = {"methods": methods, "time_budget": 80}
    results = fadeline.run("liu-2020", overrides=overrides, seeds=3, out=RUNS / "tiers", report=False)
    run, x, rows = ["method", "seed"], "Edge rounds for each cloud round", []
    spent = results.clients.eval("joules = (compute_j + upload_j) / 50").groupby([*run, "round"])["joules"].sum()
    rounds = results.rounds.join(spent.groupby(run).cumsum(), on=[*run, "round"])
    for target in TARGETS:
        first = rounds[rounds["accuracy"] >= target].groupby(run, as_index=False).first()
        assert len(first) == len(results.runs), f"Not every run reached {target}."
        rows.append(
            first.assign(scheme=f"To {target:.0%} accuracy", **{x: first["method"].str.split().str[0].astype(int)})
        )
    table = pd.concat(rows).rename(columns={"elapsed_s": "Time (s)", "joules": "Energy of a client (J)"})
    publish("tiers_time", table, x, "Time (s)")
    publish("tiers_energy", table, x, "Energy of a client (J)")


def gossip():
    rounds = fadeline.run("gossip", seeds=3, out=RUNS / "gossip", report=False).rounds
    print(rounds.groupby("method")[["links_used", "disagreement"]].mean())
    rounds = rounds[rounds["method"].isin(["Ring", "Complete graph"])].dropna(subset="accuracy")
    mean = rounds.assign(scheme=rounds["method"] + ", mean model")
    own = rounds.assign(scheme=rounds["method"] + ", own models", accuracy=rounds["own_accuracy"])
    publish("gossip", pd.concat([mean, own]), "round", "accuracy")


def seconds_a_round(cases, rounds=3):
    """The cases take turns, on one pool of workers. The first round of each warms them up."""
    specs = [spec_of(fadeline.load_scenario(*each), Scheme.find("uniform"), True, Inputs()) for each in cases]
    with backend_for(specs[0]) as backend:
        states, spent = [RunState() for _ in specs], []
        runs = [filter(None, turns(spec, state, backend)) for spec, state in zip(specs, states, strict=True)]
        for run in runs * (rounds + 1):
            began = time.perf_counter()
            next(run)
            spent.append(time.perf_counter() - began)
    assert len({row.active for state in states for row in state.rounds}) == 1
    return [statistics.median(each) for each in np.reshape(spent, (-1, len(specs)))[1:].T]


def speed():
    large = {"cell.sites": 19, "network.clients": 1900, "network.per_round": 190, "network.bandwidth": "20 MHz"}
    for scheme in ("uniform", "least-power", "icsi", "icsi-optimal"):
        print(f"19 cells of 10 clients, {scheme}: {round_ms('cells', scheme, large):.1f} ms a round")
    one = {"network.per_round": 21, "network.payload": 1e3, "learning.evaluate_every": 99, "learning.local_epochs": 1}
    seven = one | {"cell.sites": 7}
    cases = one, seven, seven | {"topology.kind": "tiers", "topology.edge_rounds": 2}
    alone, star, edges = seconds_a_round([("urban-cell", each) for each in cases], 4)
    print(
        f"One cell of 21: {alone:.2f} s a round. Seven cells: {star / alone:.2f} times, or {edges / alone:.2f} as tiers"
    )


if __name__ == "__main__":
    for name in sys.argv[1:] or ["speed", "cells", "tiers", "gossip"]:
        globals()[name]()
