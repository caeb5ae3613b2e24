"""A task is known by how it behaves."""

import random
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TimeLimit, TransformObservation, TransformReward
from probes import Counter

from headstart.envs import task as tasks
from headstart.envs.task import Task, open_task


@pytest.fixture(autouse=True)
def no_pause(monkeypatch):
    monkeypatch.setattr(tasks, "SECONDS_BETWEEN_REPLAYS", (0, 0))


def stored(env):
    return Task.model_validate_json(open_task(env).model_dump_json())


def edited(env_id, **attributes):
    env = gym.make(env_id)
    vars(env.unwrapped).update(attributes)
    return env


class Noisy(Counter):
    """Its second feature and, if `in_reward`, its reward come from `draw`."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)

    def __init__(self, draw, in_reward=False, **more):
        super().__init__(**more)
        self.draw, self.in_reward = draw, in_reward

    def observe(self):
        return np.array([super().observe()[0], self.draw()])

    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward * (self.draw() if self.in_reward else 1), *rest


def unseeded():
    return np.random.default_rng().random()


def paying(env_id, reward):
    return lambda: TransformReward(gym.make(env_id), reward)


@pytest.mark.parametrize(
    ("before", "after", "what"),
    [
        (paying("CartPole-v1", float), paying("CartPole-v1", lambda r: 1.3 * r), "step 1 paid 1, and now pays 1.3"),
        (paying("CartPole-v1", lambda r: 1e-9), paying("CartPole-v1", lambda r: 2e-9), "rewards"),
        (paying("FrozenLake-v1", float), paying("FrozenLake-v1", lambda r: 2 * r), "paid 1, and now pays 2"),
        (partial(edited, "CartPole-v1"), partial(edited, "CartPole-v1", gravity=9.9), "observations"),
        (partial(edited, "CartPole-v1"), partial(edited, "CartPole-v1", theta_threshold_radians=0.3), "endings"),
        (partial(edited, "CartPole-v1"), partial(gym.make, "CartPole-v1", 400), "time_limit=500, and now has 400"),
        (partial(Counter, (300,)), partial(Counter, (400,)), "at step 300 the episode was truncated"),
        (Counter, partial(Counter, terminates=True), "now it terminated"),
        (lambda: TimeLimit(TimeLimit(Counter(), 5000), 9000), lambda: TimeLimit(Counter(), 9000), "time_limit=5000"),
        (partial(edited, "headstart/Maze8-v0"), partial(edited, "headstart/Maze8Goal-v0"), "first observation"),
        (partial(Noisy, unseeded), partial(Noisy, unseeded, reward=2), "rewards"),
        (partial(Noisy, unseeded, True), partial(Noisy, unseeded, True, stride=2), "observations"),
        (partial(Noisy, np.random.rand, True), partial(Noisy, np.random.rand, True, reward=1.3), "rewards"),
    ],
)
def test_a_change_is_noticed_and_named(before, after, what):
    earlier = stored(before)
    assert open_task(before).difference_from(earlier) is None
    assert what in open_task(after).difference_from(earlier)
    assert what in stored(after).difference_from(earlier)


@pytest.mark.parametrize(
    "make",
    [
        *(partial(Noisy, draw, True) for draw in (random.random, lambda: torch.rand(1).item(), time.time, unseeded)),
        lambda: Noisy(unseeded, reward=unseeded(), lengths=(3 + int(1000 * unseeded()) % 200,), stride=unseeded()),
    ],
)
def test_an_env_that_is_not_deterministic_is_the_same_task(make):
    assert open_task(make).difference_from(stored(make)) is None


def test_an_env_that_takes_its_seed_from_the_clock_is_the_same_task(monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(tasks, "SECONDS_BETWEEN_REPLAYS", (0, 1.05))
    monkeypatch.setattr(time, "sleep", lambda seconds: clock.append(clock[-1] + seconds))
    make = partial(Noisy, lambda: random.Random(int(clock[-1])).random(), True)
    earlier = stored(make)
    time.sleep(60)
    assert stored(make).difference_from(earlier)
    assert open_task(make).difference_from(earlier) is None


def test_an_id_can_say_that_it_is_not_deterministic():
    tasks_of_two_days = []
    for day in (1, 2):
        gym.registry.pop("Daily-v0", None)
        gym.register("Daily-v0", Counter, nondeterministic=True, kwargs={"reward": day})
        tasks_of_two_days.append(stored("Daily-v0"))
    assert Task.difference_from(*tasks_of_two_days) is None


class Chaos(Counter):
    """The logistic map, which doubles an error at each step."""

    def __init__(self, rounding):
        super().__init__(lengths=(200,))
        self.rounding = rounding

    def observe(self):
        self.x = 4 * self.x * (1 - self.x) * (1 - self.rounding) if self.time else 0.3
        self.reward = self.x
        return np.array([self.x], np.float32)


@pytest.mark.parametrize("rounding", [1e-15, 1e-12, 1e-9, 1e-7])
def test_another_machines_rounding_is_no_change(rounding):
    assert stored(partial(Chaos, rounding)).difference_from(stored(partial(Chaos, 0))) is None

    def rounded(error):
        env = TransformReward(gym.make("Acrobot-v1"), lambda reward: reward * (1 + error))
        return TransformObservation(env, lambda seen: seen * np.float32(1 - error), None)

    assert stored(partial(rounded, 3 * rounding)).difference_from(stored(partial(rounded, 0))) is None


def test_a_task_with_no_probe_is_compared_on_what_it_has():
    old = Task.model_validate(open_task("CartPole-v1").model_dump(exclude={"probe"}))
    assert open_task("CartPole-v1").difference_from(old) is None
    assert "time_limit=10" in open_task("CartPole-v1").difference_from(old.model_copy(update={"time_limit": 10}))


def test_the_probe_is_brief_and_leaves_global_generators_as_they_were():
    steps = []

    def slow_draw():
        time.sleep(0.05)
        steps.append(np.random.rand() + random.random())
        return 0.0

    before = np.random.get_state()[1].tolist(), np.random.get_state()[2], random.getstate()
    assert open_task(partial(Noisy, slow_draw)).is_slow
    assert len(steps) <= 16
    assert (np.random.get_state()[1].tolist(), np.random.get_state()[2], random.getstate()) == before
    assert len(open_task("Acrobot-v1").model_dump_json()) < 10_000
