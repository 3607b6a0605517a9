"""Measured SNR logs: which files are meant, and one trace for each device in them."""

import collections
import glob
import hashlib
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from fadeline.arrays import Floats
from fadeline.errors import InputError, some, warn
from fadeline.tables.logs import Layout, Log, read_log
from fadeline.tables.misreadings import doubts, refuse_misreadings

_SUFFIXES = (".csv", ".tsv", ".txt", ".log", ".dat", ".parquet")


@dataclass(frozen=True)
class Traces:
    """The devices that have any SNR, in order of name, without their missing values."""

    names: list[str]
    snr_db: list[Floats]
    files: int
    missing: int

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(hashlib.sha256(each.tobytes()).digest() for each in self.snr_db)).hexdigest()

    def summary(self) -> str:
        levels = np.concatenate(self.snr_db)
        counts = {"file": self.files, "device": len(self.names), "sample": len(levels)}
        read = ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())
        missing = f" ({self.missing:,} more missing)" if self.missing else ""
        return f"{read}{missing}, mean {levels.mean():.1f} dB, range {levels.min():.1f} to {levels.max():.1f} dB"


def read_traces(
    place: str,
    column: str | int | None,
    unit: str = "dB",
    missing: tuple[float | str, ...] = (),
    client_column: str | int | None = None,
) -> Traces:
    """`place` is a file, a folder or a pattern. A column is a heading, or a position from 0."""
    if column is None:
        raise InputError("radio.traces needs radio.trace_column: the SNR's heading, or its position from 0.")
    layout = Layout(column, unit, missing, client_column)
    logs = {name: read_log(path, layout) for name, path in _files(place).items()}
    usable = {name: log for name, log in logs.items() if len(log.snr_db)}
    if not usable and Path(place).is_file():
        raise InputError(f"{place} has no row with an SNR in the column {column}.")
    if not usable:
        raise InputError(f"{place} has no {', '.join(_SUFFIXES)} file with an SNR in the column {column}.")
    if empty := [name for name in logs if name not in usable]:
        warn(f"Left out of {place}, for having no SNR in the column {column}: {', '.join(empty)}.")
    traces = {name: log.snr_db for name, log in usable.items()} if client_column is None else _by_device(usable)
    refuse_misreadings(usable, layout)
    for message in doubts(usable, traces):
        warn(message)
    return Traces(list(traces), list(traces.values()), len(usable), sum(log.missing for log in usable.values()))


def _files(place: str) -> dict[str, Path]:
    """By name. What exists is never taken for a pattern, so a folder may have brackets in its name."""
    path = Path(place)
    if path.is_dir():
        return _in_folder(path)
    root = next((folder for folder in path.parents if folder.is_dir()), Path())
    pattern = str(path.relative_to(root))
    if path.exists() or not re.search(r"[*?[]", pattern):
        return {path.name: path}
    files = _matches(root, pattern)
    if not files:
        raise InputError(f"No file matches {place}. In a pattern, * stays in one folder, and **/ searches subfolders.")
    return files


def _matches(root: Path, pattern: str) -> dict[str, Path]:
    names = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 (unlike Path.glob, it skips hidden files)
    return {
        name.as_posix(): root / name
        for name in sorted(map(Path, names), key=lambda path: path.parts)
        if (root / name).is_file()
    }


def _in_folder(folder: Path) -> dict[str, Path]:
    files, deeper = (
        {name: path for name, path in _matches(folder, pattern).items() if path.suffix.lower() in _SUFFIXES}
        for pattern in ("*", "*/**")
    )
    texts = {path.stem for path in files.values() if path.suffix.lower() != ".parquet"}
    if copies := [name for name, path in files.items() if path.suffix.lower() == ".parquet" and path.stem in texts]:
        raise InputError(
            f"{folder} has {some(copies)} as text too, which would count as other devices. Choose one kind with a "
            f"pattern in radio.traces, such as {folder / '*.parquet'}."
        )
    if deeper:
        pattern = folder / "**" / f"*{next(iter(deeper.values())).suffix}"
        advice = f"Subfolders are not searched. To read {some(deeper)}, set radio.traces to the pattern {pattern}."
        if not files:
            raise InputError(f"{folder} has logs only in its subfolders. {advice}")
        warn(f"{folder} has more logs in its subfolders. {advice}")
    return files


def _by_device(logs: dict[str, Log]) -> dict[str, Floats]:
    """An id names the same device in every file. Ids are in natural order: 2 comes before 10."""
    parts = collections.defaultdict(list)
    for log in logs.values():
        for device, levels in pd.Series(log.snr_db).groupby(np.array(log.devices, dtype=object)):
            parts[device].append(levels.to_numpy())
    spellings: dict[str, str] = {}
    for device in parts:
        if (other := spellings.setdefault(unicodedata.normalize("NFKC", device).casefold(), device)) != device:
            raise InputError(
                f"In radio.traces, the ids {other} and {device} ({other!a} and {device!a}) differ only in "
                "their case, or in how an accent is stored. Write each device's id one way, and unlike any other."
            )
    ordered = sorted(parts, key=lambda device: (re.sub(r"\d+", lambda number: number[0].zfill(40), device), device))
    return {f"device {device}": np.concatenate(parts[device]) for device in ordered}
