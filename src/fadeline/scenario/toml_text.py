"""TOML as users write it, in a file or as a value on the command line."""

import json
import re
import tomllib
from typing import Any

from fadeline.errors import InputError

_MAX_DEPTH = 16
_TOO_DEEP = "lists or tables are nested too deeply. No setting needs more than three levels."
_KEY_PART = r"""(?:[\w-]+|"[^"\n]*"|'[^'\n]*')[ \t]*\.[ \t]*"""
_DEEP_KEY = re.compile(rf"(?:^|[\[{{,])[ \t]*(?:{_KEY_PART}){{{_MAX_DEPTH}}}", re.MULTILINE)


def parse_value(text: str) -> Any:
    """A value from the command line: TOML if it is TOML, else the text itself. Python's True is TOML's true."""
    text = text.lower() if text.strip() in ("True", "False") else text
    try:
        return parse_toml(f"value = {text}", f"In the value {text[:20]}..., ")["value"]
    except tomllib.TOMLDecodeError:
        return text.strip()


def parse_values(text: str) -> list[Any]:
    """Values from the command line, with commas between them."""
    whole = parse_value(f"[{text}]")
    return whole if isinstance(whole, list) else [parse_value(value) for value in text.split(",")]


def written(value: Any) -> str:
    """A swept value as `parse_values` reads it back."""
    is_plain = isinstance(value, str) and not set(",[]{}") & set(value) and parse_value(value) == value
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def parse_toml(text: str, origin: str) -> dict[str, Any]:
    if _DEEP_KEY.search(text):  # tomllib's time and memory grow with the square of a dotted key's length
        raise InputError(origin + _TOO_DEEP)
    try:
        return shallow(tomllib.loads(text), origin)
    except RecursionError:
        raise InputError(origin + _TOO_DEEP) from None


def shallow(table: dict[str, Any], origin: str) -> dict[str, Any]:
    """The table, unless it is so deep that walking or printing it could exhaust the stack."""
    level: list[Any] = [table]
    for _ in range(_MAX_DEPTH):
        holders = (each for each in level if isinstance(each, dict | list | tuple))
        level = [item for each in holders for item in (each.values() if isinstance(each, dict) else each)]
    if level:
        raise InputError(origin + _TOO_DEEP)
    return table
