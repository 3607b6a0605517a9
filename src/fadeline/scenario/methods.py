"""The tables under `methods`. A method is a label, a scheme, and settings of its own."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from fadeline.errors import InputError
from fadeline.scenario.schema import flatten

MAX_LABEL = 80
_SHARED = (
    *("seed", "seeds", "schemes", "vary", "methods", "report"),
    *(f"learning.{name}" for name in ("task", "validation", "workers", "device")),
)
"""What the methods of a study must have in common, if they are to be compared."""


def is_shared(key: str) -> bool:
    return key in _SHARED or key.partition(".")[0] in _SHARED


def method_tables(given: object, origin: str) -> dict[str, dict[str, Any]]:
    """Each method's dotted keys, with its `scheme`. A scheme alone stands for a method with no settings."""
    if not isinstance(given, Mapping):
        raise InputError(f'{origin}methods must be a table for each label, such as [methods."Mine"].')
    tables = {}
    for label, table in given.items():
        _check_label(label, origin)
        tables[label] = dict(flatten(dict(table))) if isinstance(table, Mapping) else {"scheme": table}
        if "scheme" not in tables[label]:
            raise InputError(
                f'{origin}the method "{label}" has no scheme. Give it one, such as scheme = "icsi". In TOML, a label '
                "with a dot in it needs quotes."
            )
        for key in tables[label]:
            if is_shared(key):
                raise InputError(f'{origin}the method "{label}" sets {key}, which all methods share. Set it outside.')
    return tables


def own_settings(method: Mapping[str, Any]) -> dict[str, Any]:
    """Without its scheme, the values that `tune` may try, and the account of how it was tuned."""
    return {key: value for key, value in method.items() if key not in ("scheme", "search", "tuning")}


@contextlib.contextmanager
def naming_method(label: str | None) -> Iterator[None]:
    """Bad input says which method it belongs to, if any."""
    try:
        yield
    except InputError as error:
        if label is None:
            raise
        raise InputError(f'In the method "{label}": {error}') from None


def _check_label(label: object, origin: str) -> None:
    if not isinstance(label, str) or not label.strip() or len(label) > MAX_LABEL:
        raise InputError(f"{origin}a method's label is a text of 1 to {MAX_LABEL} characters, not {label!r:.100}.")
    if any(character < " " for character in label):
        raise InputError(
            f"{origin}the label {label!r} has a control character. If a backslash was meant, write the label in "
            "single quotes in TOML, or as a raw string in Python."
        )
