"""The figure of a plan: what is reached against the bandwidth, the deadline or the sites."""

from collections.abc import Callable
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from fadeline.report.style import Chart
from fadeline.store.files import write_file
from fadeline.units import FREQUENCY, TIME

_AXES: dict[str, tuple[float, str, Callable[[float], str]]] = {
    "bandwidth_hz": (1e6, "Bandwidth (MHz)", FREQUENCY.show),
    "deadline_s": (1, "Deadline (s)", TIME.show),
    "sites": (1, "Sites", "{:g} sites".format),
}


def plot_tradeoff(
    path: Path,
    table: pd.DataFrame,
    scheme: str,
    answer: float,
    active: float,
    confidence: float | None,
    frontier: pd.DataFrame | None,
    point: tuple[float, float],
) -> None:
    """`table` is `Plan.tradeoff()`. Below it goes any `Plan.frontier()`, with the answer's deadline and bandwidth."""
    x, y = table.columns[0], table.columns[-1]
    scale, label, show = _AXES[x]

    def draw(figure: Figure) -> None:
        axes, *below = figure.subplots(1 + (frontier is not None), squeeze=False)[:, 0]
        axes.plot(table[x] / scale, table[y], color="#0072B2", label=scheme.rpartition(":")[2].lstrip("_"))
        axes.axhline(confidence or active, color="0.4", linestyle=":", label="target")
        axes.axvline(answer / scale, color="black", linestyle="--", label=show(answer))
        axes.set(xlabel=label, ylabel="Mean active clients" if y == "active" else f"Probability of at least {active:g}")
        figure.legend(loc="outside upper center", ncols=3)
        if frontier is not None:
            met = frontier[frontier["bandwidth_hz"] < 20 * point[1]]  # it soars where computing fills the round
            below[0].plot(met["deadline_s"], met["bandwidth_hz"] / 1e6, color="#0072B2", marker=".")
            below[0].plot(point[0], point[1] / 1e6, "k*", markersize=8)
            below[0].set(xlabel="Deadline (s)", ylabel="Least bandwidth (MHz)", ylim=(0, None))

    height_in = 2.6 if frontier is None else 4.6
    write_file(path, *Chart("tradeoff", scheme, table, draw, height_in).render(path.suffix[1:].lower()))
