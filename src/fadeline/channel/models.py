"""The models that draw channels: fading about a table's means or a cell's path loss, and measured traces."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fadeline.arrays import Complexes, Floats, Ints
from fadeline.channel.keys import Cell, Radio
from fadeline.channel.placement import check_cell, mean_gain
from fadeline.channel.state import ChannelState
from fadeline.errors import InputError
from fadeline.radio.fading import Empirical, Fading, Rayleigh, Rician, Steady
from fadeline.radio.link import from_decibels
from fadeline.streams import Purpose, uniform
from fadeline.tables.traces import Traces

_SINUSOIDS = 128
_AT_ONCE = 2**14  # with a Doppler shift, each fade is a sum of many waves


@dataclass(frozen=True)
class ChannelModel:
    """Fading about given means. Sub-channels fade independently, and the first has the fade that FDMA would meet."""

    radio: Radio
    seed: int = 0
    noise_w: float = math.nan
    """At the receiver, over the bandwidth that SNRs are quoted for. It is NaN where a file gives the SNRs."""

    def __post_init__(self) -> None:
        if self.radio.estimate_age_s and self.radio.doppler_hz is None and self.radio.is_modelled:
            raise InputError("radio.estimate_age needs radio.doppler, which says how fast an estimate goes stale.")

    @property
    def draws_ahead(self) -> bool:
        """Whether time plays no part and estimates are right, so that `draw` can be given a round for each client."""
        return self.radio.doppler_hz is None and self.radio.is_modelled and self.radio.knows_channel

    def distribution(self, round_: int, time_s: float, clients: Ints, power_w: Floats) -> Fading:
        """Of each client's SNR at this power."""
        raise NotImplementedError("only a table knows its clients' means")

    def about(self, mean_snr: Floats) -> Fading:
        if self.radio.fading == "none":
            return Steady(mean_snr)
        if self.radio.fading == "rayleigh":
            return Rayleigh(mean_snr)
        return Rician(mean_snr * (1 - self._scattered), mean_snr * self._scattered)

    def draw(
        self, round_: int, time_s: float, clients: Ints, fading: Fading, power_w: Floats, subchannels: int | None = None
    ) -> ChannelState:
        """`fading` is the clients' distribution. Without `subchannels`, the caller wants only each client's SNR."""
        radio, mean, shape = self.radio, fading.mean_snr, (len(clients), 1, subchannels or 1, 1)
        keys = clients if shape[2] == 1 else (clients[:, None] + (np.arange(shape[2]) << 32)).ravel()
        if isinstance(fading, Steady):
            return self._state(round_, clients, mean, np.ones(shape))
        if radio.doppler_hz is None and radio.fading == "rayleigh" and radio.knows_channel:
            gain = -np.log(uniform(self.seed, Purpose.FADE, round_, keys)).reshape(shape)
            phases = lambda: self._waves(round_, time_s, keys)[0].reshape(shape)  # noqa: E731
            return self._state(round_, clients, mean, gain, coefficients=phases)
        parts = np.split(keys, range(_AT_ONCE, len(keys), _AT_ONCE))
        now, then = np.concatenate([self._waves(round_, time_s, part) for part in parts], axis=1)
        direct, scattered = np.sqrt(1 - self._scattered), self._scattered
        true = (direct + np.sqrt(scattered) * now).reshape(shape)
        state = self._state(round_, clients, mean, np.abs(true) ** 2, coefficients=lambda: true)
        if radio.knows_channel:
            return state
        from scipy.special import j0

        noise = 0.0 if radio.estimate_noise_db is None else 10 ** (radio.estimate_noise_db / 10)
        error = _gaussian(self.seed, (Purpose.ESTIMATE, Purpose.ESTIMATE_PHASE), round_, keys)
        seen = (np.sqrt(scattered) * then + np.sqrt(noise) * error).reshape(shape)
        state.estimated = self._state(
            round_, clients, mean, np.abs(direct + seen) ** 2, coefficients=lambda: direct + seen
        )
        # The truth and the estimate are jointly Gaussian, so given one, the other is Gaussian about a fixed wave.
        covariance = scattered * j0(2 * np.pi * (radio.doppler_hz or 0.0) * radio.estimate_age_s)
        factor = covariance / (scattered + noise)
        fixed, rest = np.abs(direct + factor * seen[:, 0, 0, 0]) ** 2, max(scattered - factor * covariance, 1e-16)
        state.given_estimate = Rician(mean * fixed, mean * rest)
        return state

    def _state(self, round_: int, clients: Ints, mean_snr: Floats, gain: Floats, **more: Any) -> ChannelState:
        more.setdefault("serving_cell", np.zeros(len(clients), np.int64))
        means = mean_snr[:, None] if gain.shape[1] == 1 else np.broadcast_to(mean_snr[:, None], gain.shape[:2])
        return ChannelState(
            mean_snr=means, gain=gain, clients=clients, seed=self.seed, round=round_, noise_w=self.noise_w, **more
        )

    def _waves(self, round_: int, time_s: float, keys: Ints) -> list[Complexes]:
        """The scattered wave as it is now, and as it was when it was estimated."""
        if self.radio.doppler_hz is None:
            return [_gaussian(self.seed, (Purpose.FADE, Purpose.FADE_PHASE), round_, keys)] * 2
        return _jakes(self.seed, keys, self.radio.doppler_hz, [time_s, time_s - self.radio.estimate_age_s])

    @property
    def _scattered(self) -> float:
        """The share of the mean gain that fades."""
        return 1.0 if self.radio.fading == "rayleigh" else 1 / (1 + 10 ** (self.radio.k_factor_db / 10))


