"""Averaging with neighbours, where there is no server."""

import numpy as np

from fadeline.arrays import Bools, Floats, Ints


def mixing_weights(links: Bools, samples: Ints) -> Floats:
    """Row i has client i's weights on the models. That on a neighbour j is n_j / max(N_i, N_j), and it keeps the rest.

    n is a client's samples, and N those of it and its neighbours. Since n_i W_ij = n_j W_ji, the mean of the models by
    samples stays as it was, on any graph. Equal samples give Metropolis's weights, and a complete graph gives FedAvg.
    """
    around = links @ samples + samples
    weights = links * samples / np.maximum.outer(around, around)
    return np.asarray(weights + np.diag(1 - weights.sum(axis=1)))
