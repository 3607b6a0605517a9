"""The learning where there is more than one model: an edge's for each cell, or each client's own."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fadeline.aggregation.aggregators import Arrival
from fadeline.aggregation.air_sum import square
from fadeline.aggregation.mixing import mixing_weights
from fadeline.aggregation.states import put_under, under
from fadeline.arrays import Ints, ModelState, all_on_host, namespace
from fadeline.scenario.run_spec import RunSpec
from fadeline.simulation.learner import Learner, as_type_of
from fadeline.simulation.workload import EDGE, OWN_MODEL
from fadeline.store.state import RunState
from fadeline.traits import Trait

if TYPE_CHECKING:
    from fadeline.training.trainer import Trainer

_EDGE_STATE = "edge state/"
_MOST_SCORED, _AT_ONCE = 10, 256


def learner_for(spec: RunSpec, state: RunState, trainer: "Trainer") -> Learner:
    kind = Tiers if Trait.HAS_EDGES in spec.traits else Peers if Trait.NO_SERVER in spec.traits else Learner
    return kind(spec, state, trainer)


class Tiers(Learner):
    """Each edge adds its clients' aggregated update to its model. The cloud steps along the edges' mean change.

    An update goes to the edge whose model it began from, which is that of the client's cell at the round's start. The
    cloud weighs an edge by the samples of all who are in its cell, and leaves out one that has had no update.
    """

    def __init__(self, spec: RunSpec, state: RunState, trainer: "Trainer") -> None:
        super().__init__(spec, state, trainer)
        self._cells = None if Trait.MOVES in spec.traits else self._cells_at(0.0)

    def _groups(self, clients: Ints, cell: Ints | None) -> Ints:
        return np.zeros(len(clients), np.int64) if cell is None else cell

    def _source(self, group: int) -> str:
        return f"{EDGE}{group}/"

    def _samples_of(self, group: int) -> Ints:
        return self._trainer.samples if self._cells is None else self._trainer.samples * (self._cells == group)

    def _aggregated(self, arrivals: Iterator[Arrival]) -> ModelState:
        """Steps the edges. In the cloud's rounds it returns their mean change, and otherwise nothing."""
        played, server, errors = self._played, self._server_state, list[Any]()
        for cell, own in itertools.groupby(arrivals, lambda arrival: arrival.cell):
            kept = under(server, prefix := f"{_EDGE_STATE}{cell}/")
            change = self._combined(own, played.air_by_cell.get(cell, played.air), kept, cell)
            start, errors = self._workload.model(self._source(cell)), [*errors, self.measures.get("sum_error")]
            stepped = {name: as_type_of(start[name], start[name] + value) for name, value in change.items()}
            put_under(server, prefix, kept)
            put_under(server, self._source(cell), self._completed(start, stepped, self._buffers.pop(cell, {})))
        if errors and errors[0] is not None:
            self.measures["sum_error"] = float(np.mean(errors))
        return {} if played.round % self._spec.scenario.topology.edge_rounds else self._at_the_cloud()

    def _at_the_cloud(self) -> ModelState:
        server, cloud, change = self._server_state, self._workload.model(""), ModelState()
        edges = sorted({int(name.split("/")[1]) for name in server if name.startswith(EDGE)})
        cells = self._cells_at(self._played.time_s) if self._cells is None and edges else self._cells
        counts = np.array([max(self._trainer.samples[cells == edge].sum(), 1) for edge in edges])
        # Horvitz-Thompson's weights already allow for the rounds in which an edge hears nobody.
        heard = counts.sum() / self._trainer.samples.sum() if Trait.NEEDS_PILOT in self._spec.traits else 1.0
        for edge, share in zip(edges, (counts / max(counts.sum(), 1)).tolist(), strict=True):
            for name, value in self._trainer.backend.place(under(server, self._source(edge))).items():
                if name in self._trainer.layout.trained:
                    xp = namespace(value)
                    moved = xp.where(value == cloud[name], xp.zeros_like(value), value - cloud[name])
                    change[name] = change.get(name, 0) + share * float(heard) * moved
                elif name not in (*self._trainer.layout.aliases, *self._trainer.layout.personal):
                    self._add_buffer(0, name, value, share)
        put_under(server, EDGE, {})
        return change

    def _cells_at(self, time_s: float) -> Ints:
        everyone = np.arange(len(self._trainer.samples))
        parts = np.split(everyone, range(_AT_ONCE, len(everyone), _AT_ONCE))
        return np.concatenate([self._spec.fleet.channel.cells(time_s, part) for part in parts])


class Peers(Learner):
    """Each client trains its own model, and mixes it with those that it has heard. The run's model is their mean."""

    def __init__(self, spec: RunSpec, state: RunState, trainer: "Trainer") -> None:
        super().__init__(spec, state, trainer)
        first = {OWN_MODEL + name: value for name, value in all_on_host(state.model_state or {}).items()}
        for client in range(len(trainer.samples)):
            state.clients.setdefault(client, dict(first))

    def _groups(self, clients: Ints, cell: Ints | None) -> Ints:
        return clients

    def _source(self, group: int) -> str:
        return f"{OWN_MODEL}{group}"

    def _aggregated(self, arrivals: Iterator[Arrival]) -> ModelState:
        """Returns the mean model in full, which takes the place of a server's step."""
        trained, played = [], self._played
        for arrival in arrivals:
            start = self._workload.model(self._source(arrival.client))
            stepped = {name: as_type_of(start[name], start[name] + value) for name, value in arrival.update.items()}
            trained.append(all_on_host(self._completed(start, stepped, self._buffers.pop(arrival.client, {}))))
        assert played.neighbours is not None
        order = np.flatnonzero(played.active)[np.argsort(played.arrived)]
        clients = played.clients[order]
        weights = mixing_weights(played.neighbours[np.ix_(order, order)], self._trainer.samples[clients])
        for client, row in zip(clients.tolist(), weights, strict=True):
            put_under(kept := dict(self._clients[client]), OWN_MODEL, _mean(trained, row))
            self._clients[client] = kept
        models, shares = self._models(self._clients), self._trainer.samples / self._trainer.samples.sum()
        mean = _mean(models, shares)
        distances = [
            sum(square(np.nan_to_num(own[name] - mean[name])) for name in self._trainer.layout.trained)
            for own in models
        ]
        self.measures["disagreement"] = math.sqrt(shares @ distances)
        return mean

    def _stepped(self, model_state: ModelState, change: ModelState) -> ModelState:
        return self._trainer.backend.place({name: change[name] for name in model_state})

    def _scored(self, model_state: ModelState, round_: int | None) -> Callable[[], dict[str, float]]:
        """With the mean score of the clients' own models, of which ten at most, evenly spaced, are scored."""
        models, metric = self._models(self._state.clients), self._trainer.task.metric
        chosen = np.unique(np.linspace(0, len(models) - 1, _MOST_SCORED).round().astype(int))
        of_mean, *own = (self._trainer.evaluate(each, round_) for each in (model_state, *(models[at] for at in chosen)))
        weights = self._trainer.samples[chosen]
        return lambda: (
            of_mean() | {f"own_{metric}": float(np.average([each()[metric] for each in own], weights=weights))}
        )

    def _models(self, states: Any) -> list[ModelState]:
        return [under(states[client], OWN_MODEL) for client in range(len(self._trainer.samples))]


def _mean(models: list[ModelState], weights: Any) -> ModelState:
    used = np.flatnonzero(weights).tolist()
    return {
        name: as_type_of(first, sum(float(weights[each]) * models[each][name] for each in used))
        for name, first in models[0].items()
    }
