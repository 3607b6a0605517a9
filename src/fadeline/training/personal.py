"""Each client's own test samples, and what its own model and the server's score on them."""

import math
from collections.abc import Mapping

import numpy as np

from fadeline.arrays import Floats, Ints
from fadeline.data.datasets import Dataset
from fadeline.errors import InputError
from fadeline.streams import Purpose, generator

MIXED_SAMPLES = 100


def own_tests(dataset: Dataset, parts: list[Ints], by_ids: bool, seed: int) -> dict[int, Ints]:
    """For each client that has any: those with its id, or else a draw with the mix of classes that it trains on."""
    if by_ids and dataset.names and dataset.test_names and dataset.test_owners is not None:
        numbers, held = {name: client for client, name in enumerate(dataset.names)}, _positions(dataset.test_owners)
        if found := {numbers[dataset.test_names[at]]: held[at] for at in held if dataset.test_names[at] in numbers}:
            return found
    if not dataset.train.has_classes:
        raise InputError(
            "A client's own model is scored on test samples with its id, or with its mix of classes. This data has "
            "neither, so give each test sample the id of a client that trains."
        )
    members, found = _positions(dataset.test.labels), {}
    for client, part in enumerate(parts):
        labels = np.sort(dataset.train.labels[part])
        if len(labels := labels[np.isin(labels, list(members))]):
            rng = generator(seed, Purpose.OWN_TESTS, 0, client)
            mix = labels[((np.arange(MIXED_SAMPLES) + 0.5) * len(labels) / MIXED_SAMPLES).astype(np.int64)]
            counts = zip(*np.unique(mix, return_counts=True), strict=True)
            found[client] = np.concatenate([np.resize(rng.permutation(members[at]), count) for at, count in counts])
    return found


def _positions(values: Ints) -> dict[int, Ints]:
    kinds, counts = np.unique(values, return_counts=True)
    return dict(zip(kinds.tolist(), np.split(np.argsort(values, kind="stable"), counts.cumsum()[:-1]), strict=True))


def over_clients(scores: Mapping[int, float], weakest_first: Ints, higher_is_better: bool) -> list[float]:
    """The mean, that of the worst tenth, and that of the fifth with the weakest links."""
    values = np.array([scores.get(client, math.nan) for client in weakest_first.tolist()])
    if not len(values := values[~np.isnan(values)]):
        return [math.nan] * 3
    worst_first: Floats = np.sort(values)[:: 1 if higher_is_better else -1]
    some = values, worst_first[: math.ceil(len(values) / 10)], values[: math.ceil(len(values) / 5)]
    return [float(each.mean()) for each in some]
