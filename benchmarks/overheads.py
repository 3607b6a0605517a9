"""What a round costs besides arithmetic: a small cohort, memory, and the radio alone.

python benchmarks/overheads.py
python benchmarks/overheads.py environment [SRC]

The second times the Gymnasium environment, in turns with that in the src folder of another checkout, if one is named.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil

import fadeline
from fadeline.schemes.registry import Scheme
from fadeline.simulation.inputs import Inputs
from fadeline.simulation.run import backend_for, turns
from fadeline.store.state import RunState
from fadeline.study.specs import expand


def family():
    return [psutil.Process(), *psutil.Process().children(recursive=True)]


def cpu_s():
    return sum(sum(member.cpu_times()[:2]) for member in family())


def admitting(count):
    def scheme(view: fadeline.InstantaneousView):
        return fadeline.Allocation.admit(np.arange(count), view)

    return Scheme.find(scheme)


def each_round(scheme, rounds, measure, **settings):
    """`measure()` after each round of paper-mnist, on a bandwidth that is wide enough for all."""
    scenario = fadeline.load_scenario("paper-mnist", {"rounds": rounds, "network.bandwidth": 1e13, **settings})
    (spec,) = expand(scenario, [scheme], True, Inputs())[1].values()
    with backend_for(spec) as backend:
        readings = [measure() for is_between_rounds in turns(spec, RunState(), backend) if is_between_rounds]
        return [*readings, measure()]


def radio_rounds_per_s(clients, rounds=5000):
    settings = {"rounds": rounds, "network.clients": clients, "compute.samples_per_client": 300}
    with tempfile.TemporaryDirectory() as out:
        began = time.perf_counter()
        options = {"train": False, "report": False, "progress": False, "out": out}
        fadeline.run("paper-fashion", schemes="icsi", overrides=settings, **options)
        return rounds / (time.perf_counter() - began)


STEPPING = """
import time, numpy, fadeline.gym
env, total, action = fadeline.gym.AllocationEnv("paper-fashion"), 0, numpy.linspace(0.1, 1, 10)
began = time.perf_counter()
for seed in range(10):
    env.reset(seed=seed)
    total += sum(env.step(action)[1] for _ in range(500))
print(5000 / (time.perf_counter() - began), total)
"""


def environment(others):
    def timed(source):
        variables = os.environ | ({"PYTHONPATH": source} if source else {})
        return list(map(float, subprocess.check_output([sys.executable, "-c", STEPPING], env=variables).split()))

    sources = ["", *others]
    results = np.median([[timed(source) for source in sources] for _ in range(3)], axis=0)
    for source, (rate, total) in zip(sources, results, strict=True):
        print(
            f"{source or 'This one'}: {rate:.0f} steps a second, ratio {results[0, 0] / rate:.2f}, reward {total:.0f}"
        )


if __name__ == "__main__" and sys.argv[1:2] == ["environment"]:
    environment(sys.argv[2:])
elif __name__ == "__main__":
    unscored = {"learning.evaluate_every": 10**6}
    full, few = (np.median(np.diff(each_round(admitting(count), 5, cpu_s, **unscored))) for count in (10, 3))
    print(f"CPU seconds a round: {full:.2f} with 10 active, {few:.2f} with 3, which is {few / full:.0%}")
    memory = each_round(admitting(10), 16, lambda: sum(member.memory_info().rss for member in family()) / 1e9)
    print("Resident GB over all processes, rounds 4, 8, 12 and 16:", *(f"{value:.2f}" for value in memory[3::4]))
    passes = [[radio_rounds_per_s(clients) for clients in (200, 10**6)] for _ in range(3)]
    small, large = map(statistics.median, zip(*passes, strict=True))
    print(f"Radio alone, icsi, files written: {small:.0f} rounds a second with 200 clients, {large:.0f} with 1,000,000")
