"""Clients' training as it is handed to the workers, each from the model that it downloaded."""

import itertools
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import TYPE_CHECKING

from fadeline.aggregation.stages import has_nan
from fadeline.aggregation.states import PERSONAL, SHARED, under
from fadeline.arrays import ModelState, namespace
from fadeline.store.state import RunState
from fadeline.training.jobs import Assignment, Update

if TYPE_CHECKING:
    from fadeline.training.trainer import Trainer

_VERSION, EDGE, OWN_MODEL = "version/", "edge/", "model/"
"""The prefixes of an older model and of an edge's in the server's state, and of a client's own in its state."""


class Workload:
    """An older model is kept in the run's state for as long as some client in flight began with it.

    Updates in flight are not stored. Each is a function of that model and of keyed draws, so a resume repeats it.
    """

    def __init__(self, state: RunState, trainer: "Trainer") -> None:
        self._state, self._trainer = state, trainer
        self._version = sum(row.active > 0 for row in state.rounds)
        self._started: dict[tuple[int, int], Future[Update]] = {}
        self._held: dict[tuple[int, int], tuple[Update, ModelState]] = {}

    def start(self, assignments: Sequence[Assignment], states: dict[int, ModelState]) -> None:
        new = [each for each in assignments if each[:2] not in self._started and each[:2] not in self._held]
        is_personal = bool(self._trainer.layout.personal)
        for (staleness, source, _), group in itertools.groupby(
            new, lambda each: (each.staleness, each.source, is_personal and each.client)
        ):
            some, (model_state, shared) = list(group), self._downloaded(staleness, source)
            if own := under(states.get(some[0].client, {}), PERSONAL):
                model_state = model_state | self._trainer.backend.place(own)
            futures = self._trainer.train(model_state, some, states, shared)
            self._started |= zip((each[:2] for each in some), futures, strict=True)

    def take(
        self, assignment: Assignment, states: dict[int, ModelState], hold: bool = False
    ) -> tuple[Update, ModelState]:
        """The client's result, and its trained parameters' change. Unless it is held, it is dropped here."""
        if not (found := self._held.pop(assignment[:2], None)):
            self.start([assignment], states)
            update, start = (
                self._started.pop(assignment[:2]).result(),
                self._downloaded(assignment.staleness, assignment.source)[0],
            )
            change = _change({name: update.model_state.pop(name) for name in self._trainer.layout.trained}, start)
            if has_nan(change):  # an infinite weight, as a mask may hold, does not change
                xp = namespace(next(iter(change.values())))
                change = {
                    name: xp.where(xp.isinf(start[name]), xp.zeros_like(each), each) for name, each in change.items()
                }
                update = replace(update, has_nan=has_nan(change))
            found = update, change
        self._held |= {assignment[:2]: found} if hold else {}
        return found

    def close(self, in_flight: Sequence[tuple[int, int, int]], has_stepped: bool, server: ModelState) -> ModelState:
        """Forget what nobody needs any more. Returns the server's state with the models that are still in use."""
        awaited = {each[:2] for each in in_flight}
        self._started, self._held = {key: future for key, future in self._started.items() if key in awaited}, {}
        kept = {name: value for name, value in server.items() if not name.startswith(_VERSION)}
        for staleness in {each[2] for each in in_flight} - (set() if has_stepped else {0}):
            prefix, (model_state, shared) = f"{_VERSION}{self._version - staleness}/", self._downloaded(staleness)
            kept |= {prefix + name: value for name, value in model_state.items()}
            kept |= {prefix + SHARED + name: value for name, value in shared.items()}
        self._version += has_stepped
        return kept

    def model(self, source: str) -> ModelState:
        """As it was when the round began. An edge with no update since the cloud's last round has the cloud's."""
        cloud, clients = self._state.model_state, self._state.clients
        assert cloud
        if source.startswith(OWN_MODEL):
            arrays, source = clients[int(source.removeprefix(OWN_MODEL))], OWN_MODEL
        else:
            arrays = self._state.server
        if not source or source + next(iter(cloud)) not in arrays:
            return cloud
        return self._trainer.backend.place({name: arrays[source + name] for name in cloud})

    def _downloaded(self, staleness: int, source: str = "") -> tuple[ModelState, ModelState]:
        """The model, and what the algorithm shared with it."""
        model_state, server, prefix = (
            self._state.model_state,
            self._state.server,
            f"{_VERSION}{self._version - staleness}/",
        )
        assert model_state
        if not staleness:
            return self.model(source), under(server, SHARED)
        older = self._trainer.backend.place({name: server[prefix + name] for name in model_state})
        return older, under(server, prefix + SHARED)


def _change(trained: ModelState, start: ModelState) -> ModelState:
    """In the arrays of `trained`, and in float32 at least."""
    for name, value in trained.items():
        xp = namespace(value)
        trained[name] = xp.astype(value, xp.result_type(value.dtype, xp.float32), copy=False)
        trained[name] -= start[name]
    return trained
