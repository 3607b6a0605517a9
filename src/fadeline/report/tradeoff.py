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


def plot_tradeoff(path: Path, table: pd.DataFrame, scheme: str, answer: float, active: float, goal: float) -> None:
    """`table` is `Plan.tradeoff()`, and `goal` the height that its last column must reach."""
    x, y = table.columns[0], table.columns[-1]
    scale, label, show = _AXES[x]

    def draw(figure: Figure) -> None:
        axes = figure.subplots()
        axes.plot(table[x] / scale, table[y], color="#0072B2", label=scheme.rpartition(":")[2].lstrip("_"))
        axes.axhline(goal, color="0.4", linestyle=":", label="target")
        axes.axvline(answer / scale, color="black", linestyle="--", label=show(answer))
        axes.set(xlabel=label, ylabel="Mean active clients" if y == "active" else f"Probability of at least {active:g}")
        figure.legend(loc="outside upper center", ncols=3)

    write_file(path, *Chart("tradeoff", scheme, table, draw).render(path.suffix[1:].lower()))
