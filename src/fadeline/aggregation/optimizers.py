"""The server's step. A rule takes the aggregated update and a context, and returns the direction to move in."""

from collections.abc import Callable, Iterator
from typing import Annotated, Any

from pydantic import Field

from fadeline.aggregation.states import for_users, like_update
from fadeline.arrays import ModelState, all_on_host, namespace
from fadeline.keys import KeyGroup, NonNegative, Positive
from fadeline.part import Part
from fadeline.usercode.context import Context
from fadeline.usercode.hooks import Hook


class MomentumOptions(KeyGroup):
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.0


class AdaptiveOptions(KeyGroup):
    beta1: Annotated[NonNegative, Field(lt=1)] = 0.9
    beta2: Annotated[NonNegative, Field(lt=1)] = 0.99
    tau: Positive = 1e-3


def sgd(change: ModelState, context: Context, options: MomentumOptions) -> ModelState:
    if not options.momentum:
        return change
    for name, value in change.items():
        context.state[f"velocity/{name}"] = options.momentum * context.state.get(f"velocity/{name}", 0) + value
    return {name: context.state[f"velocity/{name}"] for name in change}


def adam(change: ModelState, context: Context, options: AdaptiveOptions) -> ModelState:
    """FedAdam, as in Algorithm 2 of Reddi et al. (ICLR 2021): m / (sqrt(v) + tau), with no correction of the bias."""
    return _adapted(change, context.state, options, lambda variance, square: variance - square)


def yogi(change: ModelState, context: Context, options: AdaptiveOptions) -> ModelState:
    """FedYogi, whose second moment moves towards the squared update by a share of that square alone."""
    return _adapted(
        change, context.state, options, lambda variance, square: square * namespace(square).sign(variance - square)
    )


def _adapted(
    change: ModelState, state: ModelState, options: AdaptiveOptions, excess: Callable[[Any, Any], Any]
) -> ModelState:
    """The second moment v starts at tau^2, and falls by (1 - beta2) times its `excess` over the squared update."""
    direction = {}
    for name, value in change.items():
        variance, velocity = state.get(f"variance/{name}", options.tau**2), state.get(f"velocity/{name}", 0)
        variance = state[f"variance/{name}"] = variance - (1 - options.beta2) * excess(variance, abs(value) ** 2)
        velocity = state[f"velocity/{name}"] = options.beta1 * velocity + (1 - options.beta1) * value
        direction[name] = velocity / (variance**0.5 + options.tau)
    return direction


def users_own(change: ModelState, context: Context, own: Hook) -> ModelState:
    with for_users(context, own.name) as given:
        return like_update(own(all_on_host(change), context=given), change, own.name)


def _check_rate(scenario: Any, traits: object) -> Iterator[str]:
    if scenario.server.learning_rate == 1:
        yield (
            f"Under {scenario.server.optimizer}, a server.learning_rate of 1 moves every parameter by about 1 in a "
            "round. Leave it out, for 0.01."
        )


_KEY = "server.optimizer"
_SMALL_STEP = {"server.learning_rate": 0.01}  # FedAdam and FedYogi move every parameter by about this much in a round
PARTS = (
    Part(_KEY, "sgd", sgd, MomentumOptions),
    Part(_KEY, "adam", adam, AdaptiveOptions, check=_check_rate, implies=_SMALL_STEP),
    Part(_KEY, "yogi", yogi, AdaptiveOptions, check=_check_rate, implies=_SMALL_STEP),
    Part(_KEY, "file.py:step", users_own),
)
