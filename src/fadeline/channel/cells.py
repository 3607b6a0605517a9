"""Several base stations: where they stand, which one a client joins, and what the others hear of it."""

import functools
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from fadeline.arrays import Complexes, Floats, Ints
from fadeline.channel.keys import Cell
from fadeline.channel.mobility import KNOTS, MovingChannel
from fadeline.channel.models import PlacedChannel
from fadeline.channel.paths import Whereabouts
from fadeline.channel.placement import bearing, distance_m, gain_at
from fadeline.channel.state import ChannelState, Links
from fadeline.errors import InputError
from fadeline.part import Part
from fadeline.radio.fading import Fading
from fadeline.streams import Purpose, uniform
from fadeline.traits import Trait

if TYPE_CHECKING:
    from fadeline.scenario.schema import Scenario

_SIXTH = np.exp(1j * np.pi / 3)
_REPEATS = {7: (2, 1), 19: (3, 2)}  # the step, in sites along two axes, after which the cluster tiles the plane
_COLOURING = {1: 0, 3: 2, 7: 3}  # a site q, r has the band (q + this r) mod the reuse
_CELL_STEP = 0x2545F4914F6CDD1D  # large and odd, so that its multiples meet no other key
_DECISIONS, _LOOK_BACK = 32, 48  # on handovers: for each spacing that the fastest travels, and before a round
_MOST_LINKS, _MOST_MOVING_LINKS, _MOST_CLIENTS, _MOST_DECISIONS = 10**7, 4096, 2000, 500_000


@dataclass(frozen=True, eq=False)
class Sites:
    """Positions are complex numbers, in metres. Under wrap-around a client has a copy at each of `shifts`."""

    positions: Complexes
    bands: Ints
    reuse: int
    shifts: Complexes = field(default_factory=lambda: np.zeros(1, complex))
    band_shifts: Ints = field(default_factory=lambda: np.zeros(1, np.int64))
    """By how much the band of a cell's copy differs from its own, as it would in an endless network."""

    @classmethod
    def hexagonal(cls, count: int, spacing_m: float, reuse: int) -> Self:
        if reuse not in _COLOURING:
            raise InputError(f"Hexagonal sites take a cell.reuse of 1, 3 or 7, and not {reuse}.")
        grid = [(q, r) for q in range(-2, 3) for r in range(-2, 3)]
        steps, (q, r) = [(0, 0)], _REPEATS[count]
        for _ in range(6):
            steps, (q, r) = [*steps, (q, r)], (-r, q + r)
        near = np.array(sorted(grid, key=lambda at: at[0] ** 2 + at[0] * at[1] + at[1] ** 2)[:count])
        places, colours = spacing_m * np.array([1, _SIXTH]), np.array([1, _COLOURING[reuse]])
        return cls(near @ places, near @ colours % reuse, reuse, np.array(steps) @ places, np.array(steps) @ colours)

    @classmethod
    def given(cls, positions_m: Floats, reuse: int) -> Self:
        """The bands go round in the order of the sites."""
        if len(np.unique(positions_m, axis=0)) < len(positions_m):
            raise InputError("Two of cell.sites stand at the same place.")
        if reuse > len(positions_m):
            raise InputError(f"cell.reuse is {reuse}, but there are only {len(positions_m)} sites.")
        return cls(positions_m @ np.array([1, 1j]), np.arange(len(positions_m)) % reuse, reuse)

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def wraps(self) -> bool:
        return len(self.shifts) > 1

    @property
    def spacing_m(self) -> float:
        return float(np.median(np.sort(np.abs(self.positions - self.positions[:, None]))[:, 1]))

    def offsets(self, ground: Complexes) -> Complexes:
        """From each site to the nearest copy of each place, as [..., sites]."""
        every = (ground[..., None] - self.positions)[..., None] + self.shifts
        return np.take_along_axis(every, np.abs(every).argmin(axis=-1)[..., None], axis=-1)[..., 0]

    def interfering_m(self, ground: Complexes, cell: Ints) -> Floats:
        """[clients, sites]: the distance of a client's nearest copy on a site's band, or infinity if it has none."""
        clients = np.arange(len(cell))
        at_home = self.positions[cell] + self.offsets(ground)[clients, cell]
        every = np.abs((at_home[:, None] - self.positions)[..., None] + self.shifts)
        same = (self.bands[cell][:, None, None] + self.band_shifts - self.bands[:, None]) % self.reuse == 0
        same[clients, cell] = False
        return np.asarray(np.where(same, every, np.inf).min(axis=2))


