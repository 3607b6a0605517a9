"""Whether a faster engine gives the plain engine's answer. One that does not is never used."""

import contextlib
import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fadeline.arrays import ModelState, all_on_host
from fadeline.data.datasets import Samples
from fadeline.training.jobs import Engine, Job, Score, Trial, Update

TOLERANCE = 1e-2
"""Of how far training moves a tensor. Rounding can switch a ReLU or a pooling's choice, which costs a part of this."""
TRIALS = 6
"""Rounding fails a right engine in about one trial of six on ResNet-18. A wrong one fails from any weights."""
_SAMPLES = 12
_ALONE = Job(np.arange(1), [np.arange(1)], learning_rate=0.01, dropout_key=3)
"""Tried if the model takes it. With channels last, PyTorch gets InstanceNorm's gradient wrong for one sample."""


def trial_of(data: Samples) -> Trial:
    """Samples from all over the training set. They are the same for every worker, and so is the verdict."""
    inputs, labels = data.take(np.linspace(0, len(data) - 1, _SAMPLES).astype(np.int64))
    return Trial(inputs, labels, hashlib.sha256(inputs.tobytes() + labels.tobytes()).hexdigest())


def trial_jobs() -> list[Job]:
    """Two clients on a trial's samples. One takes a second step, on a shorter batch."""
    first, second = np.arange(0, _SAMPLES, 2), np.arange(1, _SAMPLES, 2)
    return [
        Job(first, [np.arange(6), np.arange(4)], learning_rate=0.01, dropout_key=1),
        Job(second, [np.arange(6)], learning_rate=0.01, dropout_key=2),
    ]


class Reference:
    """The plain engine's results on a trial. If it fails there, no other engine can be shown to be right."""

    def __init__(self, plain: Engine, start: ModelState, trial: Trial) -> None:
        self._start, self._trial, self._jobs = start, trial, trial_jobs()
        self.updates: list[Update] = []
        with contextlib.suppress(Exception):
            updates = self._train(plain, self._jobs)
            self._score = plain.evaluate(updates[0].model_state, trial.inputs.copy(), trial.labels)
            self.updates = updates
            self.updates, self._jobs = updates + self._train(plain, [_ALONE]), [*self._jobs, _ALONE]

    def is_met_by(self, engine: Engine) -> bool:
        if not self.updates or disagreement(self._start, self._train(engine, self._jobs), self.updates):
            return False
        return scores_agree(
            engine.evaluate(self.updates[0].model_state, self._trial.inputs.copy(), self._trial.labels), self._score
        )

    def is_matched_by(self, other: "Reference", tolerance: float) -> bool:
        return not disagreement(self._start, other.updates[:2], self.updates[:2], tolerance)

    def _train(self, engine: Engine, jobs: Sequence[Job]) -> list[Update]:
        inputs, labels = self._trial.inputs, self._trial.labels
        return [engine.train(self._start, inputs[job.samples], labels[job.samples], job) for job in jobs]


def disagreement(
    start: ModelState, updates: Sequence[Update], expected: Sequence[Update], tolerance: float = TOLERANCE
) -> str | None:
    """The first tensor, parameter or buffer, that the updates move otherwise than expected. None if they agree."""
    for update, reference in zip(updates, expected, strict=True):
        update = replace(update, model_state=all_on_host(update.model_state))
        moved = {name: _distance(value, start[name]) for name, value in reference.model_state.items()}
        trained = [moved[name] for name, value in start.items() if value.dtype.kind in "fc"]
        # A tensor whose true gradient is zero, such as a bias before BatchNorm, moves by rounding alone.
        noise = 1e-5 * max(trained, default=0.0)
        for name, value in reference.model_state.items():
            allowed = tolerance * moved[name] + noise + 2e-7 * _distance(np.nan_to_num(value, posinf=0, neginf=0), 0)
            if name not in update.model_state or not _distance(update.model_state[name], value) <= allowed:
                return name
        if not np.isclose(update.loss, reference.loss, rtol=1e-3, atol=1e-6):
            return "the training loss"
    return None


def scores_agree(score: Score, expected: Score) -> bool:
    return bool(np.isclose(score.loss, expected.loss, rtol=1e-4, atol=1e-6))


def _distance(values: np.ndarray, others: np.ndarray | float) -> float:
    """Equal infinities, which a mask may hold, are no distance apart."""
    if np.ndim(others) and values.shape != np.shape(others):
        return np.nan
    with np.errstate(invalid="ignore"):
        gaps = np.where(values == others, 0, values.astype(np.result_type(values, np.float64)) - others)
    return float(np.linalg.norm(gaps.ravel()))
