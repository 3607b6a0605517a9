"""Which client holds which training samples. Every partition is disjoint and complete."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from fadeline.arrays import Ints
from fadeline.data.datasets import Dataset
from fadeline.errors import InputError
from fadeline.streams import Purpose, generator

if TYPE_CHECKING:
    from fadeline.scenario.schema import Learning

_DIRICHLET_TRIES = 100
Ranking = Ints | None
"""The clients from the weakest link to the strongest. Only the partition cell-edge needs it."""


def split(dataset: Dataset, clients: int, learning: "Learning", seed: int, ranking: Ranking = None) -> list[Ints]:
    """By the data's own client ids if it has them, and by `partition` if not."""
    if dataset.owners is not None and learning.use_client_ids:
        return _by_owner(dataset.owners)
    if not dataset.train.has_classes and learning.partition in ("dirichlet", "cell-edge"):
        raise InputError(
            f"The partition {learning.partition} deals out classes, but these labels are not one class for "
            "each sample. Use shards or iid."
        )
    first_labels = dataset.train.labels.reshape(len(dataset.train), -1)[:, 0]
    return partition(first_labels, clients, learning, seed, ranking)


def partition(labels: Ints, clients: int, learning: "Learning", seed: int, ranking: Ranking = None) -> list[Ints]:
    """Each client's positions in the training set."""
    pieces = clients * (learning.shards_per_client if learning.partition in ("shards", "cell-edge") else 1)
    if pieces > len(labels):
        raise InputError(
            f"{learning.dataset} has {len(labels):,} training samples, too few to cut into {pieces:,} parts for "
            f"{clients:,} clients. Lower network.clients, or set compute.samples_per_client and use --no-train."
        )
    rng = generator(seed, Purpose.PARTITION)
    if learning.partition == "iid":
        return np.array_split(rng.permutation(len(labels)), clients)
    if learning.partition == "shards":
        return _shards(np.argsort(labels, kind="stable"), clients, learning.shards_per_client, rng)
    if learning.partition == "cell-edge":
        assert ranking is not None
        return _cell_edge(labels, ranking, learning, rng)
    return _dirichlet(labels, clients, learning.dirichlet_alpha, rng)


def _shards(in_order: Ints, clients: int, each: int, rng: np.random.Generator) -> list[Ints]:
    shards = np.array_split(in_order, clients * each)
    return [
        np.concatenate([shards[shard] for shard in hand]) for hand in rng.permutation(len(shards)).reshape(-1, each)
    ]


def _cell_edge(labels: Ints, ranking: Ints, learning: "Learning", rng: np.random.Generator) -> list[Ints]:
    """The weakest clients hold the last classes, and nobody else has any of those. Each group is dealt shards."""
    in_order, classes = np.argsort(labels, kind="stable"), np.unique(labels)
    inner = int((labels < classes[-min(learning.edge_classes, len(classes))]).sum())
    weak = round(len(ranking) * (1 - inner / len(labels)))
    groups = (in_order[inner:], weak), (in_order[:inner], len(ranking) - weak)
    if not all(0 < clients <= len(samples) for samples, clients in groups):
        raise InputError(
            f"learning.edge_classes is {learning.edge_classes} of {len(classes)} classes, which puts {weak} of "
            f"{len(ranking)} clients at the edge. Choose it so that the edge and the rest both have some."
        )
    hands = [hand for samples, clients in groups for hand in _shards(samples, clients, learning.shards_per_client, rng)]
    return [hands[rank] for rank in np.argsort(ranking)]


def hold_out(dataset: Dataset, fraction: float) -> Dataset:
    """A part of the training set stands in for the test set. It is the same part for every seed."""
    order = generator(0, Purpose.VALIDATION).permutation(len(dataset.train))
    held, kept = (np.sort(part) for part in np.split(order, [max(1, round(fraction * len(order)))]))
    owners = None if dataset.owners is None else dataset.owners[kept]
    if owners is not None and len(np.unique(owners)) < len(dataset.names or ()):
        raise InputError(f"A learning.validation of {fraction:g} leaves a client with no sample. Lower it.")
    test_owners = None if dataset.owners is None or dataset.test_owners is None else dataset.owners[held]
    train, test = map(dataset.train.part, (kept, held))
    return replace(dataset, train=train, test=test, owners=owners, test_owners=test_owners, test_names=dataset.names)


def _by_owner(owners: Ints) -> list[Ints]:
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(np.bincount(owners))[:-1])


def _dirichlet(labels: Ints, clients: int, alpha: float, rng: np.random.Generator) -> list[Ints]:
    """Each class is dealt out in shares drawn from a symmetric Dirichlet distribution."""
    members = [rng.permutation(np.flatnonzero(labels == label)) for label in np.unique(labels)]
    owner = np.empty(len(labels), dtype=np.int64)
    for _ in range(_DIRICHLET_TRIES):
        for samples in members:
            shares = rng.dirichlet(np.full(clients, alpha))
            owner[samples] = np.repeat(np.arange(clients), rng.multinomial(len(samples), shares))
        if np.bincount(owner, minlength=clients).all():
            return _by_owner(owner)
    raise InputError(
        f"A Dirichlet split with alpha {alpha:g} left a client empty in each of {_DIRICHLET_TRIES} tries. "
        "Raise learning.dirichlet_alpha, or lower network.clients."
    )
