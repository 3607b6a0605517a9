"""The figures of the other uplinks, in docs/uplinks, and their speed.

    python benchmarks/uplinks.py [speed] [ofdma] [aircomp] [buffered] [nr]

`speed` and `buffered` train on Fashion-MNIST, and `aircomp` on MNIST.
"""

import statistics
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil

import fadeline
from fadeline.aggregation.air_sum import sum_in_the_air
from fadeline.report.lines import line_chart
from fadeline.report.statistics import on_common_axis, over_seeds
from fadeline.report.style import line_styles
from fadeline.schemes.registry import Scheme
from fadeline.simulation.inputs import Inputs
from fadeline.simulation.run import backend_for, trainer_for, turns
from fadeline.simulation.spec import spec_of
from fadeline.store.state import RunState
from fadeline.training.jobs import Assignment

RUNS = Path("runs/uplinks")
FIGURES = Path(__file__).parent.parent / "docs" / "uplinks"
MLP = {"learning.model": "mlp", "network.payload": 47_210_816}


def publish(name, table, x, y):
    """`table` has a row for each scheme, seed and x."""
    means = over_seeds(table, ["scheme", x], y)
    chart = line_chart(name, "", means.rename(columns={"scheme": "line"}), x, y, line_styles(means["scheme"]))
    FIGURES.mkdir(exist_ok=True)
    (FIGURES / f"{name}.png").write_bytes(*chart.render("png"))
    means.rename(columns={"mean": y}).to_csv(FIGURES / f"{name}.csv", index=False, float_format="%.6g")
    if len(means) < 40:
        print(means.pivot(index=x, columns="scheme", values="mean"))


def ofdma():
    study = {"schemes": ["matching", "random-blocks"], "seeds": 20, "train": False}
    results = fadeline.run(
        "chen-2021", vary={"ofdma.error_threshold": [0, 0.5, 1.08, 2, 4]}, out=RUNS / "ofdma", **study
    )
    publish("ofdma", results.runs, "ofdma.error_threshold", "mean_active")


def aircomp():
    schemes, powers = ["truncated-inversion", "aircomp-optimal"], {"radio.tx_power": [1e-4, 1e-3, 0.01, 0.1, 1]}
    radio = {"schemes": schemes, "overrides": {"rounds": 3}, "seeds": 3, "train": False, "report": False}
    rounds = fadeline.run("zhu-2020", vary=powers, out=RUNS / "aircomp", **radio).rounds
    errors = rounds.groupby(["scheme", "seed", "radio.tx_power"])["sum_mse"].mean().reset_index()
    publish("aircomp", errors, "radio.tx_power", "sum_mse")
    results = fadeline.run("zhu-2020", overrides={"rounds": 30, "learning.evaluate_every": 10}, out=RUNS / "zhu")
    print(results.runs[["scheme", "final_accuracy"]], results.rounds.groupby("scheme")["sum_error"].mean(), sep="\n")


def buffered():
    """Each gets 1,000 s of simulated time. A step on fewer updates is taken at the same rate, and nothing is tuned."""
    settings = MLP | {"time_budget": 1000, "rounds": 10_000, "learning.evaluate_samples": 2000}
    protocols = {"synchronous": {}, "ending early": {"network.round_length": "last-upload"}}
    protocols |= {f"buffer of {size}": {"network.protocol": "buffered", "network.buffer": size} for size in (3, 10)}
    curves = []
    for name, protocol in protocols.items():
        study = {"schemes": "icsi", "overrides": settings | protocol, "seeds": 3}
        rounds = fadeline.run("paper-fashion", out=RUNS / name.replace(" ", "-"), **study).rounds.assign(scheme=name)
        late = rounds.query("elapsed_s > 800").groupby("seed")["accuracy"].mean().reset_index().assign(scheme=name)
        accuracy = over_seeds(late, ["scheme"], "accuracy").iloc[0]
        staleness = rounds["mean_staleness"].mean() if "mean_staleness" in rounds else 0
        print(
            f"{name}: {len(rounds) / 3:.0f} steps, {rounds['active'].sum() / 3:.0f} updates, staleness {staleness:.2f},"
        )
        print(f"  accuracy over the last 200 s {accuracy['mean']:.1%} +- {accuracy['half_width']:.1%}")
        curves.append(on_common_axis(rounds.assign(line=name), "elapsed_s", "accuracy").assign(scheme=name))
    publish("buffered", pd.concat(curves), "elapsed_s", "accuracy")


