import itertools
import signal
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import torch
from probes import (
    TINY_CNN,
    TINY_MLP,
    Corridor,
    Counter,
    assert_twins,
    fetch,
    rows,
    saved_state,
    through_the_corridor,
    weights,
)

import headstart
from headstart.envs.task import open_task
from headstart.errors import Stopped
from headstart.learning.replay import Replay, ReplaySpec, Transition
from headstart.learning.state import Ring
from headstart.methods.configure import Request
from headstart.methods.launch import launch
from headstart.methods.parts.stages import InStages, LearnOffline

MAZE = "headstart/Maze8-v0"
SHORT = {"steps": 160, "practice_samples": 200, "practice_updates": 10, "iterations": 2, "iteration_updates": 3}


def changed_layers(first, second):
    first, second = weights(first), weights(second)
    return {
        name.split(".")[3] for name in first if ".layers." in name and not np.array_equal(first[name], second[name])
    }


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    return headstart.train(MAZE, tmp_path_factory.mktemp("dqn"), learning_rate=0, **SHORT, **TINY_CNN)


def test_practice_hands_over_the_conv_layers_alone(tmp_path, untrained):
    result = headstart.train(MAZE, tmp_path, method="practice", learning_rate=0, **SHORT, **TINY_CNN)
    assert changed_layers(untrained, tmp_path) == {"conv1", "conv2"}
    assert changed_layers(tmp_path / "practised.safetensors", tmp_path) == {"dense1"}
    assert (result.steps, result.samples["practice"]) == (160, 200)


def test_an_mlp_hands_over_its_hidden_layers(tmp_path):
    for method in ("dqn", "practice"):
        headstart.train("CartPole-v1", tmp_path / method, method=method, learning_rate=0, **SHORT, **TINY_MLP)
    assert changed_layers(tmp_path / "dqn", tmp_path / "practice") == {"dense1", "dense2"}


def test_later_practice_moves_the_dense_layer_and_never_the_head(tmp_path, untrained):
    settings = SHORT | TINY_CNN | {"learning_rate": 0, "target_sync_steps": 10**6, "precision": "float32"}
    headstart.train(MAZE, tmp_path, method="iterative-practice", **settings)
    assert changed_layers(untrained, tmp_path) == {"conv1", "conv2", "dense1"}
    assert changed_layers(tmp_path / "practised.safetensors", tmp_path) == {"dense1"}
    target = saved_state(tmp_path)["training"]["loop"]["learner"]["terms"]["td"]["target"]
    assert np.array_equal(target["layers.dense1.weight"], weights(tmp_path)["columns.0.layers.dense1.weight"])


@pytest.mark.parametrize(("lock", "moved"), [(True, {"dense1", "head"}), (False, {"conv1", "conv2", "dense1", "head"})])
def test_practised_layers_can_be_locked(tmp_path, lock, moved):
    headstart.train(MAZE, tmp_path, method="iterative-practice", lock_practised=lock, **SHORT, **TINY_CNN)
    assert changed_layers(tmp_path / "practised.safetensors", tmp_path) == moved


def test_stretches_of_rl_can_be_counted_in_episodes(tmp_path):
    settings = SHORT | TINY_MLP | {"iteration_episodes": 20, "iterations": 9, "num_envs": 1}
    result = headstart.train(Counter, tmp_path, method="iterative-practice", **settings)
    assert result.episodes == 53
    assert saved_state(tmp_path)["practice"]["updates"] == 10 + 2 * 3


def test_the_user_is_told_how_much_practice_learned(tmp_path):
    settings = SHORT | TINY_MLP | {"practice_updates": 300}
    learned = headstart.train("CartPole-v1", tmp_path / "a", method="practice", **settings)
    idle = headstart.train("CartPole-v1", tmp_path / "b", method="practice", practice_learning_rate=0, **settings)
    assert (learned.practice_error < 0.1, learned.notes) == (True, [])
    assert idle.practice_error > 0.95
    assert "learned next to nothing" in idle.notes[0]


def test_practice_done_in_another_run_equals_a_runs_own(tmp_path):
    request = partial(Request, env="CartPole-v1", settings=SHORT | TINY_MLP)
    shared = launch(request(tmp_path / "shared", method="practice", practice_only=True))
    borrowed = launch(request(tmp_path / "borrowed", method="iterative-practice", practice_from=shared.out))
    assert_twins(borrowed.out, launch(request(tmp_path / "own", method="iterative-practice")).out)
    assert shared.steps == 0