@dataclass(frozen=True, kw_only=True)
class PlacedChannel(ChannelModel):
    """Clients stand in a cell, and their mean SNR is P g / N for the gain g of their path."""

    cell: Cell
    fleet_size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        check_cell(self.cell)

    def distribution(self, round_: int, time_s: float, clients: Ints, power_w: Floats) -> Fading:
        return self.about(power_w * mean_gain(self.cell, self.seed, self.fleet_size, clients) / self.noise_w)


@dataclass(frozen=True, kw_only=True)
class TracedChannel(ChannelModel):
    """Client k has trace k. If there are more clients than traces, the traces go round again."""

    traces: Traces

    def distribution(self, round_: int, time_s: float, clients: Ints, power_w: Floats) -> Fading:
        return self._empirical.take(clients % len(self._samples))

    def draw(
        self, round_: int, time_s: float, clients: Ints, fading: Fading, power_w: Floats, subchannels: int | None = None
    ) -> ChannelState:
        """One sample a round, in order, from a random start and round again at the end. It stands as the mean."""
        starts = uniform(self.seed, Purpose.TRACE_START, 0, clients)
        traces = (self._samples[client % len(self._samples)] for client in clients.tolist())
        snr = [own[(int(start * len(own)) + round_) % len(own)] for own, start in zip(traces, starts, strict=True)]
        return self._state(round_, clients, np.array(snr), np.ones((len(clients), 1, 1, 1)))

    @cached_property
    def _samples(self) -> list[Floats]:
        return [from_decibels(levels_db) for levels_db in self.traces.snr_db]

    @cached_property
    def _empirical(self) -> Empirical:
        return Empirical.of(self._samples, np.arange(len(self._samples)))


def _gaussian(seed: int, purposes: tuple[Purpose, Purpose], round_: int, clients: Ints) -> Complexes:
    """Circular, of unit power."""
    power, phase = (uniform(seed, purpose, round_, clients) for purpose in purposes)
    return np.asarray(np.sqrt(-np.log(power)) * np.exp(2j * np.pi * phase))


def _jakes(seed: int, clients: Ints, doppler_hz: float, times_s: list[float]) -> list[Complexes]:
    """Waves from all around, each with a lasting phase. The sum is a function of time alone, with no recursion.

    It has unit power, is Gaussian but for a term in 1 / 128, and has the autocorrelation J0(2 pi f_d t).
    """
    waves = np.arange(_SINUSOIDS)
    angles = np.pi * (waves + uniform(seed, Purpose.WAVE_ANGLE, 0, clients)[:, None]) / _SINUSOIDS
    phases = uniform(seed, Purpose.WAVE_PHASE, 0, clients[:, None] * _SINUSOIDS + waves)
    shifts_hz = doppler_hz * np.cos(angles)
    return [np.exp(2j * np.pi * (shifts_hz * t + phases)).sum(axis=1) / np.sqrt(_SINUSOIDS) for t in times_s]
