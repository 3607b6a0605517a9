"""The keys whose default follows from other keys, so that naming a method is enough to get that method."""

from collections.abc import Mapping
from typing import Any

from fadeline.scenario.parts import PARTS

_USUAL = {"server.learning_rate": 1.0, "server.aggregation": "fedavg"}
IMPLIED_KEYS = (*_USUAL, "downlink.bandwidth")


def implied_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """What those keys are if nobody sets them. `settings` is dotted and in SI units, and may leave defaults out.

    Where two parts disagree, the one that is listed first decides.
    """
    values = dict(_USUAL)
    for part in reversed(PARTS):
        if part.implies and settings.get(part.key) == part.name:
            values |= {key: value(settings) if callable(value) else value for key, value in part.implies.items()}
    if share := settings.get("downlink.share"):
        values["downlink.bandwidth"] = share * settings["network.bandwidth"]
    return values
