"""What a client does with its data: the task, a transform of each batch, the algorithm, and its learning rate.

The code of the first three needs PyTorch, and is imported when it is used.
A schedule takes the round, and returns a factor.
"""

import math
import numbers
from typing import Annotated

from pydantic import Field

from fadeline.errors import HookError
from fadeline.keys import Count, ForTraining, KeyGroup, NonNegative, Positive
from fadeline.part import Part
from fadeline.traits import Trait
from fadeline.usercode.hooks import Hook


class ScheduleOptions(KeyGroup):
    decay: ForTraining[Annotated[Positive, Field(le=1)]] = 0.1
    decay_rounds: ForTraining[Count] = 100


class DittoOptions(KeyGroup):
    ditto_lambda: ForTraining[Annotated[NonNegative, Field(le=1e30)]] = 1.0


def exponential(round_: int, options: ScheduleOptions) -> float:
    return float(options.decay ** ((round_ - 1) / options.decay_rounds))


def step(round_: int, options: ScheduleOptions) -> float:
    return float(options.decay ** ((round_ - 1) // options.decay_rounds))


def cosine(round_: int, options: ScheduleOptions) -> float:
    """Half a cosine from one down to the decay, where it stays."""
    angle = math.pi * min((round_ - 1) / options.decay_rounds, 1)
    return options.decay + (1 - options.decay) * (1 + math.cos(angle)) / 2


def users_own(round_: int, own: Hook) -> float:
    if (
        not isinstance(factor := own(round_, context=own.context(round_)), numbers.Real)
        or not 0 <= float(factor) < math.inf
    ):
        raise HookError(f"{own.name} returned {factor!r} for round {round_}. Return a factor for the learning rate.")
    return float(factor)


_STATE = (Trait.KEEPS_CLIENT_STATE,)
PARTS = (
    Part("learning.task", "classification", "fadeline.training.tasks:CLASSIFICATION"),
    Part("learning.task", "regression", "fadeline.training.tasks:REGRESSION"),
    Part("learning.task", "file.py:Task", None),
    Part("learning.transform", "none", None),
    Part("learning.transform", "crop-flip", "fadeline.training.batches:crop_flip"),
    Part("learning.transform", "file.py:transform", None),
    Part("learning.algorithm", "sgd", None),
    Part(
        "learning.algorithm",
        "scaffold",
        "fadeline.training.scaffold:Scaffold",
        traits=(*_STATE, Trait.SENDS_MESSAGE),
        refuses={Trait.LOCAL_MOMENTUM: "The control variates of {part} hold only for plain steps. Leave out {other}."},
    ),
    Part("learning.algorithm", "ditto", "fadeline.training.ditto:Ditto", DittoOptions, _STATE),
    Part("learning.algorithm", "file.py:step", None, traits=_STATE),
    Part("learning.schedule", "constant", None),
    *(Part("learning.schedule", rule.__name__, rule, ScheduleOptions) for rule in (exponential, step, cosine)),
    Part("learning.schedule", "file.py:factor", users_own),
)
