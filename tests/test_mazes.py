import warnings

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from probes import TINY_CNN

import headstart
from headstart import UsageError
from headstart.envs.maze_family import FAMILY
from headstart.envs.task import open_task

LEFT, RIGHT, UP, DOWN = range(4)
DRAWING = "S.#\n..G\n"


@pytest.mark.parametrize("name", FAMILY)
def test_every_maze_passes_the_env_checker(name):
    with warnings.catch_warnings(action="error"):
        check_env(gym.make(f"headstart/{name}-v0").unwrapped)


@pytest.mark.parametrize(("name", "moves"), [("Maze8", 14), ("Maze16", 30)])
def test_the_shortest_paths(name, moves):
    env = gym.make(f"headstart/{name}-v0")
    assert (env.unwrapped.layout.shortest_path(), env.spec.max_episode_steps) == (moves, 500)


def test_the_three_rewards_never_add_up():
    env = gym.make("headstart/Maze-v0", drawing=DRAWING)
    env.reset()
    steps = [env.step(action)[1:3] for action in (UP, RIGHT, RIGHT, DOWN, RIGHT)]
    assert steps == [(-5, False), (-1, False), (-5, False), (-1, False), (30, True)]


def test_the_picture_has_a_pink_agent_a_green_goal_and_black_walls():
    picture, _ = gym.make("headstart/Maze8-v0").reset()
    assert [tuple(picture[at]) for at in ((0, 0), (-1, -1), (0, 10))] == [(255, 105, 180), (0, 200, 0), (0, 0, 0)]


def test_generated_mazes_follow_their_seed_and_can_be_solved():
    def layout(seed):
        return gym.make("headstart/Maze-v0", size=12, seed=seed, start=(5, 5), goal=[0, 11]).unwrapped.layout

    layouts = [layout(seed) for seed in range(20)]
    assert len(set(layouts)) == 20
    assert layouts[3] == layout(3)
    assert all(each.shortest_path() >= 11 and (each.start, each.goal) == ((5, 5), (0, 11)) for each in layouts)


@pytest.mark.parametrize("saved", ["\ufeffS.#\r\n..G\r\n", "\n\nS.#  \n\n..G\t\n\n", "  S.#\n  ..G", "S.#\r..G\r"])
def test_drawings_as_people_save_them(tmp_path, saved):
    (tmp_path / "my mäze.txt").write_bytes(saved.encode())
    task = open_task("headstart/Maze-v0", {"file": tmp_path / "my mäze.txt"})
    assert task.env_args == {"drawing": DRAWING.strip()}


def test_an_agent_outlives_its_maze_file(tmp_path):
    (tmp_path / "maze.txt").write_text(DRAWING)
    run = headstart.train(
        "headstart/Maze-v0", tmp_path / "run", env_args={"file": tmp_path / "maze.txt"}, steps=20, **TINY_CNN
    )
    (tmp_path / "maze.txt").unlink()
    expected, _ = gym.make("headstart/Maze-v0", drawing=DRAWING).reset()
    assert np.array_equal(headstart.load(run).make_env().reset()[0], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"drawing": "S.\n\n.xG"}, "'x' on line 3"),
        ({"drawing": "S.\n..G"}, "3 cells on line 2"),
        ({"drawing": "S.\n.."}, "exactly one G"),
        ({"drawing": "S#G"}, "no path"),
        ({"drawing": " \n"}, "empty"),
        ({"drawing": "SG" + "." * 63}, "at most 64x64"),
        ({"size": 10**9}, "at most 64x64"),
        ({"size": 2.5}, "whole size"),
        ({"drawing": DRAWING, "goal": (0, 2)}, "is a wall"),
        ({"start": (9, 9)}, "outside"),
        ({"start": (7, 7)}, "both"),
        ({"goal": 3}, "ROW,COLUMN"),
        ({"drawing": DRAWING, "size": 4}, "one layout"),
        ({"file": "no such file"}, "Cannot read no such file"),
        ({"colours": "nite"}, "Did you mean 'night'"),
        ({"gaol": (1, 1)}, "no env argument 'gaol'"),
    ],
)
def test_bad_mazes_are_refused(arguments, message):
    with pytest.raises(UsageError, match=message):
        open_task("headstart/Maze-v0", arguments)


def test_rooms_are_new_each_time_and_random_play_solves_about_a_quarter():
    env, rng = gym.make("headstart/Rooms-v0"), np.random.default_rng(0)
    assert len({env.reset(seed=seed)[0].tobytes() for seed in (0, 0, 1)}) == 2
    for reward in (1, -1):
        played = headstart.evaluate(
            lambda _: rng.integers(4), "headstart/Rooms-v0", env_args={"goal_reward": reward}, episodes=200
        )
        assert 0.15 < played.mean * reward < 0.35


@pytest.mark.parametrize("size", [4, 5, 11])
def test_a_random_maze_can_always_be_solved_and_holds_some_walls_out(size):
    seen = []
    for held_out in (False, True):
        env = gym.make("headstart/RandomMaze-v0", size=size, held_out=held_out).unwrapped
        layouts = [env.reset(seed=seed) and env.layout for seed in range(300)]
        assert all(0 < layout.shortest_path() <= 5 * size for layout in layouts)
        seen.append({layout.walls for layout in layouts})
    assert min(map(len, seen)) > 100
    assert not seen[0] & seen[1]


def test_a_run_trains_on_some_random_mazes_and_is_scored_on_the_others(tmp_path):
    class Telling(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"held_out": self.unwrapped._held_out}

    events, settings = [], {"steps": 400, "encoder": "dense:8", "num_envs": 2, "eval_episodes": 2, "eval_every": 400}
    run = headstart.train("headstart/RandomMaze-v0", tmp_path, wrappers=[Telling], callback=events.append, **settings)
    assert {(event.kind, event.info["held_out"]) for event in events} == {("episode", 0), ("evaluation", 1)}
    assert headstart.evaluate(run).info == {"held_out": 1}