@dataclass(frozen=True, kw_only=True)
class _AmongSites(PlacedChannel):
    """A client's link to its own base station is drawn as in one cell. Those to the others have Rayleigh fading."""

    sites: Sites
    interferes: bool = True
    """False only for the bound from which a plan's search begins."""

    @property
    def draws_ahead(self) -> bool:
        return False

    def _keys(self, clients: Ints) -> Ints:
        return np.asarray(clients[:, None] + np.arange(len(self.sites)) * _CELL_STEP)

    def _gains(self, ground_m: Floats, height_m: Floats, sight: Floats, shadow: Floats) -> Floats:
        is_heard = np.isfinite(ground_m)
        places = np.stack(np.broadcast_arrays(np.where(is_heard, ground_m, 1.0), 0.0, height_m[..., None]), axis=-1)
        return gain_at(self.cell, places, sight, shadow, self.cell.min_distance_m * (self.table is None)) * is_heard

    def _linked(self, state: ChannelState, places: Floats, cell: Ints, slow: Any, power_w: Floats, fades: bool) -> None:
        distances_m = self.sites.interfering_m(places[:, 0] + 1j * places[:, 1], cell)
        mean = self._gains(distances_m, places[:, 2], *slow) * (self.interferes * power_w / self.noise_w)[:, None]
        keys = self._keys(state.clients)[..., None] + (np.arange(state.gain.shape[2]) << 32)
        drawn = -np.log(uniform(self.seed, Purpose.INTERFERER, state.round, keys)) if fades else np.ones(keys.shape)
        state.links, state.places = Links(cell, mean, drawn), places


@dataclass(frozen=True, kw_only=True)
class CellularChannel(_AmongSites):
    """Clients stand still, and join the base station with the best mean gain. Every link has its own shadowing."""

    def places(self, time_s: float, clients: Ints) -> Floats:
        """The clients are dealt out to the sites in turn. Each stands in that site's hexagon, or in a ring about it."""
        if self.table is not None:
            return self.table[clients]
        if self.sites.wraps:
            side, along, across = (uniform(self.seed, Purpose.PLACE, axis, clients) for axis in (1, 2, 3))
            corner = self.sites.spacing_m / np.sqrt(3) * np.exp(1j * np.pi / 6) * _SIXTH ** (2 * np.floor(3 * side))
            ground = corner * (along + across * _SIXTH**2)  # a hexagon is three rhombi
        else:
            ground = distance_m(self.cell, self.seed, clients) * np.exp(1j * bearing(self.seed, clients))
        ground = ground + self.sites.positions[clients % len(self.sites)]
        return np.column_stack([ground.real, ground.imag, np.full(len(clients), self.cell.ue_height_m)])

    def cells(self, time_s: float, clients: Ints) -> Ints:
        return np.asarray(self._to_every_site(clients)[0].argmax(axis=1))

    def distribution(self, round_: int, time_s: float, clients: Ints, power_w: Floats) -> Fading:
        return self.about(power_w * self._to_every_site(clients)[0].max(axis=1, initial=0.0) / self.noise_w)

    def draw(
        self, round_: int, time_s: float, clients: Ints, fading: Fading, power_w: Floats, subchannels: int | None = None
    ) -> ChannelState:
        state = super().draw(round_, time_s, clients, fading, power_w, subchannels)
        gains, places, slow = self._to_every_site(clients)
        self._linked(state, places, gains.argmax(axis=1), slow, power_w, self.radio.fading != "none")
        return state

    def _to_every_site(self, clients: Ints) -> tuple[Floats, Floats, tuple[Floats, Floats]]:
        from scipy.special import ndtri

        places, keys = self.places(0.0, clients), self._keys(clients)
        slow = uniform(self.seed, Purpose.LINE_OF_SIGHT, 0, keys), ndtri(uniform(self.seed, Purpose.SHADOWING, 0, keys))
        ground_m = np.abs(self.sites.offsets(places[:, 0] + 1j * places[:, 1]))
        return self._gains(ground_m, places[:, 2], *slow), places, slow

    def _bearing(self, time_s: float, clients: Ints) -> Floats:
        gains, places, _ = self._to_every_site(clients)
        offsets = self.sites.offsets(places[:, 0] + 1j * places[:, 1])
        return np.asarray(np.angle(offsets[np.arange(len(clients)), gains.argmax(axis=1)]))


