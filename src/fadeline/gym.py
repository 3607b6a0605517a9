"""Allocation as a Gymnasium environment, for learning a scheme. It needs the extra `gym`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fadeline.arrays import Floats
from fadeline.errors import InputError
from fadeline.scenario.loading import Source
from fadeline.schemes import AirCompView, Allocation, BlockView, InstantaneousView, Outcome
from fadeline.simulation.simulation import Simulation
from fadeline.traits import Trait

try:
    import gymnasium
except ImportError:
    raise ImportError('fadeline.gym needs Gymnasium. In the checkout, run: pip install ".[gym]"') from None

__all__ = ["AllocationEnv"]

Observation = NDArray[np.float32]
FEATURES = ("selected", "required_bandwidth", "snr", "compute_time", "energy_left")


def active_count(outcome: Outcome) -> float:
    return float(outcome.active.sum())


class _NoRendering(InputError, TypeError):
    """Stable-Baselines3 asks for a render mode, and asks again without one if it gets a TypeError."""


class AllocationEnv(gymnasium.Env[Observation, ArrayLike]):
    """An episode is one run of the scenario, and a step is one round, decided on instantaneous CSI.

    An observation has a row for each of the `network.per_round` places, clipped to [0, 1]: whether a client fills it,
    its required bandwidth over the total, (its SNR in dB + 40) / 100, its compute time over the deadline, and its
    energy left over its budget. An action has a number in [0, 1] for each place, and the bandwidth is shared in
    proportion to those. With `power_control`, as many numbers follow, which are the shares of full power.

    Under OFDMA, the required bandwidth is over one block's, and a row goes on with the SINR on each block, scaled as
    the SNR is. An action scores each place on each block, place by place. The blocks are given out so that the scores'
    sum is the highest, and a score of 0 wins none.

    Over the air, the second number is the time of the sum over the time that computing leaves. An action is each
    client's share of its power, which it spends on inverting the sub-channels above `aircomp.threshold`.
    `outcome.measures` then has the `sum_mse`. Under any other access mode, a client whose number is 0 is silent.

    `reward` is given the round's outcome, and by default counts the active clients. The last round is a time limit, so
    an episode is truncated, and never terminated.
    """

    def __init__(
        self,
        scenario: Source = "demo",
        overrides: Mapping[str, Any] | None = None,
        train: bool = False,
        *,
        reward: Callable[[Outcome], float] = active_count,
        power_control: bool = False,
        render_mode: None = None,
    ) -> None:
        if render_mode is not None:
            raise _NoRendering(f"render_mode is {render_mode!r}, but this environment draws nothing. Give None.")
        if not callable(reward):
            raise InputError(f"reward is {reward!r}. Give a function that takes an Outcome and returns a number.")
        self.simulation, self._reward = Simulation(scenario, overrides, train), reward
        self._first_seed = self.simulation.scenario.seed if "seed" in (overrides or {}) else None
        places, energy = self.simulation.scenario.network.per_round, self.simulation.scenario.energy
        budget_j = min(energy.per_round_j or np.inf, energy.total_j or np.inf)
        try:
            if self.simulation.scenario.ris.elements:
                raise InputError("An action has no phases, so it cannot use ris.elements. Step a Simulation.")
            if self.simulation.scenario.cell.sites != 1:
                raise InputError("An action shares out one cell's uplink, so cell.sites must be 1. Step a Simulation.")
            if Trait.POISSON in self.simulation.scenario.traits:
                raise InputError(
                    "An action has a fixed size, so network.selection cannot be poisson. Step a Simulation."
                )
            view = self.simulation._view()
            self._coding = _CODINGS.get(type(view), _Shares)(view, places, power_control, budget_j)
        except BaseException:
            self.simulation.close()
            raise
        self.observation_space = gymnasium.spaces.Box(0.0, 1.0, (places, self._coding.features), np.float32)
        self.action_space = gymnasium.spaces.Box(0.0, 1.0, (self._coding.size,), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """The episode meets the draws of a run with this seed. Without one, it has a random seed.

        A `seed` among the environment's overrides stands in for that of the first reset.
        """
        if options:
            raise InputError("reset takes no options. Give settings to the environment, as its overrides.")
        seed, self._first_seed = self._first_seed if seed is None else seed, None
        super().reset(seed=seed)
        self.simulation.restart(int(self.np_random.integers(2**32, 2**62)) if seed is None else seed)
        return self._observe(), {"seed": self.simulation.scenario.seed}

    def step(self, action: ArrayLike) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        """The info has the outcome's arrays, padded to the places, and its accuracy if the round was evaluated."""
        if self.simulation.done:
            raise InputError("Cannot step: the episode has ended. Call reset() to begin another.")
        outcome = self.simulation.step(self._coding.allocation(action, self.simulation._view()))
        info: dict[str, Any] = {"round": outcome.round, "elapsed_s": outcome.elapsed_s}
        for name, empty in (("clients", -1), ("active", False), ("energy_j", 0.0)):
            missing = self._coding.places - len(values := getattr(outcome, name))
            info[name] = np.append(values, [empty] * missing) if missing else values
        info |= {} if math.isnan(outcome.accuracy) else {"accuracy": outcome.accuracy}
        if not math.isfinite(reward := float(self._reward(outcome))):
            raise InputError(
                f"The reward of round {outcome.round} is {reward}. An outcome's accuracy is NaN without train=True "
                "and in rounds that are not evaluated, and so is the loss of a client that did not train and arrive."
            )
        return self._observe(), reward, False, self.simulation.done, info

    def close(self) -> None:
        self.simulation.close()

    def as_scheme(
        self, policy: Callable[[Observation], ArrayLike], name: str = "learned"
    ) -> Callable[[InstantaneousView], Allocation]:
        """A scheme for `run`, which shows the policy this environment's observations and applies its actions."""
        coding = self._coding

        def scheme(view: InstantaneousView) -> Allocation:
            return coding.allocation(policy(coding.observation(view)), view)

        scheme.__name__ = name
        return scheme

    def _observe(self) -> Observation:
        """After the last round too, so that a learner can bootstrap."""
        return self._coding.observation(self.simulation._view())


