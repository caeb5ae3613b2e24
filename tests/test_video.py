"""`evaluate --video`."""

import json
import sys
import tracemalloc
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image, ImageSequence
from typer.testing import CliRunner

import headstart
from headstart import EnvError, UsageError
from headstart.cli.commands import app
from headstart.envs.task import open_task
from headstart.interchange.video import _AtariCamera
from headstart.networks.agent import Agent, Origin
from headstart.networks.spec import column_spec
from headstart.networks.transfer import fresh_network
from headstart.settings.schema import Settings

imageio_ffmpeg = pytest.importorskip("imageio_ffmpeg")

MAZE = "headstart/Maze8-v0"


class Counter(gym.Env):
    """Its picture, of odd sides, reddens with each step."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space = gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)

    def __init__(self, render_mode="rgb_array", breaks_at=None):
        self.render_mode, self.breaks_at = render_mode, breaks_at

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.steps += 1
        assert self.steps != self.breaks_at
        return np.zeros(1, np.float32), 1.0, False, False, {}

    def render(self):
        return np.full((201, 303, 3), (40 * self.steps % 256, 0, 90), np.uint8)


def agent_for(env, cap, epsilon=0.0):
    network = fresh_network(column_spec(open_task(env), Settings(encoder="dense:4")), 0)
    return Agent(network, Origin(method="dqn", max_episode_steps=cap, eval_epsilon=epsilon))


def pictures_in(file):
    if file.suffix == ".gif":
        with Image.open(file) as gif:
            return np.array([np.asarray(picture.convert("RGB")) for picture in ImageSequence.Iterator(gif)])
    reader = imageio_ffmpeg.read_frames(str(file))
    width, height = next(reader)["size"]
    return np.array([np.frombuffer(picture, np.uint8).reshape(height, width, 3) for picture in reader])


@pytest.mark.parametrize("name", ["game.mp4", "game.gif"])
def test_the_first_game_is_filmed_whole_and_in_colour(tmp_path, name):
    for cap in (2, 5):  # the second replaces the first
        headstart.evaluate(agent_for(Counter, cap), episodes=20, video=tmp_path / name, device="cpu")
    colours = pictures_in(tmp_path / name)[:, 100, 100]
    np.testing.assert_allclose(colours, [(40 * step, 0, 90) for step in range(6)], atol=6)
    assert [file.name for file in tmp_path.iterdir()] == [name]


def test_a_maze_is_enlarged_and_scores_the_same(tmp_path):
    agent_for(MAZE, 12, epsilon=1.0).save(tmp_path / "agent.safetensors")
    command = ["evaluate", str(tmp_path), "--episodes", "3", "--device", "cpu", "--json"]
    plain, filmed = (
        json.loads(CliRunner().invoke(app, command + more).stdout) for more in ([], ["--video", f"{tmp_path}/a.gif"])
    )
    assert filmed == plain | {"video": f"{tmp_path}/a.gif"}
    pictures = pictures_in(tmp_path / "a.gif")
    assert pictures.shape == (13, 320, 320, 3)
    assert pictures[0, 0, 0].tolist() == [255, 105, 180]


def test_atari_is_filmed_at_its_own_size(tmp_path):
    headstart.evaluate(agent_for("ALE/Pong-v5", 30), episodes=1, video=tmp_path / "pong.mp4", device="cpu")
    pictures = pictures_in(tmp_path / "pong.mp4")
    assert pictures.shape == (31, 210, 160, 3)
    np.testing.assert_allclose(pictures[-1, 100, 60], (144, 72, 17), atol=8)  # the brown of the court


def test_atari_pictures_are_of_the_game_that_is_played():
    """With sticky actions and no-ops, another seed or frame skip would soon part the two."""
    with closing(_AtariCamera(open_task("ALE/Breakout-v5"))) as camera:
        camera.reset(3)
        for action in np.random.default_rng(0).integers(4, size=120):
            camera.send(action)
            seen = camera.receive().observation
            shown = Image.fromarray(camera.picture()).convert("L").resize((84, 84), Image.Resampling.BOX)
            paddles = [np.asarray(picture)[76, 5:-5] > 40 for picture in (seen, shown)]
            assert paddles[0].any()
            assert (paddles[0] != paddles[1]).sum() <= 2


def test_a_long_game_is_not_held_in_memory(tmp_path):
    agent = agent_for(Counter, 300)
    tracemalloc.start()
    headstart.evaluate(agent, episodes=1, video=tmp_path / "long.mp4", device="cpu")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 300 * 201 * 303 * 3 / 10


def test_refusals_come_before_any_game_and_lose_nothing(tmp_path, monkeypatch):
    (tmp_path / "mine.mp4").write_text("mine")
    agent = agent_for(lambda: Counter(breaks_at=2), 5)
    for which, name, cause in [
        (agent, "mine.mp4", "did not write it"),
        (agent, "game.avi", r"\.mp4 or \.gif"),
        (agent, "mine.mp4/game.gif", "Cannot write"),
        (agent_for(lambda: Counter(None, breaks_at=2), 5), "game.mp4", "rgb_array.*factory"),
    ]:
        with pytest.raises(UsageError, match=cause):
            headstart.evaluate(which, video=tmp_path / name, device="cpu")
    with pytest.raises(EnvError):
        headstart.evaluate(agent, video=tmp_path / "game.mp4", device="cpu")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(UsageError, match=r"\[video\]"):
        headstart.evaluate(agent, video=tmp_path / "game.mp4", device="cpu")
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"mine.mp4": "mine"}
