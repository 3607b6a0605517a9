"""Recorded positions of moving clients: a table of time, id, x and y, or SUMO's floating car data."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from xml.parsers import expat

import numpy as np
import pandas as pd

from fadeline.arrays import Floats, Ints
from fadeline.errors import InputError
from fadeline.tables.sheets import MAX_BYTES, MAX_ROWS, Sheet, id_text, read_sheet
from fadeline.tables.total_rows import check_closing_rows, label_among_ids

_HEADINGS = {
    "id": ("id", "client", "vehicle_id"),
    "time": ("time", "time_s", "timestep_time", "t", "t_s"),
    **{axis: (axis, f"{axis}_m", f"vehicle_{axis}") for axis in "xyz"},
}
_USUAL_GAPS, _MOST_STATIONS = 10, 256
_FASTEST_M_PER_S = 150


@dataclass(frozen=True, eq=False)
class Tracks:
    """Samples in the order of their clients, and for each client, of time. The file's first moment is 0."""

    origin: str
    names: list[str]
    owners: Ints
    times_s: Floats
    positions_m: Floats
    """[samples, 2 or 3]."""

    @cached_property
    def starts(self) -> Ints:
        """Each client's first sample, and then the number of samples."""
        return np.searchsorted(self.owners, np.arange(len(self.names) + 1))

    @cached_property
    def steps_s(self) -> Floats:
        """From each sample to the next of its client, or NaN."""
        return np.where(np.diff(self.owners) == 0, np.diff(self.times_s), np.nan)

    @cached_property
    def speeds_m_per_s(self) -> Floats:
        return np.asarray(np.nan_to_num(np.linalg.norm(np.diff(self.positions_m, axis=0), axis=1) / self.steps_s))

    @cached_property
    def fingerprint(self) -> str:
        arrays = (each.tobytes() for each in (self.owners, self.times_s, self.positions_m))
        return hashlib.sha256(b"".join(["\0".join(self.names).encode(), *arrays])).hexdigest()


def read_tracks(place: str, max_gap_s: float | None) -> Tracks:
    """Clients are numbered as they first appear in time. Without `max_gap_s`, ten usual steps are the longest gap."""
    path = Path(place).expanduser()
    sheet = _sumo(path) if path.suffix.lower() == ".xml" else _table(path)
    columns = sheet.numbers(name for name in ("time", "x", "y", "z") if name in sheet.entries)
    for name, values in columns.items():
        sheet.refuse_either_way(name, np.abs(values) >= 1000)
    if "z" in columns and not columns["z"].any():  # SUMO writes zeros for a flat map
        del columns["z"]
    ids = [" ".join(id_text(each).split()) for each in sheet.entries["id"]]
    samples = pd.DataFrame({"id": ids, **columns}, sheet.entries.index)
    if (samples["id"] == "").any():
        sheet.fail((samples["id"] == "").idxmax(), "id", "the cell is empty. Give the client an id.")
    samples = samples.drop_duplicates().sort_values(["time", "id"], kind="stable")
    if (twice := samples.duplicated(["id", "time"])).any():
        sheet.fail(twice.idxmax(), "time", f"{samples['id'][twice.idxmax()]} is in two places at once.")
    owners, names = pd.factorize(samples["id"])
    samples = samples.iloc[order := np.argsort(owners, kind="stable")]
    times_s, positions_m = samples["time"].to_numpy(), samples.drop(columns=["id", "time"]).to_numpy()
    tracks = Tracks(
        place, list(names), owners[order].astype(np.int64), times_s - times_s.min(initial=np.inf), positions_m
    )
    _check(tracks, max_gap_s)
    return tracks


def check_metres(positions: Floats, origin: str) -> None:
    """Degrees of longitude and latitude would put everybody within a metre."""
    spread = np.ptp(positions[:, :2], axis=0)
    if 0 < spread.max() < 1 and (np.abs(positions[:, :2]) <= 180).all():
        raise InputError(
            f"{origin}: all positions lie within {spread.max():.2g} of each other, as degrees or kilometres would. "
            "Give x and y in metres."
        )