@pytest.mark.parametrize(
    "given",
    [
        {"method": "practice"},
        {"method": "iterative-practice"},
        {"prioritized": True, "dueling": True},
        {"preset": "paper"},
    ],
    ids=str,
)
def test_a_tiny_task_is_learned_and_solved_again_after_loading(tmp_path, given):
    settings = TINY_MLP | {"steps": 2000, "steps_per_update": 2, "learning_rate": 3e-3, "target_sync_steps": 50}
    settings |= {"warmup_steps": 100, "epsilon_steps": 1000, "practice_updates": 100, "iteration_updates": 10}
    headstart.train("probes:Corridor-v0", tmp_path, env_args={"length": 4}, **settings | given)
    agent, env = headstart.load(tmp_path), Corridor(length=4)
    assert [agent.act(cell) for cell in range(4)] == env.way.tolist()


def test_practice_stops_when_its_held_out_error_stops_falling(tmp_path):
    given = TINY_MLP | {"method": "practice", "steps": 8_000, "callback": lambda event: False}
    easy = headstart.train("CartPole-v1", tmp_path / "easy", **given)
    hopeless = headstart.train("CartPole-v1", tmp_path / "hopeless", practice_learning_rate=0, **given)
    fixed = headstart.train("CartPole-v1", tmp_path / "fixed", practice_updates=10, **given)
    assert (easy.practice_error < 0.02, easy.samples["practice"] < 2_400) == (True, True)
    assert (hopeless.samples["practice"], fixed.samples["practice"]) == (600, 2_400)
    assert "learned next to nothing" in hopeless.notes[0]


def test_rl_learns_from_practices_samples_before_its_first_step(tmp_path):
    given = TINY_MLP | SHORT | {"practice_samples": 2_000, "env_args": {"length": 3}, "eval_episodes": 1}
    scores = []
    for feeds in (True, False):
        run = headstart.train(
            "probes:Corridor-v0", tmp_path / str(feeds), method="practice", practice_feeds_rl=feeds, **given
        )
        scores.append(rows(run, "evaluations.csv")[0]["score"])
    assert scores[0] == 3 > scores[1]


def test_a_run_that_is_stopped_in_every_stage_of_practice_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    given = TINY_MLP | {"method": "practice", "steps": 1_500}
    straight, stopped_in = headstart.train("CartPole-v1", tmp_path / "straight", **given), []
    for phase in (InStages, LearnOffline):

        def then_stop(self, session, advance=phase.advance, calls=itertools.count()):  # noqa: B008
            if (result := advance(self, session)) is not None and next(calls) % 7 == 0:
                stopped_in.append(type(self))
                signal.raise_signal(signal.SIGTERM)
            return result

        monkeypatch.setattr(phase, "advance", then_stop)
    split = None
    while not split:
        with suppress(Stopped):
            split = headstart.train("CartPole-v1", tmp_path / "split", **given)
    assert set(stopped_in) == {InStages, LearnOffline}
    assert_twins(straight, split)


@pytest.mark.parametrize("stack", [1, 3])
def test_an_absorbed_replay_gives_the_same_transitions(stack):
    task = open_task(partial(Counter, lengths=(2, 5), starts=(0, 100), terminates=True))
    given, taken = (Replay(ReplaySpec(200, 2, stack, task.formats, {}), torch.device("cpu")) for _ in range(2))
    rng = np.random.default_rng(0)
    for step in range(20):
        for index in np.flatnonzero((rng.random(2) < 0.3) | (step == 0)):
            given.begin_episode(index, {"frame": rng.random(1, np.float32)})
        frames = {"frame": rng.random((2, 1), np.float32)}
        given.add(Transition(rng.integers(4, size=2), rng.random(2), rng.random(2), frames, rng.random(2) < 0.3, {}))
    taken.absorb(given)
    ours, theirs = (vars(fetch(replay, torch.arange(40), n_step=3)) for replay in (taken, given))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs)


def test_practice_can_watch_a_source_play(tmp_path):
    given = TINY_MLP | SHORT | {"method": "practice"}
    rewards = []
    for name, sources in (("watched", [through_the_corridor]), ("random", [])):
        run = headstart.train("probes:Corridor-v0", tmp_path / name, sources=sources, **given)
        values = saved_state(run)["training"]["loop"]["actors"][0]["replay"]["values"]
        replay = Ring(1_000, (2,), "float32", torch.device("cpu"))
        values.fill(replay)
        rewards.append(replay.read(0, 96)[:, 0].mean())  # episodes are short, so about 110 of 200 are kept
    assert rewards == pytest.approx([0.75 + 0.25 / 4, 1 / 4], abs=0.12)
