"""Cohorts to test on, and ways to drive the command."""

import contextlib
import copy
import dataclasses
import io
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

from fadeline import CellsView, InstantaneousView, StatisticalView, load_scenario
from fadeline.access.fdma import Fdma
from fadeline.channel.state import ChannelState
from fadeline.cli import app
from fadeline.radio.fading import Empirical, Rayleigh, Rician, Steady
from fadeline.radio.link import Link
from fadeline.scenario.run_spec import RunSpec
from fadeline.schemes.registry import BUILT_IN, Scheme
from fadeline.simulation.inputs import Inputs
from fadeline.simulation.run import turns
from fadeline.simulation.spec import spec_of
from fadeline.store.state import RunState
from fadeline.traits import Trait

ROOT = Path(__file__).parent.parent
EXAMPLES = ROOT / "examples"
Image.new("1", (1, 1)).save(_blank := io.BytesIO(), "png")
BLANK = _blank.getvalue()
"""It stands in for a figure, which is slow to draw."""
FLEET = EXAMPLES / "fleet.csv"
FDMA_SCHEMES = [
    name
    for name, scheme in BUILT_IN.items()
    if scheme.access in ("fdma", "ideal")
    and Scheme.find(name).view is not CellsView
    and {Trait.READS_NORMS, Trait.SETS_PAYLOAD, Trait.NEEDS_SURFACE}.isdisjoint(scheme.traits)
]
LINKS = [Link(), Link(snr_bandwidth_hz=5e6), Link(None, 2.0, 4.0), Link(5e6, 2.0, 4.0)]
DISTRIBUTIONS = ["rayleigh", "rician", "steep", "measured", "steady"]
SMALL = {"rounds": 4, "network.clients": 12, "network.per_round": 5, "network.bandwidth": "1 MHz"}
SMALL |= {"network.deadline": "8 s", "learning.local_epochs": 1, "learning.workers": 1}


def _common(n, bandwidth_hz, deadline_s, payload_bits, weights, link):
    return {
        "clients": np.arange(n),
        "bandwidth_hz": bandwidth_hz,
        "deadline_s": deadline_s,
        "payload_bits": np.full(n, payload_bits, dtype=float),
        "weights": np.full(n, weights, dtype=float),
        "link": link,
        "max_power_w": 0.5,
    }


def instantaneous(snr, compute_s, bandwidth_hz=50e6, deadline_s=5.0, payload_bits=47e6, weights=1.0, link=LINKS[0]):
    common = _common(len(snr), bandwidth_hz, deadline_s, payload_bits, weights, link)
    return InstantaneousView(**common, snr=np.array(snr, dtype=float), compute_s=np.array(compute_s, dtype=float))


def energetic(n, seed, **changes):
    """Phones whose computing and sending cost about as much as each other."""
    rng = np.random.default_rng(seed)
    cycles, cpu_hz = rng.uniform(1e9, 3e9, n), rng.uniform(1e9, 2e9, n)
    fields = _common(n, 30e6, 5.0, rng.uniform(10e6, 30e6, n), 1.0, LINKS[0]) | {"capacitance": 1e-28}
    fields |= {"snr": 10 ** rng.uniform(0.3, 3, n), "cycles": cycles, "cpu_hz": cpu_hz, "compute_s": cycles / cpu_hz}
    return InstantaneousView(**fields | {"max_power_w": rng.uniform(0.1, 0.5, n)} | changes)


def fading(distribution, mean):
    if distribution == "measured":
        rng = np.random.default_rng(0)
        samples = [10 ** (np.rint(10 * np.log10(each) + rng.normal(0, 4, 12)) / 10) for each in mean]
        return Empirical.of(samples, np.arange(len(mean)))
    scattered = {"rician": 0.2, "steep": 1e-3}.get(distribution)
    return (
        Rician(mean * (1 - scattered), mean * scattered)
        if scattered
        else {"rayleigh": Rayleigh, "steady": Steady}[distribution](mean)
    )


