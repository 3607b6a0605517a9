"""The server's side of learning: how much each update counts, their sum, and the step that it takes along that."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from fadeline.aggregation.aggregators import Arrival, PrivateMean
from fadeline.aggregation.states import put_under, under
from fadeline.arrays import Floats, Ints, ModelState, namespace
from fadeline.traits import Trait
from fadeline.usercode.context import Context
from fadeline.usercode.hooks import Hooks

if TYPE_CHECKING:
    from fadeline.scenario.schema import Scenario

AGGREGATION, OPTIMIZER = "server.aggregation", "server.optimizer"


class Server:
    """`samples` has every client's count. Its `state` between rounds belongs to the run, and is passed in."""

    def __init__(self, scenario: "Scenario", samples: Ints, hooks: Hooks) -> None:
        self._scenario, self.samples = scenario, samples
        self._aggregator, self._optimizer = scenario.rule(AGGREGATION, hooks), scenario.rule(OPTIMIZER, hooks)
        self._aggregator = PrivateMean() if Trait.SUMS_PRIVATELY in scenario.traits else self._aggregator

    def weights(self, arrived: Ints, staleness: Ints | None, state: ModelState, samples: Ints | None = None) -> Floats:
        """Each update's factor in the sum. One that is tau steps old counts (1 + tau)^-exponent times as much."""
        network = self._scenario.network
        weights = self._aggregator.weights(arrived, self.samples if samples is None else samples, network, state)
        return np.asarray(weights if staleness is None else weights * (1.0 + staleness) ** -network.staleness_exponent)

    def aggregate(self, arrivals: Iterable[Arrival], context: Context, state: ModelState) -> ModelState:
        return _with_state(AGGREGATION, self._aggregator, arrivals, context, state)

    def step(self, model_state: ModelState, change: ModelState, context: Context, state: ModelState) -> ModelState:
        """The trained parameters, after one step of the optimizer along `change`."""
        direction = _with_state(OPTIMIZER, self._optimizer, change, context, state)
        rate = self._scenario.server.learning_rate
        stepped = {
            name: model_state[name] + (value if rate == 1 else rate * value) for name, value in direction.items()
        }
        return {name: namespace(value).asarray(value, dtype=model_state[name].dtype) for name, value in stepped.items()}


def _with_state(key: str, rule: Any, given: Any, context: Context, state: ModelState) -> ModelState:
    """Call a part with its own share of the server's state, and keep what it leaves there."""
    kept = under(state, f"{key}/")
    result: ModelState = rule(given, context.of(key, kept))
    put_under(state, f"{key}/", kept)
    return result
