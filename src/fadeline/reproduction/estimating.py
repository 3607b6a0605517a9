"""How long some studies will take on this machine, from a few rounds that are timed before they start."""

import contextlib
import time
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fadeline.errors import FadelineError
from fadeline.scenario.run_spec import RunSpec
from fadeline.scenario.schema import Scenario
from fadeline.schemes.registry import Scheme
from fadeline.simulation.inputs import Inputs
from fadeline.simulation.run import backend_for, trainer_for
from fadeline.store.runs import RunFolder
from fadeline.study.specs import expand
from fadeline.training.jobs import Assignment

_RADIO_ROUNDS = 8
_TIMED_S = 1.0


def expected_seconds(studies: Sequence[tuple[Scenario, bool]], folders: Sequence[Path], is_remote: bool) -> float:
    """For scenarios, each trained or not, less what any of the folders holds of their runs."""
    specs: dict[str, RunSpec] = {}
    total, costs = 0.0, {}
    with warnings.catch_warnings(action="ignore"):  # the studies themselves will warn
        for scenario, trained in studies:
            specs |= expand(scenario, Scheme.find_all(scenario.schemes), trained, Inputs())[1]
        for name, spec in specs.items():
            done = max(spec.length.share(*RunFolder(folder / name).progress()) for folder in folders)
            if done >= 1:
                continue
            with contextlib.suppress(FadelineError):  # the run will report it
                active, round_s = _radio_cost(spec)
                if spec.trained:
                    if spec.architecture not in costs:
                        costs[spec.architecture] = _training_costs(spec, is_remote)
                    client_s, evaluation_s = costs[spec.architecture]
                    round_s += active * client_s + evaluation_s / spec.scenario.learning.evaluate_every
                most = (spec.scenario.time_budget_s or np.inf) / spec.scenario.network.deadline_s
                total += (1 - done) * min(spec.scenario.rounds, most) * round_s
    return total


def in_words(seconds: float) -> str:
    if seconds < 90:
        return "a minute or less"
    return f"{seconds / 60:.0f} minutes" if seconds < 7200 else f"{seconds / 3600:.1f} hours"


def _radio_cost(spec: RunSpec) -> tuple[float, float]:
    """The mean number of active clients, and the seconds that a round's radio takes."""
    radio, began, rounds = spec.start_radio(), time.perf_counter(), min(_RADIO_ROUNDS, spec.scenario.rounds)
    active = sum(len(radio.play_next().arrived) for _ in range(rounds))
    return active / rounds, (time.perf_counter() - began) / rounds


def _training_costs(spec: RunSpec, is_remote: bool) -> tuple[float, float]:
    """The seconds that one client adds to a round, and those of one evaluation. The first round starts the workers."""
    if is_remote:  # the cluster may have a device that this machine lacks
        learning = spec.scenario.learning.model_copy(update={"device": "auto"})
        spec = replace(spec, scenario=spec.scenario.model_copy(update={"learning": learning}))
    with backend_for(spec) as backend:
        trainer = trainer_for(spec, backend)
        assert trainer and backend
        model_state, cohort = (
            trainer.first_state(),
            [Assignment(client, 1) for client in range(spec.scenario.network.per_round)],
        )
        timings: list[tuple[float, float]] = []
        while len(timings) < 2 or (len(timings) < spec.scenario.rounds and np.sum(timings[1:]) < _TIMED_S):
            began = time.perf_counter()
            [future.result() for future in trainer.train(model_state, cohort)]
            trained = time.perf_counter()
            [wait() for wait in [trainer.evaluate(model_state, 1) for _ in range(backend.lanes)]]
            timings.append((trained - began, time.perf_counter() - trained))
        training_s, evaluation_s = np.mean(timings[1:], axis=0)
        return training_s / len(cohort), evaluation_s / backend.lanes
