"""Samples as rows of one array, in memory or, if they are too many, in a file that is read as needed."""

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import platformdirs
from numpy.typing import NDArray

from fadeline.arrays import Ints
from fadeline.errors import InputError

MEMORY_BYTES = 2**29
"""Data that Fadeline reads itself goes to a file once it is larger."""
CHUNK_BYTES = 2**24


@dataclass(frozen=True, eq=False)
class DiskRows:
    """Some rows of an array in a file. They are read, and not mapped, so they never add up in a process's memory."""

    path: str
    offset: int
    dtype: np.dtype
    row_shape: tuple[int, ...]
    index: Ints
    temporary: object = field(default=None, repr=False)
    """The file's folder, if it is ours. It is deleted once no rows in this process refer to it."""

    def __len__(self) -> int:
        return len(self.index)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"temporary": None}

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def part(self, index: Ints | slice) -> Self:
        return replace(self, index=self.index[index])

    def __getitem__(self, index: Ints | slice) -> NDArray[Any]:
        places = self.index[index]
        rows = np.empty((len(places), *self.row_shape), self.dtype)
        size = rows[:1].nbytes
        with open(self.path, "rb", buffering=0) as file:  # noqa: PTH123
            for row, place in zip(rows.view(np.uint8).reshape(len(rows), size), places.tolist(), strict=True):
                file.seek(self.offset + place * size)
                if file.readinto(row.data) != size:
                    raise InputError(f"{self.path} has become shorter since it was read.")
        return rows


Rows = NDArray[Any] | DiskRows


def rows_of(array: NDArray[Any]) -> Rows:
    """A large memory-mapped array, or a run of its rows, stays in its file. Any other array is used as it is."""
    whole: Any = array
    while isinstance(whole.base, np.ndarray):
        whole = whole.base
    if not isinstance(whole, np.memmap) or array.nbytes <= MEMORY_BYTES:
        return np.asarray(array)
    if not array.flags.c_contiguous or whole.mode == "c" or whole.filename is None:
        return collect(chunks(array))
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    return DiskRows(str(whole.filename), offset, array.dtype, array.shape[1:], np.arange(len(array)))


def chunks(rows: Rows) -> Iterator[NDArray[Any]]:
    count = max(1, CHUNK_BYTES * len(rows) // max(rows.nbytes, 1))
    return (rows[first : first + count] for first in range(0, len(rows), count))


def collect(pieces: Iterator[NDArray[Any]]) -> Rows:
    """The pieces end to end. They must all have one type and one shape of row."""
    held, size = [], 0
    for piece in pieces:
        held.append(piece)
        if (size := size + piece.nbytes) > MEMORY_BYTES:
            return _spilled(held, pieces)
    return np.concatenate(held)


@dataclass(eq=False)
class _Folder:
    path: Path


def _spilled(held: list[NDArray[Any]], rest: Iterator[NDArray[Any]]) -> DiskRows:
    cache, count = platformdirs.user_cache_path("fadeline", ensure_exists=True), 0
    folder = _Folder(Path(tempfile.mkdtemp(prefix="samples-", dir=cache)))
    weakref.finalize(folder, shutil.rmtree, folder.path, ignore_errors=True)
    dtype, shape = np.result_type(*{piece.dtype for piece in held}), held[0].shape[1:]
    with (folder.path / "rows").open("wb") as file:
        while (piece := held.pop(0) if held else next(rest, None)) is not None:
            file.write(np.ascontiguousarray(piece.astype(dtype, casting="safe", copy=False)).view(np.uint8).data)
            count += len(piece)
    return DiskRows(file.name, 0, dtype, shape, np.arange(count), folder)


def records(columns: Mapping[str, NDArray[Any]] | Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Several inputs as one array, with a field for each. Those of a tuple are named by their positions."""
    named = columns if isinstance(columns, Mapping) else {str(place): each for place, each in enumerate(columns)}
    for name, each in named.items():
        if each.dtype.kind not in "fiub" or each.shape[:1] != next(iter(named.values())).shape[:1] or not each.ndim:
            raise InputError(
                f"The input {name} is {each.dtype} of shape {each.shape}. Give numbers, a row for each sample."
            )
    kinds = {"f": np.float32, "i": np.int64, "u": np.int64, "b": np.bool_}
    found = np.empty(len(each), [(name, kinds[each.dtype.kind], each.shape[1:]) for name, each in named.items()])
    for name, each in named.items():
        found[name] = each
    return found


def gathered(pieces: Iterator[list[NDArray[Any]]], title: str) -> list[Rows]:
    """Each piece has some samples' inputs, labels and perhaps client ids. Only the inputs may go to a file."""
    others: list[list[NDArray[Any]]] = []

    def inputs() -> Iterator[NDArray[Any]]:
        usual = None
        for piece in pieces:
            shapes = [(each.shape[1:], each.dtype.names and each.dtype) for each in piece]
            if shapes != (usual := usual or shapes):
                raise InputError(f"{title} has samples of different shapes. Pad or crop all samples to one shape.")
            others.append(piece[1:])
            yield piece[0]
        if usual is None:
            raise InputError(f"{title} is empty.")

    return [collect(inputs()), *map(np.concatenate, zip(*others, strict=True))]