class _Followed(NamedTuple):
    """Some moving clients over one round."""

    cell: Ints
    gain: Floats
    """[clients, knots], towards whichever base station serves it then."""
    slow: tuple[Floats, Floats]
    """Every link's draws for its line of sight and its shadowing. These and `cell` are those of the round's start."""
    handovers_s: Floats
    """[clients, decisions]: when it hands over, counted from the round's start. It is infinite where it stays."""


@dataclass(frozen=True, kw_only=True)
class MovingCellularChannel(_AmongSites, MovingChannel):
    """A client hands over once another base station is better by the margin, and then sends nothing for a moment.

    That is decided at fixed times, and a client's cell is found by following its path from some way back, so it is a
    function of time alone. Other cells hear it with its mean gain at the round's start, since an upload averages over
    its fades.
    """

    @property
    def step_s(self) -> float:
        """Between two decisions."""
        return self.sites.spacing_m / _DECISIONS / max(self.paths.fastest_m_per_s, 1e-3)

    def cells(self, time_s: float, clients: Ints) -> Ints:
        return self._followed(time_s, clients).cell

    def distribution(self, round_: int, time_s: float, clients: Ints, power_w: Floats) -> Fading:
        return self.about(power_w * self._followed(time_s, clients).gain[:, 0] / self.noise_w)

    def draw(
        self, round_: int, time_s: float, clients: Ints, fading: Fading, power_w: Floats, subchannels: int | None = None
    ) -> ChannelState:
        state, found = (
            super().draw(round_, time_s, clients, fading, power_w, subchannels),
            self._followed(time_s, clients),
        )
        self._linked(state, self.places(time_s, clients), found.cell, found.slow, power_w, False)
        assert state.links and state.course
        in_the_round = (found.handovers_s > 0) & (found.handovers_s <= self.span_s)
        state.links = replace(state.links, handovers=in_the_round.sum(axis=1))
        state.course = replace(state.course, silent_s=functools.partial(self._silent_s, found.handovers_s))
        return state

    def _silent_s(self, handovers_s: Floats, until_s: Floats) -> Floats:
        begins_s = np.sort(handovers_s, axis=1).T[: np.isfinite(handovers_s).sum(axis=1).max(initial=0)]
        each_s = (np.clip(until_s - begin_s, 0, self.cell.handover_time_s) for begin_s in begins_s)
        return np.asarray(sum(each_s, np.zeros((len(until_s), len(handovers_s)))))

    def _gain_along(self, time_s: float, clients: Ints, knots: Whereabouts) -> Floats:
        return self._followed(time_s, clients).gain

    def _bearing(self, time_s: float, clients: Ints) -> Floats:
        x_m, y_m, _ = self.places(time_s, clients).T
        offsets = self.sites.offsets(x_m + 1j * y_m)
        return np.asarray(np.angle(offsets[np.arange(len(clients)), self.cells(time_s, clients)]))

    def _followed(self, time_s: float, clients: Ints) -> _Followed:
        if self._last.get("asked") != (time_s, clients.tobytes()):
            self._last.update(found=self._follow(time_s, clients), asked=(time_s, clients.tobytes()))
        return self._last["found"]  # type: ignore[no-any-return]

    @functools.cached_property
    def _last(self) -> dict[str, Any]:
        return {}

    def _follow(self, time_s: float, clients: Ints) -> _Followed:
        from scipy.special import ndtr

        knots_s = time_s + np.linspace(0, self.span_s, KNOTS)
        latest = np.floor(knots_s / self.step_s + 1e-9).astype(np.int64)
        decided_s = np.arange(latest[0] - _LOOK_BACK, latest[-1] + 1) * self.step_s
        places, travelled_m = self.paths.at(clients, np.append(knots_s, decided_s))
        links = self._keys(clients).ravel(), travelled_m.repeat(len(self.sites), axis=0)
        shape = len(clients), len(self.sites), places.shape[1]
        sight, shadow = (
            self.slow_noise(each, *links).reshape(shape).swapaxes(1, 2)
            for each in (Purpose.PATH_SIGHT, Purpose.PATH_SHADOWING)
        )
        ground_m, sight = np.abs(self.sites.offsets(places[..., 0] + 1j * places[..., 1])), ndtr(sight)
        at_knots, gains = np.split(self._gains(ground_m, places[..., 2], sight, shadow), [KNOTS], axis=1)
        cells, margin, rows = gains.argmax(axis=2), 10 ** (self.cell.handover_margin_db / 10), np.arange(len(clients))
        for now in range(1, cells.shape[1]):
            is_better = gains[rows, now, cells[:, now]] > margin * gains[rows, now, cells[:, now - 1]]
            cells[:, now] = np.where(is_better, cells[:, now], cells[:, now - 1])
        serving = cells[:, latest - latest[0] + _LOOK_BACK]
        own = np.take_along_axis(at_knots, serving[..., None], axis=2)[..., 0]
        handovers_s = np.where(np.diff(cells), decided_s[1:] - time_s - 1e-9 * self.step_s, np.inf)
        return _Followed(serving[:, 0], own, (sight[:, 0], shadow[:, 0]), handovers_s[:, _LOOK_BACK - 1 :])


