"""What the page's map and its slider over rounds are drawn from: one seed of each line, thinned to a fixed size."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fadeline.report.labels import for_page
from fadeline.store.runs import RunFolder

_MOST_LINES, _MOST_CLIENTS, _MOST_ROWS, _MOST_PLACES = 12, 40, 15_000, 1500
_TIMES = ("snr_db", "bandwidth_hz", "compute_s", "start_s", "end_s")


def plain(values: Any) -> list[float | None]:
    """To five digits, as JSON holds numbers."""
    return [float(f"{each:.5g}") if math.isfinite(each) else None for each in np.asarray(values, float).tolist()]


def explorer_of(runs: pd.DataFrame, rounds: pd.DataFrame, clients: pd.DataFrame) -> tuple[dict[str, Any], str]:
    """All three have lines, and are at one point of any sweep. Returns the data, and a text on what it leaves out."""
    lines = list(runs["line"].unique())
    firsts = runs.sort_values("seed", kind="stable").drop_duplicates("line").set_index("line").loc[lines[:_MOST_LINES]]
    chosen = firsts.reset_index()[["line", "seed"]]
    rounds, clients = rounds.merge(chosen), clients.merge(chosen)
    shown = clients.groupby(["line", "round"], sort=False).head(_MOST_CLIENTS)
    step = math.ceil(max(len(shown), 1) / _MOST_ROWS)
    some = shown[(shown["round"] - 1) % step == 0].reindex(columns=list({*shown, "reason", "began_s"}))
    found = [
        {"label": for_page(line), "rounds": _rounds(rounds[rounds["line"] == line], some[some["line"] == line])}
        | _map(clients[clients["line"] == line], RunFolder(Path(run["folder"])).record() or {})
        for line, run in firsts.iterrows()
    ]
    notes = [f"This is seed {' and '.join(map(str, firsts['seed'].unique()))}."]
    notes += [f"To keep the page small, it has one round in {step}."] * (step > 1)
    notes += [f"It has the first {_MOST_LINES} of {len(lines)} lines."] * (len(lines) > _MOST_LINES)
    notes += [f"It has the first {_MOST_CLIENTS} clients of a round."] * (len(shown) < len(clients))
    notes += [f"The map has at most {_MOST_PLACES:,} places."] * any(each.get("is_thinned") for each in found)
    return {"lines": found, "steps": sorted(set(some["round"].tolist()))}, " ".join(notes)


def _rounds(rounds: pd.DataFrame, clients: pd.DataFrame) -> dict[int, Any]:
    clock = rounds.set_index("round").reindex(columns=["deadline_s", "downlink_s"])
    reasons = (
        clients["reason"].astype(object).fillna("missed").where(clients["active"] == 0, "")
    )  # an older run stored none
    return {
        int(number): {"clients": list(map(str, rows["client"])), "reasons": reasons[rows.index].tolist()}
        | dict(zip(clock.columns, plain(clock.loc[number]), strict=True))
        | {name: plain(rows[name]) for name in _TIMES}
        for number, rows in clients.groupby("round")
    }


def _map(clients: pd.DataFrame, record: dict[str, Any]) -> dict[str, Any]:
    """A client that stands still has one place, and a moving one has its place in each round that selected it."""
    if "x_m" not in clients or not len(placed := clients.dropna(subset="x_m")):
        return {}
    share = placed.groupby("client")["active"].mean()
    places = placed.drop_duplicates(["client", "x_m", "y_m"])
    each = _MOST_PLACES // min(len(share), _MOST_PLACES)
    kept = places[places["client"].isin(share.index[:_MOST_PLACES])].groupby("client").head(each)
    paths = [
        {
            "client": str(client),
            "share": round(float(share[client]), 3),
            "x": plain(rows["x_m"]),
            "y": plain(rows["y_m"]),
        }
        for client, rows in kept.groupby("client")
    ]
    is_thinned = len(kept) < len(places)
    return {"paths": paths, "sites": record.get("sites", []), "is_thinned": is_thinned}


def reasons_table(clients: pd.DataFrame) -> pd.DataFrame:
    """For each line, the share of its selections that ended in each way."""
    known = clients.reindex(columns=["line", "active", "reason"])
    ending = known["reason"].astype(object).fillna("not stored").where(known["active"] == 0, "arrived")
    table = pd.crosstab(known["line"], ending, normalize="index").reindex(known["line"].unique())
    return table[sorted(table.columns, key=lambda name: name != "arrived")].reset_index()