def statistical(
    mean_snr,
    cycles,
    cpu=(2e6, 3e6),
    bandwidth_hz=50e6,
    deadline_s=5.0,
    payload_bits=47e6,
    weights=1.0,
    link=LINKS[0],
    distribution=DISTRIBUTIONS[0],
):
    n = len(mean_snr)
    return StatisticalView(
        **_common(n, bandwidth_hz, deadline_s, payload_bits, weights, link),
        fading=fading(distribution, np.array(mean_snr, dtype=float)),
        cycles=np.full(n, cycles, dtype=float),
        cpu_min_hz=np.full(n, cpu[0], dtype=float),
        cpu_max_hz=np.full(n, cpu[1], dtype=float),
    )


@st.composite
def cohorts(draw, most=8, weighted=False, links=LINKS[:1], distributions=DISTRIBUTIONS[:1]):
    """A true view and its distributions. Values often repeat, and range from nobody being able to everybody."""
    n = draw(st.integers(1, most))

    def column(common, low, high):
        return np.array(draw(st.lists(st.sampled_from(common) | st.floats(low, high), min_size=n, max_size=n)))

    snr, compute_s = 10 ** (column([0.0, 10.0], -15, 45) / 10), column([0.0, 1.0, 4.0, 5.0], 0.01, 5.5)
    shared = {
        "bandwidth_hz": 10 ** draw(st.sampled_from([7.3, 7.7]) | st.floats(5, 10)),
        "weights": column([0.0, 1.0, 2.0, 3.0], 0.1, 10) if weighted else 1.0,
        "link": draw(st.sampled_from(links)),
    }
    cpu = draw(st.sampled_from([(2e6, 3e6), (2.5e6, 2.5e6), (1e5, 1e7)]))
    return instantaneous(snr, compute_s, **shared), statistical(
        snr, compute_s * 2.5e6, cpu, **shared, distribution=draw(st.sampled_from(distributions))
    )


check = Fdma().check


def channel_of(view):
    """The one that a view which was built by hand believes in."""
    snr = view.snr if isinstance(view, InstantaneousView) else view.mean_snr
    return ChannelState.known(snr).on(view.link, view.bandwidth_hz, view.max_power_w)


def judge(allocation, view):
    return Fdma().play(allocation, view, channel_of(view))


def score(allocation, view):
    return Fdma().score(allocation, view, channel_of(view))


def in_time(scheme, view):
    return judge(check(scheme(view), view), view).active


def radio_run(preset, scheme, **overrides):
    scenario = load_scenario(preset, overrides)
    return RunSpec(scenario, Scheme.find(scheme), Inputs().fleet(scenario), Inputs().hooks(scenario))


def play(preset, scheme, rounds, /, **overrides):
    """The rounds' transfers. A synchronous one also has its `cohort`, and as `truth` a view with the true channels."""
    radio, played = radio_run(preset, scheme, **overrides).start_radio(), []
    for _ in range(rounds):
        played.append(last := radio.play_next())
        if cohort := getattr(radio, "cohort", None):
            last.cohort, true = cohort, copy.copy(cohort)
            true.channel = dataclasses.replace(cohort.channel, estimated=None)
            last.truth = dataclasses.replace(radio._access.view(InstantaneousView, true))
    return played


def trained(pool, settings, scheme="ideal"):
    """The state after one run of the demo."""
    spec = spec_of(load_scenario("demo", settings), Scheme.find(scheme), True, Inputs())
    list(turns(spec, state := RunState(), pool))
    return state


def statistics_of(played):
    """The statistical view of a round that was played."""
    return dataclasses.replace(played.cohort.view(StatisticalView))


def fadeline(*arguments):
    """The command, in this process."""
    return CliRunner().invoke(app, [str(argument) for argument in arguments], catch_exceptions=False)


def flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


def run_files(folder):
    """The bytes of every run's files."""
    paths = (path for path in Path(folder).glob("*-seed*/*") if not path.name.startswith("."))
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


@contextlib.contextmanager
def process(*arguments, **options):
    """A Python process that is ended, with all that it started, on the way out."""
    started = subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options)
    try:
        yield started
    finally:
        with contextlib.suppress(psutil.NoSuchProcess), started:
            if started.poll() is None:
                for member in [*psutil.Process(started.pid).children(recursive=True), started]:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        member.kill()


def wait_until(condition, seconds=90):
    stop_at = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < stop_at, "it never happened"
        time.sleep(0.01)
    return result


def is_gone(member):
    try:
        return member.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
