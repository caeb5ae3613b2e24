"""A Stable-Baselines3 zip as an agent."""

from contextlib import closing
from pathlib import Path
from typing import Any

from gymnasium import Space

from headstart.envs import atari
from headstart.envs.observations import frame_format
from headstart.envs.task import Task, blaming
from headstart.interchange.sb3.archive import Model, read_model
from headstart.interchange.sb3.convert import convert
from headstart.networks.agent import Agent, Origin
from headstart.settings.presets import resolve
from headstart.training.episode_cap import episode_cap

IMPORTED = "import"
_SB3_SETTINGS = ("gamma", "learning_rate", "batch_size", "buffer_size", "target_update_interval", "seed")


def agent_of(path: Path, task: Task) -> Agent:
    """The model is taken to have been trained on `task`, or on one with the same spaces."""
    model, space = read_model(path), _space_of_a_frame(task)
    if task.other_frames:  # the model read all of it, flattened
        task = task.model_copy(update={"frames": frame_format(space), "other_frames": {}, "kind": "vector"})
    return Agent(convert(model, task, space), _origin(model, task), str(path))


def _space_of_a_frame(task: Task) -> Space[Any]:
    if task.kind == "atari":
        return atari.FRAME_SPACE
    with blaming(task.env), closing(task.make_env()) as env:
        return env.observation_space


def _origin(model: Model, task: Task) -> Origin:
    usual = resolve(task.kind, "fast", {})
    numbers = {name: value for name, value in model.fields.items() if isinstance(value, int | float)}
    layout = {"image_layout": task.frames.layout} if task.frames.layout in ("hwc", "chw") else {}
    return Origin(
        method=IMPORTED,
        steps=int(numbers.get("num_timesteps", 0)),
        eval_epsilon=usual.eval_epsilon,
        max_episode_steps=episode_cap(task, usual),
        settings={f"sb3_{name}": numbers[name] for name in _SB3_SETTINGS if name in numbers} | layout,
    )
