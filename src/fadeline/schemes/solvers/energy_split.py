"""The split of a bandwidth that minimizes a weighted sum of the clients' energies.

A client that sends L bits in t of its D seconds, on the bandwidth b, computes its C cycles in the rest, and spends

    E(b, t) = capacitance C^3 / (D - t)^2 + N t (2^(L / (b t)) - 1),

where N is the power that gives an SNR of one. E is convex, and so are the limits on power, speed and spectral
efficiency. Newton's method finds each client's best t. The bandwidth is then shared so that one more hertz would save
every client equally much.
"""

import numpy as np

from fadeline.arrays import Floats
from fadeline.radio.energy import EnergyCurve

_NUDGE = 1e-5  # of a bandwidth, over which the slope of its saving is measured
_SETTLED = 1e-12  # of the energy. A step that promises less is not taken


def least_energy_split(curve: EnergyCurve, prices: Floats, least_hz: Floats, total_hz: float) -> Floats:
    """Bandwidths of at least `least_hz`, at which one more hertz would save every client that has more equally much.

    A curve may have a kink, so its two smooth pieces bid separately. Convexity makes the first fill before the second.
    Each step fits a power law to every piece's saving, and clears the market among those.
    """
    from scipy.optimize import brentq

    if (spare_hz := total_hz - least_hz.sum()) <= 1e-12 * total_hz:
        return least_hz
    knee_hz = np.clip(curve.knee_hz, least_hz, least_hz + spare_hz)
    lows, highs = np.array([least_hz, knee_hz]), np.array([knee_hz, least_hz + spare_hz])
    past_knee, whose = np.nonzero(highs > lows)
    low, high, pieces, prices = lows[highs > lows], highs[highs > lows], curve.take(whose), prices[whose]
    wanted_hz = low.sum() + spare_hz

    def demand(log_price: float, held_hz: Floats, log_saving: Floats, steepness: Floats) -> Floats:
        return np.minimum(
            np.maximum(held_hz * np.exp(np.minimum((log_saving - log_price) / steepness, 200)), low), high
        )

    best_hz = tried_hz = low + (high - low) * (spare_hz / (high - low).sum())
    best_j = promised_j = np.inf
    for _ in range(200 if len(least_hz) > 1 else 0):
        now = pieces.at(tried_hz * np.array([[1], [1 + _NUDGE]]), past_knee == 1)
        if (total_j := prices @ now.energy_j[0]) > best_j:  # the fit did not hold so far out
            tried_hz, promised_j = (best_hz + tried_hz) / 2, promised_j / 2
        else:
            best_hz, best_j, saving = tried_hz, total_j, prices * now.saving[0]
            fit = best_hz, np.log(saving), np.clip(np.log(now.saving[0] / now.saving[1]) / _NUDGE, 0.5, 1e3)
            ends = (fit[1] + fit[2] * np.log(best_hz / high)).min(), (fit[1] + fit[2] * np.log(best_hz / low)).max()
            log_price = brentq(lambda *bid: demand(*bid).sum() - wanted_hz, ends[0] - 1, ends[1] + 1, fit, xtol=1e-13)
            tried_hz = demand(log_price, *fit)
            promised_j = (saving - np.exp(log_price)) @ (tried_hz - best_hz)
        if promised_j <= _SETTLED * best_j:
            break
    extra_hz = np.bincount(whose, best_hz - low, len(least_hz))
    return np.asarray(least_hz + extra_hz * (spare_hz / extra_hz.sum()))
