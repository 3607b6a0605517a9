"""The keys that a scheme can set for each client, and what each value costs in bits and in computing."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fadeline.arrays import Floats
from fadeline.errors import InputError, suggest

BITS, FRACTION, EPOCHS, RATE = "upload.bits", "upload.fraction", "learning.local_epochs", "learning.learning_rate"
_RANGES = {BITS: (16, True), FRACTION: (1, False), EPOCHS: (10**6, True), RATE: (1e30, False)}
"""Each key's greatest value, and whether its values are whole. All are above zero."""
KEYS = tuple(_RANGES)


@dataclass(frozen=True)
class Prices:
    """`usual` has the scenario's values, and `refused` the reason for each key that cannot be set in this run."""

    usual: Mapping[str, float] = field(default_factory=dict)
    refused: Mapping[str, str] = field(default_factory=lambda: dict.fromkeys(KEYS, "only a scenario's clients train"))
    size_bits: Callable[[Mapping[str, float]], float] | None = None
    """Of one upload under a client's settings. Only the ratio of two such sizes is used."""

    def checked(self, settings: Any, clients: int) -> dict[str, Floats]:
        """With a value for each client."""
        if not isinstance(settings, Mapping):
            raise InputError(f"settings must be a dict, such as {{{BITS!r}: 4}}.")
        found = {}
        for key, given in settings.items():
            if key not in _RANGES:
                raise InputError(f"{key} cannot be set for each client. {suggest(str(key), KEYS)}")
            if key in self.refused:
                raise InputError(f"{key} cannot be set for each client, since {self.refused[key]}.")
            values, (most, is_whole) = np.asarray(given), _RANGES[key]
            if values.dtype.kind not in "fiu" or values.shape not in ((), (clients,)):
                raise InputError(f"{key} takes one number, or one for each of {clients} clients.")
            is_allowed = (values == np.floor(values)) | (not is_whole) | ((values < 1) & (key == EPOCHS))
            if not (is_valid := (values > 0) & (values <= most) & is_allowed).all():
                kind = "whole numbers from 1" if is_whole else "numbers above 0 and up"
                raise InputError(f"{key} cannot be {values[~is_valid][0]}. It takes {kind} to {most:g}.")
            found[key] = np.broadcast_to(values.astype(float), clients)
        return found

    def upload_bits(self, chosen: Mapping[str, Floats]) -> Floats | float:
        if self.size_bits is None:
            return 1.0
        if not (keys := [key for key in (BITS, FRACTION) if key in chosen]):
            return self.size_bits(self.usual)
        rows = list(zip(*(chosen[key].tolist() for key in keys), strict=True))
        sizes = {row: self.size_bits({**self.usual, **dict(zip(keys, row, strict=True))}) for row in set(rows)}
        return np.array([sizes[row] for row in rows], dtype=float)

    def epochs(self, chosen: Mapping[str, Floats]) -> Floats | float:
        return chosen.get(EPOCHS, self.usual.get(EPOCHS, 1.0))