def covered_radius_m(cell: Cell) -> float:
    """That of a disc with the area of hexagonal sites, or of the one cell."""
    assert isinstance(cell.sites, int)
    return cell.radius_m if cell.sites == 1 else float(cell.spacing_m * np.sqrt(cell.sites * np.sqrt(3) / 2 / np.pi))


def check_size(scenario: "Scenario", channel: Any, subchannels: int) -> None:
    links = scenario.network.per_round * len(channel.sites)
    if isinstance(channel, MovingCellularChannel) and links * channel.span_s / channel.step_s > _MOST_DECISIONS:
        raise InputError(
            "Clients pass too many cell.sites in one round to be followed. Lower network.deadline or network.per_round."
        )
    most = _MOST_MOVING_LINKS if Trait.MOVES in scenario.traits else _MOST_LINKS
    if scenario.network.per_round > _MOST_CLIENTS or links > most or links * subchannels > _MOST_LINKS:
        raise InputError(
            f"With several cell.sites, network.per_round may be at most {_MOST_CLIENTS:,}. Times the sites it may be "
            f"at most {most:,}, and times the sub-channels too, {_MOST_LINKS:,}."
        )


def _check(scenario: "Scenario", traits: Collection[Trait]) -> None:
    radio, cell = scenario.radio, scenario.cell
    is_placed = not scenario.network.fleet or cell.placement == "table"
    if radio.channel != "model" or radio.traces or not is_placed or cell.path_loss == "paper":
        raise InputError(
            "Several cell.sites need clients that have places, so they need a cell.path_loss other than paper, and "
            "cannot be used with radio.channel, radio.traces or a network.fleet of SNRs."
        )
    if radio.noise_density_w_per_hz is None:
        raise InputError(
            "With several cell.sites, interference is spread over a band. Set radio.noise_density, so the noise is too."
        )
    if scenario.downlink.bandwidth_hz or (
        Trait.SUBCHANNELS in scenario.traits and np.any(scenario.ofdma.interference_w)
    ):
        raise InputError(
            "With several cell.sites, interference comes from the other cells' uplinks alone. Leave out the downlink "
            "and ofdma.interference."
        )
    if Trait.WHOLE_BLOCKS in scenario.traits and cell.reuse > 1:
        raise InputError("Under nr.spacing a cell has a whole carrier, so cell.reuse must be 1.")
    if {Trait.MOVES, Trait.SUMS_IN_THE_AIR} <= scenario.traits and cell.handover_time_s:
        raise InputError(
            "Under radio.access = aircomp a handover's silence is not modelled. Set cell.handover_time to 0."
        )
    models = ("none", "trace", *["waypoint"] * isinstance(cell.sites, int))
    if scenario.mobility.model not in models:
        raise InputError(f"With these cell.sites, mobility.model must be one of {', '.join(models)}.")


_ONE_CLOCK = "Several {part} play each round together, with no surface, so they cannot be used with {other}."
PART = Part(
    "cell.sites",
    "",
    None,
    traits=(Trait.SEVERAL_CELLS,),
    refuses=dict.fromkeys((Trait.HAS_BUFFER, Trait.HAS_SURFACE), _ONE_CLOCK),
    check=_check,
)
"""It is in a run whenever there is more than one."""