def _check(tracks: Tracks, max_gap_s: float | None) -> None:
    if np.isnan(tracks.steps_s).all():
        raise InputError(f"{tracks.origin} has no client with two samples, so nobody has a path.")
    check_metres(tracks.positions_m, tracks.origin)
    usual_s, longest, fastest = (
        np.nanmedian(tracks.steps_s),
        np.nanargmax(tracks.steps_s),
        tracks.speeds_m_per_s.argmax(),
    )
    if tracks.steps_s[longest] > (max_gap_s or _USUAL_GAPS * usual_s) * (1 + 1e-9):
        raise InputError(
            f"{tracks.origin} has a gap: {tracks.names[tracks.owners[longest]]} has no sample for "
            f"{tracks.steps_s[longest]:g} s, from {tracks.times_s[longest]:g} s into the trace, where the usual "
            f"step is {usual_s:g} s. Give the two parts different ids, or, if it went straight, set mobility.max_gap."
        )
    if tracks.speeds_m_per_s[fastest] > _FASTEST_M_PER_S:
        raise InputError(
            f"{tracks.origin}: {tracks.names[tracks.owners[fastest]]} moves at {tracks.speeds_m_per_s[fastest]:.4g} "
            f"m/s, {tracks.times_s[fastest]:g} s into the trace, but at most {_FASTEST_M_PER_S} m/s is modelled. "
            "Give times in seconds and positions in metres, and leave out jumps."
        )
    if usual_s >= 100 and max_gap_s is None:
        raise InputError(
            f"{tracks.origin} has a sample every {usual_s:g} s, as times in milliseconds would give. Give them in "
            "seconds, or, if they are, set mobility.max_gap."
        )


def _table(path: Path) -> Sheet:
    """Headings are those of `_HEADINGS`, which include SUMO's. It writes a row without a vehicle for an empty step."""
    sheet = read_sheet(path, _HEADINGS["id"], _HEADINGS["x"])
    found = {
        name: [each for each in sheet.entries.columns if each in spellings] for name, spellings in _HEADINGS.items()
    }
    for name, headings in found.items():
        if len(headings) > 1 or (not headings and name != "z"):
            raise InputError(
                f"{path} must have one column {name}, but has {len(headings)}. It takes time in seconds, id, and "
                f"x, y and perhaps z in metres. Its columns are: {', '.join(filter(None, sheet.entries.columns))}."
            )
    entries = pd.DataFrame({name: sheet.entries[headings[0]] for name, headings in found.items() if headings})
    return Sheet(sheet.origin, entries[(entries[["id", "x", "y"]] != "").any(axis=1)], sheet.delimiter)


def _sumo(path: Path) -> Sheet:
    rows, now, parser = list[tuple[str, ...]](), [""], expat.ParserCreate()

    def begin(tag: str, attributes: dict[str, str]) -> None:
        if tag == "timestep":
            now[0] = attributes.get("time", "")
        elif tag in ("vehicle", "person") and now[0]:
            rows.append((now[0], *(attributes.get(name, "") for name in ("id", "x", "y")), attributes.get("z", "0")))
        if len(rows) > MAX_ROWS:
            raise InputError(f"{path} is too large: a trace has at most {MAX_ROWS:,} samples.")

    parser.StartElementHandler = begin
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is too large: a trace has at most {MAX_BYTES:,} bytes.")
        with path.open("rb") as file:
            parser.ParseFile(file)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except expat.ExpatError as error:
        raise InputError(f"{path} is not whole XML ({error}). Did SUMO finish?") from None
    if not rows:
        raise InputError(f"{path} has no vehicle in any timestep. Give the file that SUMO's --fcd-output writes.")
    return Sheet(str(path), pd.DataFrame(rows, range(1, len(rows) + 1), ["time", "id", "x", "y", "z"], object), ",")


def read_stations(place: str) -> Floats:
    """A table of base stations, as [sites, 2] in metres. Any other column is ignored."""
    sheet = read_sheet(Path(place).expanduser(), ("x_m", "x"), ("y_m", "y"))
    names = [[each for each in sheet.entries.columns if each in _HEADINGS[axis]] for axis in "xy"]
    if list(map(len, names)) != [1, 1]:
        raise InputError(f"{place} must have one column x_m and one column y_m.")
    if not 2 <= len(sheet.entries) <= _MOST_STATIONS:
        raise InputError(f"{place} has {len(sheet.entries)} sites. Give 2 to {_MOST_STATIONS}.")
    columns = sheet.numbers(each for (each,) in names)
    for name, values in columns.items():
        sheet.refuse_either_way(name, np.abs(values) >= 1000)
    labels = [str(each) for each in sheet.entries.iloc[:, 0].tolist()]
    check_closing_rows(
        place, sheet.entries.index, columns, lambda at: label_among_ids(labels[:at], labels[at]), "a site"
    )
    check_metres(positions_m := np.column_stack([*columns.values()]), place)
    return positions_m
