"""Write the manual's reference pages from the source: python -m docs.make_reference"""

import ast
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import typer

import headstart
from headstart.cli.commands import app
from headstart.envs.task import Task, open_task
from headstart.methods.configure import task_settings
from headstart.methods.registry import BUILT_IN, find_method
from headstart.settings.presets import PRESETS

FOLDER = Path(__file__).parent / "reference"
NOTE = "<!-- `make docs` writes this page from the source. -->"


class Blank(gym.Env):
    """It stands for any env with these observations and no time limit."""

    action_space = gym.spaces.Discrete(2)

    def __init__(self, shape: tuple[int, ...], highest: int = 255) -> None:
        self.observation_space = gym.spaces.Box(0, highest, shape, np.uint8)

    def reset(self, **more: Any) -> tuple[np.ndarray, dict[str, Any]]:
        return np.zeros(self.observation_space.shape, np.uint8), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        return self.reset()[0], 0.0, True, False, {}


def commands() -> Iterator[str]:
    yield "# Commands\n\n`headstart COMMAND --help` prints the same."
    for name, command in typer.main.get_command(app).commands.items():
        context = typer.Context(command, info_name=name)
        usage = " ".join(command.collect_usage_pieces(context))
        yield f"## {name}\n\n{command.help}\n\n```text\nheadstart {name} {usage}\n```"
        records = filter(None, (parameter.get_help_record(context) for parameter in command.params))
        yield "\n".join(f"- `{spelling}`: {meaning}" for spelling, meaning in records)


def api() -> Iterator[str]:
    yield "# Python API\n\nEach of these is `headstart.NAME`."
    public = {name: getattr(headstart, name) for name in headstart.__all__}
    for name, function in public.items():
        if inspect.isfunction(function):
            yield f"## {name}\n\n```python\n{_signature(function)}\n```\n\n{inspect.getdoc(function)}"
    yield "## Errors"
    errors = {name: each for name, each in public.items() if inspect.isclass(each)}
    yield "\n".join(f"- `{name}`, a `{each.__base__.__name__}`: {each.__doc__}" for name, each in errors.items())


def defaults() -> Iterator[str]:
    yield (
        "# Defaults\n\nEach setting's value under each preset, by [kind of task](../envs.md#observations), with the "
        "default budget. [Settings](../settings.md) says what they mean, and which follow the budget or the env."
    )
    tasks = {
        "vector": open_task(lambda: Blank((4,))),
        "few states": open_task("FrozenLake-v1"),
        "grid": open_task(lambda: Blank((10, 10, 4), 1)),
        "categories": open_task(lambda: Blank((7, 7, 3), 10)),
        "small image": open_task(lambda: Blank((48, 48, 3))),
        "image": open_task(lambda: Blank((84, 84, 3))),
        "8x8 maze": open_task("headstart/Maze8-v0"),
        "Atari": open_task("ALE/Pong-v5"),
    }
    for preset in PRESETS:
        columns = [_values(task, preset) for task in tasks.values()]
        rows = [["Setting", *tasks], ["---"] * (1 + len(tasks))]
        rows += [[f"`{name}`", *(_shown(column[name]) for column in columns)] for name in columns[0]]
        yield f"## {preset}\n\n" + "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _signature(function: Any) -> str:
    """As the source has it, with its aliases, and a line for each parameter."""
    (definition,) = ast.parse(inspect.getsource(function)).body
    lines = inspect.getsource(function).splitlines()[: definition.body[0].lineno - 1]
    return "\n".join(lines).removeprefix("def ").removesuffix(":")


def _values(task: Task, preset: str) -> dict[str, Any]:
    """dqn's settings, and then those that other methods add."""
    methods = [find_method(name) for name in ("dqn", *BUILT_IN)]
    values = task_settings(task, preset, {}, methods[0]).as_dict()
    for own in (method.settings for method in methods):
        values |= own.model_validate(own.presets.get((preset, task.kind), {})).model_dump()
    return values


def _shown(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ",".join(value) or "none"
    return f"{value:,}" if type(value) is int else f"{value:g}" if type(value) is float else str(value).lower()


def pages() -> dict[Path, str]:
    return {FOLDER / f"{page.__name__}.md": "\n\n".join([NOTE, *page()]) + "\n" for page in (commands, api, defaults)}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
