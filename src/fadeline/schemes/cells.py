"""Schemes where there are several cells: any scheme once in each cell, and two that see all the cells."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fadeline.arrays import Bools, Floats, Ints
from fadeline.errors import InputError, SchemeError
from fadeline.schemes.allocation import Allocation
from fadeline.schemes.declaration import BuiltIn
from fadeline.schemes.outcome import Outcome
from fadeline.schemes.policy import Policy
from fadeline.schemes.views import InstantaneousView, View
from fadeline.streams import Purpose, key

_BLOCK_HZ = 180e3
_MARGIN = 1 + 1e-9


def rows_by_cell(cell: Ints) -> dict[int, Ints]:
    """For each cell that has a client, their places in the round."""
    return {each: np.flatnonzero(cell == each) for each in np.unique(cell).tolist()}


@dataclass(frozen=True, kw_only=True, eq=False)
class CellsView(InstantaneousView):
    """All the cells at once, under FDMA. `bandwidth_hz` is what each cell has, and `snr` allows for no interference.

    `interference` is [clients, cells]: a client's power at each other base station on its band, at full power, over
    the noise of a cell's bandwidth. With imperfect CSI it is the mean. `path_loss_db` is that to its own.
    """

    interference: Floats
    path_loss_db: Floats

    def sinr(self, power_w: ArrayLike | None = None) -> Floats:
        """On the scale of `snr`, while all send at these powers, with interference spread evenly over the band."""
        shares = self._power_share(power_w) * np.ones(len(self))
        return np.asarray(self.snr * shares / (1 + (shares @ self.interference)[self.cell]))

    def equal_shares_hz(self, among: ArrayLike = True) -> Floats:
        """Each cell's bandwidth, shared equally among its clients in the mask."""
        mask = np.broadcast_to(among, len(self)) * 1.0
        return np.asarray(mask * self.bandwidth_hz / np.maximum(np.bincount(self.cell, mask), 1)[self.cell])


@dataclass(frozen=True, eq=False)
class ByCell(Allocation):
    """What a scheme has returned in each cell."""

    parts: dict[int, object] = field(default_factory=dict)


class InEachCell:
    """A scheme that runs once in each cell, with a state for each. What they log is averaged."""

    def __init__(self, load: Callable[[], Policy], cells: int) -> None:
        self._policies, self._rows = [load() for _ in range(cells)], dict[int, Ints]()

    def decide(self, view: View) -> ByCell:
        self._rows = rows_by_cell(view.cell)
        return self._ask(Policy.decide, view)

    def probe(self, view: View) -> ByCell:
        return self._ask(Policy.probe, view)

    def observe(self, outcome: Outcome) -> dict[str, float]:
        logs, none = [], np.empty(0, np.int64)
        for cell, policy in enumerate(self._policies):
            rows = self._rows.get(cell, none)
            own: dict[str, Any] = {
                name: getattr(outcome, name)[rows] for name in ("clients", "active", "energy_j", "loss")
            }
            logs.append(policy.observe(replace(outcome, **own)))
        self._rows, names = {}, dict.fromkeys(name for log in logs for name in log)
        return {name: float(np.mean([log[name] for log in logs if name in log])) for name in names}

    def _ask(self, ask: Callable[[Policy, View], object], view: View) -> ByCell:
        parts, settings = {}, dict[str, Floats]()
        for cell, rows in rows_by_cell(view.cell).items():
            vars(own := view._of(rows))["rng_key"] = key(view.rng_key, Purpose.SCHEME, 0, cell)
            parts[cell] = answer = ask(self._policies[cell], own._copy())
            try:
                chosen = (
                    own.given(answer.settings)._chosen if isinstance(answer, Allocation) and answer.settings else {}
                )
            except InputError as error:
                raise SchemeError(f"returned settings that cannot be used: {error}") from None
            for name, values in chosen.items():
                settings.setdefault(name, view.settings[name])[rows] = values
        return ByCell(parts=parts, settings=settings or None)


def fractional_power(view: CellsView, p0_dbm: float = -90.0, alpha: float = 1.0) -> Allocation:
    """Equal shares, at 3GPP's power in dBm: min(full, P0 + alpha x path loss + 10 log10(blocks of 180 kHz))."""
    bandwidth_hz = view.equal_shares_hz()
    wanted_w = 1e-3 * 10 ** ((p0_dbm + alpha * view.path_loss_db) / 10) * bandwidth_hz / _BLOCK_HZ
    return Allocation(bandwidth_hz, power_w=np.minimum(wanted_w, view.max_power_w))


def least_power(view: CellsView) -> Allocation:
    """Equal shares, at the least powers with which all end at the deadline (Foschini and Miljanic's fixed point).

    While no such powers exist, the client that is furthest from its target is left out.
    """
    sending = view.slack_s > 0
    most = np.minimum(view.affordable_s() / np.maximum(view.slack_s, 1e-100), 1.0)
    while sending.any():
        bandwidth_hz = view.link.granted_hz(view.equal_shares_hz(sending))
        target = view.link.required_snr(
            view.payload_bits / np.maximum(view.slack_s, 1e-100), np.maximum(bandwidth_hz, 1e-9)
        )
        alone = np.where(sending, np.minimum(_MARGIN * target / view.snr, 1e100), 0.0)
        if (shares := _least_shares(view, alone, most, sending)) is not None:
            return Allocation(bandwidth_hz, power_w=shares * view.max_power_w)
        disturbed = 1 + (np.minimum(alone, most) @ view.interference)[view.cell]
        sending[np.argmax(sending * alone * disturbed / np.maximum(most, 1e-100))] = False
    return Allocation(np.zeros(len(view)))


def _least_shares(view: CellsView, alone: Floats, most: Floats, sending: Bools) -> Floats | None:
    """A client needs `alone` times its cell's rise over the noise, u = 1 + M u. Only a positive u can be met."""
    if (alone > most).any():
        return None
    cells = view.interference.shape[1]
    coupling = view.interference.T @ (alone[:, None] * (view.cell[:, None] == np.arange(cells)))
    rise = np.linalg.lstsq(np.eye(cells) - coupling, np.ones(cells))[0]
    shares = alone * rise[view.cell]
    is_met = (rise > 0).all() and np.allclose(rise, 1 + coupling @ rise) and (shares <= most)[sending].all()
    return shares if is_met else None


SCHEMES = (BuiltIn("fractional-power", fractional_power), BuiltIn("least-power", least_power))
