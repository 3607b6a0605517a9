"""How a built-in scheme declares itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fadeline.traits import Trait


@dataclass(frozen=True)
class BuiltIn:
    """`key_group` names the scenario's keys that it takes as keyword arguments, in place of `options`."""

    name: str
    code: Callable[..., Any]
    traits: tuple[Trait, ...] = ()
    key_group: str | None = None
    access: str | None = "fdma"
    """The access mode that it allocates for, or None for any that offers its view."""
