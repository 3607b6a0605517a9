"""The figures of antennas, surfaces, NOMA, mobility and retransmission, in docs/uplinks, and their speed.

    taskset -c 0 python benchmarks/space.py [speed] [sdma] [beams] [surface] [noma] [mobility] [factory] ...

All play the radio alone. `speed` and `beams` need CVXPY.
"""

import statistics
import sys
import time

import numpy as np
import pandas as pd
from uplinks import RUNS, publish

import fadeline
from fadeline.schemes.registry import Scheme
from fadeline.schemes.solvers.beams import best_beams, gains, leading_beam, relaxation_bound
from fadeline.simulation.inputs import Inputs
from fadeline.simulation.spec import spec_of


def sweep(name, preset, key, values, methods=None, settings=None, seeds=8):
    overrides = {"rounds": 10, "schemes": []} | ({"methods": methods} if methods else {}) | (settings or {})
    options = {"seeds": seeds, "train": False, "report": False, "progress": False, "out": RUNS / name}
    runs = fadeline.run(preset, overrides=overrides, vary={key: values}, **options).runs
    publish(name, runs.assign(scheme=runs["method"]), key, "mean_active")


def sdma():
    methods = {
        f"Full power, {each.upper()}": {"scheme": "full-power", "sdma.receiver": each} for each in ("mmse", "zf", "mrc")
    }
    methods["Greedy admission, MMSE"] = {"scheme": "greedy-admission"}
    methods["FDMA, optimal"] = {"scheme": "icsi-optimal", "radio.access": "fdma"}
    sweep("sdma", "massive-mimo", "radio.antennas", [4, 8, 16, 32, 64], methods)


def surface():
    methods = {"Searched, 1 bit": {"scheme": "icsi-surface", "ris.bits": 1}}
    sweep("surface", "surface", "ris.elements", [10, 20, 40, 80], methods, seeds=5)


def noma():
    methods = {"NOMA, residual 0.05": {"scheme": "noma-optimal", "radio.access": "noma", "noma.residual": 0.05}}
    sweep("noma", "noma", "network.payload", [2e6, 5e6, 10e6, 20e6, 40e6], methods)


def mobility():
    methods = {"icsi-optimal, at random": {"scheme": "icsi-optimal"}}
    sweep("mobility", "highway", "mobility.speed", [5, 10, 20, 30, 40], methods, seeds=5)


def factory():
    methods = {each: {"scheme": each} for each in ("uniform", "icsi-optimal", "scsi-optimal")}
    sweep("factory", "factory", "radio.antennas", [1, 2, 4, 8], methods, seeds=5)


def retransmission():
    sweep("retransmission", "retransmission", "ofdma.error_threshold", [0.5, 1.08, 2, 4, 8])


def channels(count):
    return np.random.default_rng(0).standard_normal((count, 20, 12)).view(complex) / np.sqrt(2)


class Relaxation:
    """The problem is built once, so CVXPY spends its time in the solver."""

    def __init__(self, solver="CLARABEL"):
        import cvxpy

        self.matrix, self.level = cvxpy.Variable((6, 6), hermitian=True), cvxpy.Variable()
        self.real, self.imaginary = cvxpy.Parameter((20, 36)), cvxpy.Parameter((20, 36))
        parts = (cvxpy.vec(part(self.matrix), order="C") for part in (cvxpy.real, cvxpy.imag))
        heard = self.real @ next(parts) - self.imaginary @ next(parts)
        limits = [self.matrix >> 0, cvxpy.real(cvxpy.trace(self.matrix)) == 1, heard >= self.level]
        self.problem, self.solver = cvxpy.Problem(cvxpy.Maximize(self.level), limits), solver

    def solve(self, h):
        products = np.einsum("ki,kj->kij", h.conj(), h).reshape(20, 36)
        self.real.value, self.imaginary.value = products.real, products.imag
        return self.problem.solve(self.solver)

    def best_drawn(self, h, rng):
        values, vectors = np.linalg.eigh(self.matrix.value)
        drawn = (rng.standard_normal((100, 12)).view(complex) * np.sqrt(np.maximum(values, 0))) @ vectors.T
        return gains(drawn / np.linalg.norm(drawn, axis=1, keepdims=True), h).min(axis=1).max()


def beams():
    """The share of channels in which all 20 clients meet Yang et al.'s 1 / |m^H h|^2 <= gamma."""
    rng, relaxation, rows = np.random.default_rng(1), Relaxation(), []
    for place, h in enumerate(channels(200)):
        weakest = {
            "Relaxation (a bound)": relaxation.solve(h),
            "Local search": gains(best_beams(h[None], rng)[0], h).min(),
        }
        weakest |= {"Best of 100 draws": relaxation.best_drawn(h, rng), "Eigenvector": gains(leading_beam(h), h).min()}
        for gamma_db in range(-5, 7):
            rows += [(name, place % 5, gamma_db, gain >= 10 ** (-gamma_db / 10)) for name, gain in weakest.items()]
    x, y = "Limit on the error, gamma (dB)", "Share in which all 20 fit"
    table = pd.DataFrame(rows, columns=["scheme", "seed", x, y])
    publish("beams", table.groupby(["scheme", "seed", x], sort=False, as_index=False).mean(), x, y)


def timed(function, *arguments):
    began = time.perf_counter()
    return function(*arguments), time.perf_counter() - began


def round_ms(preset, scheme, settings, rounds=30):
    scenario = fadeline.load_scenario(preset, {"compute.samples_per_client": 36} | settings)
    radio = spec_of(scenario, Scheme.find(scheme), False, Inputs()).start_radio()
    return 1e3 * statistics.median(timed(radio.play_next)[1] for _ in range(rounds))


def speed():
    for scheme in ("full-power", "greedy-admission"):
        spent = round_ms("massive-mimo", scheme, {"radio.antennas": 64, "network.per_round": 32})
        print(f"sdma, 64 antennas and 32 clients, {scheme}: {spent:.1f} ms a round")
    rng, relaxation, rows = np.random.default_rng(1), Relaxation(), []
    for h in channels(60):
        (beam, ours_s), (_, again_s) = timed(best_beams, h[None], rng), timed(relaxation.solve, h)
        bound, anew_s = timed(lambda h=h: Relaxation().solve(h))
        found = gains(beam[0], h).min()
        rows.append((ours_s, anew_s, again_s, found / relaxation.best_drawn(h, rng), relaxation_bound(h) / bound - 1))
    ours_s, anew_s, again_s, over_draws, off = np.array(rows).T
    print(
        f"A beam for 20 clients and 6 antennas: {1e3 * np.median(ours_s):.2f} ms. CVXPY takes "
        f"{np.median(anew_s / ours_s):.1f} times as long, or {np.median(again_s / ours_s):.1f} with the problem built. "
        f"Its gain over the best of 100 draws: median {np.median(over_draws):.2f}, least {over_draws.min():.4f}. "
        f"Our bound is within {np.abs(off).max():.1g} of CVXPY's."
    )
    for model in ("waypoint", "road"):
        few, many = (
            round_ms("highway", "uniform", {"mobility.model": model, "network.clients": n}) for n in (200, 10**5)
        )
        print(f"{model}: {few:.1f} ms a round with 200 clients, and {many / few:.2f} times that with 100,000")


if __name__ == "__main__":
    for name in sys.argv[1:] or ["speed", "sdma", "beams", "surface", "noma", "mobility", "factory", "retransmission"]:
        globals()[name]()
