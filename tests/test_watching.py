"""The callback, the logged metrics and a run's curves."""

import csv
import shutil
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from probes import TINY_MLP, Riddle, assert_twins, rows
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import headstart

SHORT = TINY_MLP | {"steps": 400, "warmup_steps": 40, "eval_every": 100, "eval_episodes": 2}


class Telling(Riddle):
    """Its four envs end their episodes in the same round, with all sorts of things in their last info."""

    def step(self, action):
        *result, _ = super().step(action)
        info = {
            "is_success": np.bool_(result[1]),
            "asked": np.int64(self.asked),
            'a,"b"\nc': np.array([0.25], np.float32),
            7: 3,
            "$array": 2.0,
            "huge": 1e308,
            "nan": float("nan"),
            "nested": {"r": 1.0},
            "text": "5",
            "vector": np.ones(3),
            "nothing": None,
        }
        return *result, info


class Coin(gym.Env):
    """One step, which pays 30 or 10 whatever the action. So Q is 20, and each TD error is 10."""

    observation_space = gym.spaces.Box(-1, 1, (1,), np.float32)
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        heads = self.np_random.random() < 0.5
        return np.zeros(1, np.float32), 30.0 if heads else 10.0, True, False, {"heads": True} if heads else {}


def metrics(folder):
    with (Path(folder) / "metrics.csv").open() as file:
        return [(int(row["step"]), row["name"], float(row["value"])) for row in csv.DictReader(file)]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    events = []
    return headstart.train(Telling, tmp_path_factory.mktemp("run"), callback=events.append, **SHORT), events


def test_the_callback_sees_what_the_logs_hold_once_and_in_order(unbroken):
    result, events = unbroken
    for kind in ("episode", "evaluation"):
        seen = [(event.step, event.score) for event in events if event.kind == kind]
        assert seen == [(row["step"], row["score"]) for row in rows(result, f"{kind}s.csv")]
    assert len(events) == 20 + 5
    assert [event.step for event in events] == sorted(event.step for event in events)
    episode = next(event for event in events if event.kind == "episode")
    assert episode.length == 20
    assert episode.info | {"is_success": 1} == {
        "is_success": 1,
        "asked": 21,
        'a,"b"\nc': 0.25,
        "7": 3,
        "$array": 2,
        "huge": 1e308,
    }


@pytest.mark.parametrize("stop", [False, np.False_, OSError("mine"), KeyboardInterrupt()], ids=repr)
def test_a_callback_that_stops_the_run_or_raises_loses_nothing(unbroken, tmp_path, stop):
    straight, expected = unbroken
    events, stops = [], (1, 3, 4, 12, 24)  # at step 0, twice within one round, at an evaluation, and in the last round

    def callback(event):
        events.append(event)
        if len(events) in stops and isinstance(stop, BaseException):
            raise stop
        return stop if len(events) in stops else 0

    for seen in stops:
        if isinstance(stop, BaseException):
            with pytest.raises(type(stop)) as raised:
                headstart.train(Telling, tmp_path, callback=callback, **SHORT)
            assert raised.value is stop
        else:
            assert headstart.train(Telling, tmp_path, callback=callback, **SHORT).status == "stopped"
        assert len(events) == seen
    assert headstart.train(Telling, tmp_path, callback=callback, **SHORT).status == "finished"
    assert events == expected
    assert_twins(straight, tmp_path)
    assert metrics(tmp_path) == metrics(straight)


def test_a_slow_callback_is_not_counted_as_training(tmp_path):
    result = headstart.train(Telling, tmp_path, callback=lambda _: time.sleep(0.05), **SHORT | {"steps": 100})
    assert result.seconds_by_phase["callback"] >= 6 * 0.05
    with pytest.raises(headstart.UsageError, match="function of one event, not list"):
        headstart.train(Telling, tmp_path, callback=[print])


def test_tensorboard_and_the_csv_hold_the_same_metrics(unbroken):
    result, _ = unbroken
    board, logged = EventAccumulator(str(result.out)).Reload(), metrics(result)
    keys = ("is_success", "asked", "a__b__c", "7", "_array", "huge")
    assert {name for _, name, _ in logged} == {
        *(f"{group}/info/{key}" for group in ("training", "evaluation", "random") for key in keys),
        *(f"training/{name}" for name in ("loss", "q_value", "td_error", "gradient_norm", "epsilon", "score")),
        "evaluation/length",
    }
    for step, name, value in (row for row in logged if "huge" not in row[1]):  # TensorBoard holds float32
        assert [each.value for each in board.Scalars(name) if each.step == step] == [pytest.approx(value, rel=1e-6)]


def test_the_metrics_of_a_task_whose_values_are_known(tmp_path):
    events, schedule = [], {"epsilon_start": 1.0, "epsilon_end": 0.2, "epsilon_steps": 2_000}
    settings = SHORT | schedule | {"steps": 4_000, "eval_every": 2_000, "eval_episodes": 50}
    curves = headstart.train(Coin, tmp_path, callback=events.append, **settings).curves()
    last = {name: column[-1] for name, column in curves.items()}
    assert last["training/q_value"] == pytest.approx(20, abs=1)
    assert last["training/td_error"] == pytest.approx(10, abs=0.3)
    unit = float(headstart.load(tmp_path).network.top.value_scale)
    assert last["training/loss"] == pytest.approx((10 / unit) ** 2 / 2, rel=0.05)
    assert curves["training/epsilon"][curves["step"].index(1_000)] == pytest.approx(0.6)
    recent = [event.score for event in events if event.kind == "episode"][-20:]
    assert last["training/score"] == pytest.approx(np.mean(recent))
    for group in ("training", "evaluation"):  # a flag that is left out counts as 0
        assert last[f"{group}/info/heads"] == pytest.approx((last[f"{group}/score"] - 10) / 20)


def test_the_gradient_norm_is_that_before_clipping(tmp_path):
    """With no learning the two runs have the same gradients."""
    norms = [
        headstart.train(Coin, tmp_path / str(most), max_grad_norm=most, learning_rate=0, **SHORT).curves()
        for most in (1e-6, None)
    ]
    clipped, free = (each["training/gradient_norm"][-1] for each in norms)
    assert clipped == pytest.approx(free)
    assert free > 0.01


def test_a_run_of_version_1_extends_and_logs_from_there(tmp_path):
    stored = next((Path(__file__).parent / "fixtures/v1/study/runs").glob("*_dqn_*"))
    result = headstart.train("CartPole-v1", shutil.copytree(stored, tmp_path / "run"), steps=200, device="cpu")
    curves = result.curves()
    assert (result.resumed_from, curves["step"][0], curves["step"][-1]) == (100, 0, 200)
    assert min(step for step, _, _ in metrics(result)) > 100
    assert curves["training/q_value"][-1] is not None


def test_curves_as_a_table_and_a_plot(unbroken):
    result, _ = unbroken
    curves = result.curves()
    points = [pair for pair in zip(curves["step"], curves["evaluation/score"], strict=True) if pair[1] is not None]
    assert points == [(row["step"], row["score"]) for row in rows(result, "evaluations.csv")]
    scores, _ = result.plot("evaluation/score", "training/loss").axes
    assert list(map(tuple, scores.lines[0].get_xydata())) == points
    with pytest.raises(headstart.UsageError, match="Did you mean 'training/loss'"):
        result.plot("training/los")
