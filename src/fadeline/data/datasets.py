"""The built-in data sets, found on disk or downloaded, and checked."""

import functools
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from fadeline.arrays import Ints
from fadeline.data.downloads import obtain
from fadeline.data.rows import DiskRows, Rows, chunks

SYSTEM_FOLDER = Path("/usr/share/datasets")  # where Debian's dataset-* packages go
FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)


@dataclass(frozen=True)
class Source:
    """What is known of a data set without its files. Checksums are SHA-256 of the decompressed `FILES`."""

    shape: tuple[int, ...]
    classes: int
    train_size: int
    mirrors: tuple[str, ...] = ()
    checksums: tuple[str, ...] = ()


SOURCES = {
    "digits": Source((1, 8, 8), 10, 1437),
    "mnist": Source(
        (1, 28, 28),
        10,
        60_000,
        (
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
        ),
        (
            "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
            "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
            "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
            "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
        ),
    ),
    "fashion-mnist": Source(
        (1, 28, 28),
        10,
        60_000,
        (
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        ),
        (
            "c59f468a2f672dc815687fe0f83887768d799fd8a3f3276145d20f83aa44d888",
            "bad3541b69d912435c50bb6ba87bec294ff4f6a2e1246121d8633921760443d9",
            "5b4141f0afbad91edebe8549f8fcffe087ea10ca49f1dbef5c9a5cd8815ce37b",
            "0402a96d92fd2663957122ceb108a494c5af83dab82d92729df917d7dec38c34",
        ),
    ),
}


@dataclass(frozen=True, eq=False)
class Samples:
    """Inputs as they are stored. Bytes stay bytes, at a quarter of the memory, and are standardized on use.

    Labels are class numbers, one for each sample or each position, or else numbers to predict.
    """

    raw: Rows
    labels: NDArray[Any]
    mean: float = 0.0
    deviation: float = 1.0

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def holds_tokens(self) -> bool:
        return bool(self.raw.dtype.kind in "iu" and self.raw.dtype != np.uint8)

    @property
    def has_classes(self) -> bool:
        """Whether each sample has one class."""
        return self.labels.ndim == 1 and self.labels.dtype.kind == "i" and self.labels.min() >= 0

    def part(self, index: Ints | slice) -> "Samples":
        raw = self.raw.part(index) if isinstance(self.raw, DiskRows) else self.raw[index]
        return Samples(raw, self.labels[index], self.mean, self.deviation)

    def take(self, index: Ints | slice) -> tuple[NDArray[Any], NDArray[Any]]:
        kind = self.raw.dtype if self.raw.dtype.names else np.int64 if self.holds_tokens else np.float32
        inputs: NDArray[Any] = self.raw[index].astype(kind, order="C")
        if self.raw.dtype == np.uint8:
            inputs -= np.float32(self.mean)
            inputs /= np.float32(self.deviation)
        return inputs, self.labels[index].copy()


@dataclass(frozen=True, eq=False)
class Dataset:
    """The user's own may say who holds each training sample: `owners` are positions in `names`.

    `test_owners` are positions in `test_names`, if the data also says who holds each test sample.
    """

    train: Samples
    test: Samples
    owners: Ints | None = None
    names: list[str] | None = None
    fingerprint: str = ""
    test_owners: Ints | None = None
    test_names: list[str] | None = None

    def in_memory(self) -> "Dataset":
        """For another machine, which cannot read our files."""
        train, test = (replace(each, raw=each.raw[:]) for each in (self.train, self.test))
        return replace(self, train=train, test=test)


def load_dataset(name: str) -> Dataset:
    folders = [SYSTEM_FOLDER / name, platformdirs.user_cache_path("fadeline") / name]
    if root := os.environ.get("FADELINE_DATA"):
        folders.insert(0, Path(root).expanduser().absolute() / name)
    return _load(name, SOURCES[name], tuple(folders))


@functools.lru_cache(maxsize=3)
def _load(name: str, source: Source, folders: tuple[Path, ...]) -> Dataset:
    if name == "digits":
        from sklearn.datasets import load_digits

        pixels, labels = load_digits(return_X_y=True)
        held_out = np.arange(len(labels)) % 5 == 0
        arrays = [pixels[~held_out], labels[~held_out], pixels[held_out], labels[held_out]]
    else:
        contents = obtain(name, dict(zip(FILES, source.checksums, strict=True)), folders, source.mirrors)
        # An IDX header is four bytes, the last of which counts the dimensions, and four for each of those.
        arrays = [np.frombuffer(data, np.uint8, offset=4 + 4 * data[3]) for data in contents]
    train, test = (array.astype(np.uint8, copy=False).reshape(-1, *source.shape) for array in arrays[::2])
    return Dataset(*standardized(train, arrays[1].astype(np.int64), test, arrays[3].astype(np.int64)))


def standardized(
    train: Rows, train_labels: NDArray[Any], test: Rows, test_labels: NDArray[Any]
) -> tuple[Samples, Samples]:
    """Both by the training set's mean and deviation."""
    counts = sum(np.bincount(part.ravel(), minlength=256) for part in chunks(train))
    mean = float(np.average(np.arange(256), weights=counts))
    deviation = float(np.sqrt(np.average((np.arange(256) - mean) ** 2, weights=counts))) or 1.0
    return Samples(train, train_labels, mean, deviation), Samples(test, test_labels, mean, deviation)
