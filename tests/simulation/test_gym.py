import runpy

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from support import EXAMPLES, SMALL

from fadeline import InputError, run
from fadeline.gym import AllocationEnv


def cheapest_half(observation):
    shares = observation[:, 0] * (observation[:, 1] <= np.median(observation[:, 1]))
    return np.concatenate([shares, np.full(len(shares), 0.5)])


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"overrides": {"energy.total": 4, "network.availability": 0.2}, "power_control": True},
        {"overrides": SMALL, "train": True},
    ],
)
def test_gymnasiums_checker_passes(options):
    with AllocationEnv(**options) as env:
        check_env(env, skip_render_check=True)


def test_a_policy_earns_as_a_scheme_what_it_earned_in_the_environment():
    settings, rewards = {"rounds": 12, "energy.total": 2}, []
    with AllocationEnv("demo", settings, power_control=True) as env:
        (observation, _), is_over = env.reset(seed=7), False
        while not is_over:
            observation, reward, _, is_over, _ = env.step(cheapest_half(observation))
            rewards.append(reward)
        with pytest.raises(InputError, match="the episode has ended"):
            env.step(env.action_space.sample())
    results = run(schemes=env.as_scheme(cheapest_half), overrides=settings | {"seed": 7}, train=False, report=False)
    assert results.rounds["active"].tolist() == rewards and len(set(rewards)) > 1
    assert set(results.clients["power_w"]) == {0.25}


def test_the_reward_is_the_users_and_episodes_differ():
    with AllocationEnv(reward=lambda outcome: -outcome.energy_j.sum()) as env:
        first, second = env.reset()[0], env.reset()[0]
        _, reward, _, _, info = env.step(np.ones(10))
        assert reward == -info["energy_j"].sum() < 0 and (first != second).any()
        with pytest.raises(InputError, match="must be 10 numbers"):
            env.step(np.ones(3))


MODES = {
    "ofdma": {"radio.access": "ofdma", "ofdma.blocks": 4},
    "aircomp": {"radio.access": "aircomp", "aircomp.subchannels": 8, "network.availability": 0.1},
    "sdma": {"radio.access": "sdma", "radio.antennas": 8},
    "beam": {"radio.access": "aircomp", "aircomp.subchannels": 2, "radio.antennas": 3},
    "own": {"radio.access": f"{EXAMPLES}/noma.py:Noma"},
}


@pytest.mark.parametrize("mode", MODES)
def test_every_access_mode_gives_as_a_scheme_what_it_gave_in_the_environment(mode):
    settings, rewards = MODES[mode] | {"rounds": 6, "seed": 3}, []
    with AllocationEnv("demo", settings, power_control=mode == "ofdma") as env:
        check_env(env, skip_render_check=True)

        def policy(observation):
            return np.resize(observation[:, 2] * (observation[:, 3] < 0.7), env.action_space.shape)

        observation, _ = env.reset(seed=3)
        while len(rewards) < 6:
            observation, reward, *_ = env.step(policy(observation))
            rewards.append(reward)
    results = run(schemes=env.as_scheme(policy), overrides=settings, train=False, report=False)
    assert results.rounds["active"].tolist() == rewards and sum(rewards)
    with pytest.raises(InputError, match="is for another radio"):
        run(schemes=env.as_scheme(policy), overrides=MODES["ofdma" if mode != "ofdma" else "aircomp"], train=False)


def test_blocks_go_to_the_best_sum_of_scores_and_none_to_a_score_of_zero():
    scores = np.zeros((10, 4))
    scores[0, :2], scores[1, 0], scores[2, 1] = (0.9, 0.8), 0.7, 0.1  # taking the highest score first would give 1.0
    with AllocationEnv("demo", MODES["ofdma"]) as env:
        env.reset(seed=0)
        allocation = env.as_scheme(lambda observation: scores.ravel())(env.simulation.observe())
    assert allocation.block.tolist() == [1, 0, *[-1] * 8]


def test_over_the_air_an_action_is_a_share_of_the_power_that_inverts_the_channel():
    errors = []
    with AllocationEnv("demo", {"radio.access": "aircomp"}, reward=lambda outcome: -outcome.measures["sum_mse"]) as env:
        env.reset(seed=0)
        view = env.simulation.observe()
        power_w = env.as_scheme(lambda observation: np.linspace(0, 1, 10))(view).power_w
        for share in (0.01, 1):
            env.reset(seed=0)
            errors.append(-env.step(np.full(10, share))[1])
    np.testing.assert_allclose(power_w.sum(axis=1), np.linspace(0, 1, 10) * view.max_power_w)
    assert np.ptp(view.amplitude(power_w)[-1][power_w[-1] > 0]) < 1e-9 and errors[1] < errors[0]


def test_environments_run_side_by_side():
    envs = gymnasium.vector.SyncVectorEnv(
        [lambda: AllocationEnv("demo", {"rounds": 2, "network.availability": 0.2})] * 2
    )
    envs.reset(seed=0)
    steps = [envs.step(np.ones((2, 10))) for _ in range(4)]
    envs.close()
    ended = [truncated.tolist() for _, _, _, truncated, _ in steps]
    assert not any(terminated.any() for _, _, terminated, _, _ in steps)
    assert ended == [[False, False], [True, True], [False, False], [False, False]]


def test_the_last_observation_is_that_of_the_round_that_would_follow():
    seen = []
    for rounds in (2, 3):
        with AllocationEnv("demo", {"rounds": rounds}) as env:
            env.reset(seed=4)
            seen.append([env.step(np.ones(10))[0] for _ in range(2)])
    np.testing.assert_array_equal(*seen)


def test_unseeded_copies_play_other_episodes_unless_their_overrides_have_a_seed():
    def first_seed(overrides):
        with AllocationEnv("demo", overrides) as env:
            return env.reset()[1]["seed"]

    assert first_seed(None) != first_seed(None) and first_seed({"seed": 5}) == 5


def test_it_takes_no_render_mode_but_none_and_gives_no_nan_reward():
    with AllocationEnv(render_mode=None, reward=lambda outcome: outcome.accuracy) as env:
        env.reset(seed=0)
        with pytest.raises(InputError, match="reward of round 1 is nan"):
            env.step(np.ones(10))
    with pytest.raises(TypeError, match="draws nothing"):
        AllocationEnv(render_mode="rgb_array")


@pytest.mark.slow
def test_the_examples_policy_learns_to_beat_equal_shares_and_never_the_optimum():
    active = runpy.run_path(EXAMPLES / "learn_to_allocate.py")["main"](steps=4000, seeds=2)
    assert active["uniform"] + 1 < active["learned"] <= active["icsi-optimal"]