def nr():
    cells = {"urban-cell": ("urban-cell", {}), "NR": ("urban-cell", {"nr.spacing": 30e3}), "nr-cell": ("nr-cell", {})}
    tables, study = [], {"schemes": "icsi-optimal", "seeds": 5, "train": False, "report": False}
    for name, (preset, settings) in cells.items():
        widths = {"network.bandwidth": [10e6, 20e6, 40e6, 60e6, 80e6, 100e6]}
        results = fadeline.run(preset, overrides=settings | {"rounds": 100}, vary=widths, out=RUNS / name, **study)
        tables.append(results.runs.assign(scheme=name))
        for active in (5, 6):
            try:
                found = fadeline.plan(preset, "icsi-optimal", active=active, solve="bandwidth", overrides=settings)
                print(f"{name}: {active} clients need {found.bandwidth_hz / 1e6:.3g} MHz")
            except fadeline.InputError as error:
                print(f"{name}: {error}")
    publish("nr", pd.concat(tables), "network.bandwidth", "mean_active")


def spec(preset, scheme, trained, settings):
    return spec_of(fadeline.load_scenario(preset, settings), Scheme.find(scheme), trained, Inputs())


def median_s(call, times=5):
    call()
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds)


def cpu_s():
    return sum(sum(each.cpu_times()[:2]) for each in (psutil.Process(), *psutil.Process().children(recursive=True)))


def speed():
    many = {"network.clients": 1000, "network.per_round": 1000, "ofdma.blocks": 1000, "network.bandwidth": 1e9}
    many |= {"compute.samples_per_client": 6667, "downlink.bandwidth": 1e9}
    radio = spec("chen-2021", "matching", False, many).start_radio()
    print(f"1,000 clients on 1,000 blocks, with the draws and the referee: {median_s(radio.play_next):.2f} s a round")
    for clients in (10, 200):
        radio = spec("zhu-2020", "aircomp-optimal", False, {"network.per_round": clients}).start_radio()
        print(f"aircomp-optimal, {clients} clients on 1,000 sub-channels: {median_s(radio.play_next):.2f} s a round")
    air = spec("paper-fashion", "truncated-inversion", True, {"radio.access": "aircomp"})
    with backend_for(air) as backend:
        trainer, radio = trainer_for(air, backend), air.start_radio()
        model, updates = trainer.first_state(), []

        def train():
            updates[:] = [
                future.result() for future in trainer.train(model, [Assignment(each, 1) for each in range(10)])
            ]

        def aggregate():
            changes = (
                {name: each.model_state[name] - model[name] for name in trainer.layout.trained} for each in updates
            )
            arrivals = (fadeline.Arrival(0, change, 1, 0.0, weight=0.1) for change in changes)
            sum_in_the_air(arrivals, *radio.play_round().air, np.random.default_rng(0))

        training_s, summing_s = median_s(train, 3), median_s(aggregate)
    print(f"fashion-cnn over the air: {summing_s:.3f} s, {summing_s / training_s:.1%} of training's {training_s:.2f} s")
    for concurrency, size in ((10, 1), (10, 5), (40, 5)):
        settings = {"network.protocol": "buffered", "network.buffer": size, "network.per_round": concurrency}
        settings |= {"rounds": 100 // size, "learning.evaluate_every": 1000, "network.bandwidth": 1e7 * concurrency}
        run, state = spec("paper-fashion", "icsi", True, settings), RunState()
        with backend_for(run) as backend:
            readings = [
                (time.perf_counter(), cpu_s(), len(state.server)) for turn in turns(run, state, backend) if turn
            ]
        wall_s, busy_s, _ = np.subtract(readings[-1], readings[len(readings) // 4])
        kept = max(count for *_, count in readings) // len(state.model_state)
        print(f"{concurrency} at work, a buffer of {size}: {busy_s / wall_s:.2f} cores busy, at most {kept} old models")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (speed, ofdma, aircomp, buffered, nr)}
    for name in sys.argv[1:] or parts:
        parts[name]()
