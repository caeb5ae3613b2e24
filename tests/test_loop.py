"""Counting and probe envs through the real loop."""

from functools import partial

import numpy as np
import pytest
import torch
from probes import TINY_MLP, Corridor, Counter, assert_twins, fetch, rows, saved_state

import headstart
from headstart.envs import atari
from headstart.envs.stepping import Outcome
from headstart.methods.configure import Request, new_config
from headstart.methods.registry import find_method
from headstart.training.run import Run

PROBE = TINY_MLP | {"steps": 2400, "gamma": 0.9, "steps_per_update": 2, "target_sync_steps": 16, "learning_rate": 0.01}


def stored(env, steps, tmp_path, window=1, **settings):
    """Every transition in the replay after some steps."""
    config, _ = new_config(Request(tmp_path, env, settings=TINY_MLP | {"warmup_steps": 99} | settings))
    run = Run(tmp_path, config, [])
    find_method("dqn").recipe(run)
    loop = run.components["training"].loop
    games = []
    while loop.steps < steps:
        games += loop.advance(steps)[0]
    return fetch(loop.actors[0].replay, torch.arange(steps), window), games


def pairs(batch):
    return list(zip(batch.stacks.flatten().tolist(), batch.next_stacks.flatten().tolist(), strict=True))


@pytest.mark.parametrize(("terminates", "value"), [(False, 10), (True, 1 / (1 - 0.9 * 0.8))])
def test_a_time_limit_does_not_end_the_bootstrap(tmp_path, terminates, value):
    env = partial(Counter, lengths=(5,), stride=0, terminates=terminates, truncates=not terminates)
    headstart.train(env, tmp_path, n_step=1, huber_delta=100, **PROBE)
    np.testing.assert_allclose(headstart.load(tmp_path).q_values([0.0]), value, rtol=0.1)


def test_ending_on_the_last_allowed_step_is_one_episode_with_no_bootstrap(tmp_path):
    batch, games = stored(partial(Counter, terminates=True), 3, tmp_path, num_envs=1, gamma=0.5, max_episode_steps=3)
    assert batch.discounts.tolist() == [0.5, 0.5, 0]
    assert [(game.length, game.cut_short) for game in games] == [(3, False)]


def test_the_final_observation_is_stored(tmp_path):
    batch, _ = stored(partial(Counter, starts=(0, 100)), 4, tmp_path, num_envs=1)
    assert pairs(batch) == [(0, 1), (1, 2), (2, 3), (100, 101)]


@pytest.mark.parametrize(("epsilon", "greedy_n_step", "steps"), [(1, True, 1), (1, False, 3), (0, True, 3)])
def test_a_return_stops_before_an_exploratory_action(tmp_path, epsilon, greedy_n_step, steps):
    settings = {"num_envs": 1, "epsilon_start": epsilon, "epsilon_end": epsilon, "greedy_n_step": greedy_n_step}
    batch, _ = stored(Counter, 3, tmp_path, window=3, **settings)
    assert pairs(batch)[0] == (0, steps)


def test_no_reset_is_learned_from(tmp_path):
    batch, games = stored(partial(Counter, lengths=(2, 3), terminates=True), 60, tmp_path, num_envs=3)
    assert set(pairs(batch)) == {(0, 1), (1, 2), (2, 3)}
    assert sum(game.length for game in games) == 60


@pytest.mark.parametrize("num_envs", [1, 3, 5, 20])
def test_periods_do_not_depend_on_the_number_of_envs(tmp_path, num_envs):
    settings = TINY_MLP | {"num_envs": num_envs, "steps_per_update": 4, "target_sync_steps": 6, "warmup_steps": 0}
    result = headstart.train(Counter, tmp_path, steps=120, **settings)
    assert (result.steps, result.updates) == (120, 30)
    assert saved_state(tmp_path)["training"]["loop"]["learner"]["terms"]["td"]["syncs"] == 20


