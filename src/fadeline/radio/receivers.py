"""The SINRs of clients who send at once on one band. The noise has unit power, and h includes a client's power."""

from typing import Any

import numpy as np

from fadeline.arrays import Bools, Complexes, Floats
from fadeline.errors import InputError


def linear_sinr(h: Complexes, estimate: Complexes | None, receiver: str) -> Floats:
    """|v_k^H h_k|^2 / (sum over i != k of |v_k^H h_i|^2 + |v_k|^2), as [clients], for h as [clients, antennas].

    With the estimates as the columns of H, the vectors v are the columns of H (`mrc`), of H (H^H H)^+ (`zf`), or of
    H (H^H H + I)^-1 (`mmse`). An estimate of None is the truth.
    """
    seen = h if estimate is None else estimate
    gram = seen.conj() @ seen.T
    if receiver == "mmse" and estimate is None:
        return mmse_sinr(gram + np.eye(len(h)))
    if receiver == "mrc":
        vectors: Any = seen.conj()
    elif receiver == "zf":  # scaled, so that a weak client is not taken for rounding
        vectors = np.linalg.pinv(seen.T / np.sqrt(np.maximum(gram.diagonal().real, 1e-300)))
    else:
        vectors = np.linalg.solve(gram + np.eye(len(h)), seen.conj())
    heard = np.abs(vectors @ h.T) ** 2
    signal = heard.diagonal().copy()
    np.fill_diagonal(heard, 0.0)
    return np.asarray(signal / np.maximum(heard.sum(axis=1) + (np.abs(vectors) ** 2).sum(axis=1), 1e-300))


def mmse_sinr(loaded_gram: Complexes) -> Floats:
    """With perfect CSI, it is 1 / [(H^H H + I)^-1]_kk - 1. This overwrites that matrix, which it is given."""
    from scipy.linalg import lapack

    factor, failure = lapack.zpotrf(loaded_gram.T, overwrite_a=True, clean=False)
    if failure:
        raise InputError("The SNRs are too high for a receiver to be computed. Is the noise right?")
    return np.asarray(np.maximum(1 / lapack.zpotri(factor, overwrite_c=True)[0].diagonal().real - 1, 0.0))


def decoded_before(snr: Floats) -> Bools:
    """[clients, clients]: whether the column comes before the row, when the strongest is decoded first."""
    rank = np.argsort(np.argsort(-snr, kind="stable"))
    return np.asarray(rank < rank[:, None])


def successive_sinr(snr: Floats, cancelled: Bools, residual: float) -> Floats:
    """s_k / (1 + the sum of the others' s), where one that is cancelled for k counts `residual` times."""
    remaining = np.where(cancelled, residual, 1.0)
    np.fill_diagonal(remaining, 0.0)
    return np.asarray(snr / (1 + remaining @ snr))