class _Shares:
    """Between a view and an observation, and between an action and an allocation of bandwidth."""

    def __init__(self, first: Any, places: int, power_control: bool, budget_j: float) -> None:
        self.places, self._power_control, self._budget_j, self._kind = places, power_control, budget_j, type(first)
        self.features, self.size = len(FEATURES), places * (1 + power_control)

    def observation(self, view: Any) -> Observation:
        """A place that nobody fills is all zeros."""
        if (count := len(view)) > self.places:
            raise InputError(f"The policy has {self.places} places, but {count} clients are selected.")
        if type(view) is not self._kind:
            raise InputError("The policy is for another radio.access than this run's.")
        energy = view.energy_left_j / self._budget_j if self._budget_j < math.inf else view.energy_left_j > 0
        columns, rows = np.empty((self.features, count)), np.zeros((self.places, self.features), np.float32)
        columns[0], columns[2], columns[3], columns[4] = 1, _scaled(view.snr), view.compute_s / view.deadline_s, energy
        self._describe(view, columns)
        rows[:count] = np.minimum(np.maximum(columns, 0.0), 1.0).T
        return rows

    def allocation(self, action: ArrayLike, view: Any) -> Allocation:
        values = np.minimum(np.maximum(np.asarray(action, dtype=float), 0.0), 1.0)
        if values.shape != (self.size,) or math.isnan(values.sum()):
            raise InputError(
                f"An action must be {self.size} numbers from 0 to 1, with no NaN, but it has shape {values.shape}."
            )
        if not self._power_control:
            return self._granted(values, None, view)
        return self._granted(values[: -self.places], values[-self.places :][: len(view)] * view.max_power_w, view)

    def _describe(self, view: Any, columns: Floats) -> None:
        """Fill in the features that depend on the access mode."""
        columns[1] = view.required_bandwidth() / view.bandwidth_hz

    def _granted(self, values: Floats, power_w: Floats | None, view: Any) -> Allocation:
        shares = values[: len(view)]
        return Allocation(shares / (shares.sum() or 1.0) * view.bandwidth_hz, power_w=power_w)


class _Blocks(_Shares):
    """The blocks go to the places so that the sum of their scores is the highest. A score of zero wins no block."""

    def __init__(self, first: BlockView, places: int, power_control: bool, budget_j: float) -> None:
        super().__init__(first, places, power_control, budget_j)
        self.features, self.size = len(FEATURES) + first.blocks, places * (first.blocks + power_control)

    def _describe(self, view: BlockView, columns: Floats) -> None:
        if len(columns) != len(FEATURES) + view.blocks:
            raise InputError(f"The policy has {len(columns) - len(FEATURES)} blocks, but the run has {view.blocks}.")
        columns[1], columns[len(FEATURES) :] = view.required_bandwidth() / view.block_hz, _scaled(view.sinr.T)

    def _granted(self, values: Floats, power_w: Floats | None, view: BlockView) -> Allocation:
        from scipy.optimize import linear_sum_assignment

        scores, block = values.reshape(self.places, -1)[: len(view)], np.full(len(view), -1)
        holders, blocks = linear_sum_assignment(scores, maximize=True)
        block[holders] = np.where(scores[holders, blocks] > 0, blocks, -1)
        return Allocation(block=block, power_w=power_w)


class _Powers(_Shares):
    """Over the air, each client spends its share of its power on inverting the sub-channels above the threshold."""

    def __init__(self, first: AirCompView, places: int, power_control: bool, budget_j: float) -> None:
        if power_control:
            raise InputError("Over the air an action is already the clients' powers. Leave power_control out.")
        super().__init__(first, places, power_control, budget_j)

    def _describe(self, view: AirCompView, columns: Floats) -> None:
        columns[1] = view.air_s / np.maximum(view.slack_s, 1e-100)

    def _granted(self, values: Floats, power_w: Floats | None, view: AirCompView) -> Allocation:
        view = view.through()
        fades = view.subchannel_snr / view.mean_snr[:, None]
        inverse = np.divide(1, fades, out=np.zeros_like(fades), where=fades > view.threshold)
        spread = inverse / np.maximum(inverse.sum(axis=1, keepdims=True), 1e-100)
        return Allocation(power_w=spread * (values[: len(view)] * view.power_limit_w)[:, None], beam=view.beam)


_CODINGS: dict[type, type[_Shares]] = {BlockView: _Blocks, AirCompView: _Powers}


def _scaled(snr: Floats) -> Floats:
    """From -40 dB to 60 dB."""
    return np.asarray(0.1 * np.log10(snr + 1e-30) + 0.4)