def test_a_game_of_three_lives_is_one_game_with_its_raw_score(tmp_path, monkeypatch):
    steps = iter(range(1, 100))

    def receive(lane):
        step = next(steps)
        return Outcome(np.zeros((84, 84), np.uint8), 10.0 * (step % 2 == 0), step == 6, False, step % 2 == 0)

    monkeypatch.setattr(atari.AtariEmulator, "send", lambda lane, action: None)
    monkeypatch.setattr(atari.AtariEmulator, "receive", receive)
    batch, games = stored("ALE/Breakout-v5", 6, tmp_path, num_envs=1, gamma=0.5)
    assert [(game.score, game.length) for game in games] == [(30, 6)]
    assert batch.returns.tolist() == [0, 1] * 3
    assert batch.discounts.tolist() == [0.5, 0] * 3


def test_a_real_lost_life_ends_the_bootstrap_but_not_the_game(tmp_path):
    batch, games = stored("BreakoutNoFrameskip-v4", 700, tmp_path, num_envs=1, warmup_steps=1000)
    assert (batch.discounts[: games[0].length] == 0).sum() == 5


def test_rewards_are_clipped_on_atari_only(tmp_path):
    batch, _ = stored(partial(Counter, reward=7.0), 2, tmp_path)
    assert batch.returns.tolist() == [7, 7]


def test_an_env_with_no_end_is_cut_short_at_the_cap(tmp_path):
    settings = TINY_MLP | {"eval_episodes": 2, "max_episode_steps": 30}
    headstart.train(partial(Counter, truncates=False), tmp_path, steps=200, **settings)
    result = headstart.evaluate(tmp_path, episodes=3)
    assert (result.scores, result.cut_short, result.max_episode_steps) == ([30, 30, 30], 3, 30)
    assert {row["cut_short"] for row in rows(tmp_path, "evaluations.csv")} == {2}
    assert {row["cut_short"] for row in rows(tmp_path)} == {1}


def test_evaluation_does_not_favour_short_games(tmp_path):
    headstart.train(partial(Counter, lengths=(1, 9), terminates=True), tmp_path, steps=50, **TINY_MLP)
    assert headstart.evaluate(tmp_path, episodes=128).scores == [1] * 64 + [9] * 64


def test_evaluating_changes_nothing_that_is_learned(tmp_path):
    for episodes in (0, 3):
        settings = TINY_MLP | {"eval_episodes": episodes, "eval_every": 70}
        headstart.train("CartPole-v1", tmp_path / str(episodes), steps=400, **settings)
    assert headstart.load(tmp_path / "0").digest() == headstart.load(tmp_path / "3").digest()
    assert [row["step"] for row in rows(tmp_path / "3", "evaluations.csv")] == [0, 70, 140, 210, 280, 350, 400]


def test_evaluation_by_steps_counts_the_games_and_ends_with_a_test(tmp_path):
    settings = TINY_MLP | {"eval_episodes": 1, "eval_steps": 120, "test_episodes": 10}
    result = headstart.train(Counter, tmp_path, steps=100, **settings)
    assert {row["games"] for row in rows(tmp_path, "evaluations.csv")} == {40}
    assert result.test_score == 3


def test_a_run_stops_at_its_episodes_or_its_score(tmp_path):
    assert headstart.train(Counter, tmp_path / "a", steps=900, max_episodes=8, **TINY_MLP).steps == 24
    settings = PROBE | {"eval_episodes": 1, "eval_every": 100, "stop_score": 3}
    result = headstart.train(partial(Corridor, length=3), tmp_path / "b", **settings)
    assert result.score == 3
    assert result.steps < 2400


def test_worker_processes_change_nothing(tmp_path):
    for workers in (False, True):
        headstart.train("CartPole-v1", tmp_path / str(workers), steps=300, env_workers=workers, **TINY_MLP)
    assert_twins(tmp_path / "False", tmp_path / "True")


def test_neighbouring_seeds_share_no_games(tmp_path):
    first = [stored("CartPole-v1", 4, tmp_path, seed=seed)[0].stacks.flatten().tolist() for seed in (0, 1)]
    assert not set(first[0]) & set(first[1])


def test_training_leaves_the_global_generators_and_threads_alone(tmp_path):
    before = torch.get_rng_state(), np.random.get_state()[1].copy(), torch.get_num_threads()
    headstart.train("CartPole-v1", tmp_path, method="practice", steps=200, **TINY_MLP | {"threads": 2})
    assert torch.equal(before[0], torch.get_rng_state())
    assert np.array_equal(before[1], np.random.get_state()[1])
    assert before[2] == torch.get_num_threads()
