"""What makes two runs the same run: only what can change their results."""

import hashlib
import json
import re
from collections.abc import Collection
from typing import Any

from fadeline.keys import Scope
from fadeline.scenario.schema import SCOPES, Scenario, defaults


def without_effect(trained: bool) -> tuple[str, ...]:
    """The keys that only the other kind of run reads."""
    return SCOPES[Scope.UNTRAINED if trained else Scope.TRAINED]


def decisive_settings(scenario: Scenario, trained: bool, without: Collection[str] = ()) -> dict[str, Any]:
    """The keys that bear on results. One at its default is left out, so later keys change no identity."""
    ignored = {*SCOPES[Scope.NONE], *without, *without_effect(trained)}
    usual = defaults() | {"compute.table_epochs": scenario.learning.local_epochs}
    return {key: value for key, value in scenario.settings().items() if key not in ignored and value != usual.get(key)}


def folder_name(scheme: str, seed: int, identity: dict[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:12]
    label = re.sub(r"[^a-z0-9]+", "-", scheme.rpartition(":")[2].lower()).strip("-")[:40] or "scheme"
    return f"{label}-seed{seed}-{digest}"
