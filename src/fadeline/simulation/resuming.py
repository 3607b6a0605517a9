"""Recording a played round, and making a stored state ready to go on.

What a part of the radio keeps is never stored, since it may be any Python object, and loading such an object from a
file would run whatever the file holds. It is rebuilt by playing the stored rounds again, on the radio alone.
"""

import functools
import math
import platform
from collections.abc import Mapping, Sequence
from importlib import metadata

import numpy as np

from fadeline.access.transfers import Transfers
from fadeline.errors import FadelineError
from fadeline.radio.link import decibels
from fadeline.scenario.run_spec import RunSpec
from fadeline.scheduling.protocol import REPORTED, Protocol, Reports
from fadeline.scheduling.synchronous import Synchronous
from fadeline.store.state import CLIENT_COLUMNS, RoundRow, RunState, csv_lines, labels_of
from fadeline.traits import Trait


def record_round(
    state: RunState, played: Transfers, names: list[str] | None, reports: Reports, train_loss: float = math.nan
) -> None:
    arrivals = int(np.count_nonzero(played.active))
    state.rounds.append(
        RoundRow(len(state.rounds) + 1, arrivals, played.ends_s, train_loss, deadline_s=played.deadline_s)
    )
    state.log(played.measures)
    if state.keeps_clients:
        _record_clients(state, played, names, reports)


def _record_clients(state: RunState, played: Transfers, names: list[str] | None, reports: Reports) -> None:
    snr_db, *known_db = decibels(np.array(played.snr))
    added = {"payload_bits": played.payload_bits, **played.columns, **played.explain(), **reports}
    losses = added.pop("train_loss") if reports else np.full(len(played.clients), np.nan)
    upload = played.bandwidth_hz, played.start_s, played.end_s, played.active.astype(int)
    spent = played.compute_j, played.upload_j, losses, played.power_w, played.cpu_hz
    state.client_columns = (*CLIENT_COLUMNS, *added)
    columns = snr_db, played.compute_s, *upload, *known_db, *spent, *added.values()
    state.add_clients(len(state.rounds), labels_of(played.clients, names), *columns)


def stored_reports(state: RunState, rows: Sequence[Mapping[str, str]]) -> Reports:
    """From a round's rows of clients.csv."""
    names = filter(state.client_columns.__contains__, REPORTED)
    return {name: np.array([float(row[name] or math.nan) for row in rows]) for name in names}


def resume(spec: RunSpec, state: RunState, device: str | None) -> Protocol:
    """Returns the radio, at the round after the stored ones. Columns that were not stored are filled in."""
    state.note_environment({"device": device, "versions": _versions()})
    state.next_round_ends_s = None
    if state.rounds:  # it may have been scored only for being the last
        state.unscore()
    radio, again = spec.start_radio(), RunState()
    if isinstance(radio, Synchronous) and Trait.REMEMBERS not in radio.traits and not state.is_migrated:
        radio.skip(len(state.rounds))
        return radio
    for row, clients in zip(state.rounds, state.clients_by_round(), strict=True):
        played = radio.play_next(reports := stored_reports(state, clients))
        is_other = Trait.REMEMBERS in radio.traits and played.active.sum() != row.active
        if len(played.clients) != len(clients) or is_other:
            raise FadelineError(
                f"Round {row.round} does not play again as it was stored, so the run cannot go on. A scheme or "
                "another part of your own must draw only from the rng that it is given."
            )
        if state.is_migrated:
            record_round(again, played, spec.fleet.names, reports)
    if again.rounds:
        rows = zip(again.client_rows(), state.client_rows(), strict=True)
        state.client_lines = [csv_lines((now | stored).values() for now, stored in rows)]
        state.rounds = [
            row._replace(deadline_s=now.deadline_s) for row, now in zip(state.rounds, again.rounds, strict=True)
        ]
        state.client_columns, state.logged = again.client_columns, again.logged | state.logged
    state.is_migrated = False
    return radio


@functools.cache
def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("fadeline", "numpy", "scipy", "torch")}
    return libraries | {"python": platform.python_version()}
