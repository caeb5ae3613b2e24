"""Scores that are not luck, at a cost in proportion to the run."""

import gc
import weakref
from functools import partial

import gymnasium as gym
import pytest
from probes import TINY_MLP, Corridor, Counter, Showing, rows

import headstart
from headstart.learning.replay import Replay

EVALUATED = TINY_MLP | {"eval_episodes": 4}
TINY_ATARI = TINY_MLP | {"encoder": "conv:4:8:4,dense:8", "eval_epsilon": 0, "num_envs": 1, "statistics_samples": 8}


class Coin(Showing):
    """Whatever is done, half of the episodes score 1."""

    def __init__(self):
        super().__init__(gym.spaces.Discrete(1))

    def step(self, action):
        return 0, float(self.np_random.random() < 0.5), True, False, {}


def test_the_last_and_the_best_score_come_from_many_fresh_episodes(tmp_path):
    run = headstart.train(Coin, tmp_path, steps=3000, eval_every=50, **EVALUATED | {"eval_episodes": 6})
    assert max(row["score"] for row in rows(run, "evaluations.csv")) > 0.8
    assert (run.score_episodes, run.score_error) == (200, pytest.approx(0.035, abs=0.002))
    assert (run.score, run.best_score) == pytest.approx((0.5, 0.5), abs=0.1)


def test_luck_does_not_stop_a_run(tmp_path):
    run = headstart.train(
        Coin, tmp_path, steps=2000, eval_every=100, stop_score=0.75, **EVALUATED | {"eval_episodes": 10}
    )
    assert max(row["games"] for row in rows(run, "evaluations.csv")) > 10
    assert run.steps == 2000


def test_an_early_stop_is_confirmed_as_thoroughly_as_a_later_one(tmp_path):
    given = EVALUATED | {"eval_episodes": 10, "eval_growth": 0.35, "stop_score": 0.2}
    run = headstart.train(Coin, tmp_path, steps=2000, eval_every=400, **given)
    assert (run.steps < 100, run.score_episodes) == (True, 200)


@pytest.mark.parametrize(("steps", "most"), [(200, 5_000), (8_000, 30_000)])
def test_an_endless_env_costs_in_proportion_to_the_run(tmp_path, steps, most):
    played = []

    class Endless(Counter):
        def step(self, action):
            played.append(action)
            return super().step(action)

    run = headstart.train(partial(Endless, truncates=False), tmp_path, steps=steps, **EVALUATED | {"eval_episodes": 10})
    assert len(played) < most  # training, the probe and the fitting of the normaliser included
    assert {row["score"] for row in rows(run, "evaluations.csv")} == {max(200, steps // 20)}


def test_long_episodes_that_end_by_themselves_are_played_out(tmp_path):
    run = headstart.train(partial(Counter, lengths=(900,)), tmp_path, steps=100, **EVALUATED | {"eval_episodes": 1})
    assert run.score == 900


def only_ever(action, game, folder, **given):
    agent = headstart.load(headstart.train(f"ALE/{game}-v5", folder, steps=20, **TINY_ATARI | given))
    agent.network.top.layers["head"].bias.data[agent.action_names.index(action)] = 1e6
    return agent


def test_a_breakout_agent_that_never_serves_is_served_for_except_under_paper(tmp_path):
    result = headstart.evaluate(only_ever("NOOP", "Breakout", tmp_path / "fast"), episodes=6)
    assert (result.cut_short, max(result.lengths) < 300) == (0, True)
    agent = only_ever(
        "NOOP", "Breakout", tmp_path / "paper", preset="paper", warmup_steps=8, replay_size=99, max_episode_steps=700
    )
    assert headstart.evaluate(agent, episodes=1).lengths == [700]


def test_training_serves_too(tmp_path):
    given = {"steps": 400, "epsilon_start": 0, "learning_rate": 0, "method": "finetune"}
    source = only_ever("NOOP", "Breakout", tmp_path / "source")
    assert (
        len(rows(headstart.train("BreakoutNoFrameskip-v4", tmp_path / "run", sources=source, **TINY_ATARI | given))) > 1
    )


@pytest.mark.parametrize(("game", "most"), [("Tennis", 1_500), ("Frostbite", 5_000)])
def test_a_stalled_episode_is_cut_short(tmp_path, game, most):
    result = headstart.evaluate(only_ever("UP" if game == "Frostbite" else "NOOP", game, tmp_path), episodes=1)
    assert (result.cut_short, result.lengths[0] < most) == (1, True)


@pytest.mark.parametrize("method", ["dqn", "iterative-practice", "kickstart", "nested"])
def test_a_finished_run_frees_its_replay_at_once(tmp_path, monkeypatch, method):
    replays, make = weakref.WeakSet(), Replay.__init__
    monkeypatch.setattr(Replay, "__init__", lambda replay, *more: make(replay, *more) or replays.add(replay))
    gc.disable()
    try:
        sources = [headstart.train("CartPole-v1", tmp_path / "source", steps=100, **EVALUATED)]
        given = {"sources": sources} if method in ("kickstart", "nested") else {}
        headstart.train("CartPole-v1", tmp_path / "run", method=method, steps=200, **EVALUATED | given)
        assert not list(replays)
    finally:
        gc.enable()


@pytest.mark.parametrize("method", ["dqn", "iterative-practice", "kickstart", "nested"])
def test_no_method_opens_more_envs_than_were_asked_for(tmp_path, method):
    class Rig(Corridor):
        in_use = False

        def __init__(self):
            assert not Rig.in_use, "the simulator is already connected"
            super().__init__(length=2)
            Rig.in_use = True

        def close(self):
            Rig.in_use = False

    given = TINY_MLP | {"num_envs": 1, "steps": 300}
    if method in ("kickstart", "nested"):
        given["sources"] = headstart.train(Rig, tmp_path / "source", **given | {"learning_rate": 0.02})
    assert headstart.train(Rig, tmp_path / "run", method=method, **given).steps == 300


def test_early_evaluations_can_come_closer_together(tmp_path):
    given = TINY_MLP | {"steps": 640, "eval_every": 160, "eval_growth": 0.5, "eval_episodes": 1}
    steps = [row["step"] for row in rows(headstart.train(Counter, tmp_path, **given), "evaluations.csv")]
    assert steps == [0, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640]
