"""A task: an env, and all that an agent needs to know about it."""

import importlib
import json
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from pydantic import Field

from headstart.envs import atari, maze_family
from headstart.envs.lanes import EnvFactory, Lane, LocalLane, WorkerLane
from headstart.envs.layouts import clean_drawing, parse_drawing
from headstart.envs.observations import FrameFormat, check_declared_scale, frame_format
from headstart.errors import EnvError, HeadstartError, UsageError, unknown
from headstart.settings.presets import Kind
from headstart.storage import Frozen, digest, read_text

EnvLike = str | EnvFactory

SLOW_STEP_SECONDS = 0.001


class Task(Frozen):
    env: str  # an id, or the class of what a factory makes
    env_args: dict[str, Any] = Field(default_factory=dict)
    from_factory: bool = False
    identity: str  # equal for tasks that look the same, and so can share input statistics
    kind: Kind
    frames: FrameFormat
    actions: tuple[str, ...]  # "0", "1", ... where the env does not name them
    first_action: int = 0
    time_limit: int | None = None
    factory: EnvFactory | None = Field(default=None, exclude=True, repr=False)  # code is never stored

    @property
    def name(self) -> str:
        arguments = ", ".join(f"{key}={'...' if key == 'drawing' else value}" for key, value in self.env_args.items())
        return f"{self.env}({arguments})" if arguments else self.env

    def difference_from(self, earlier: "Task") -> str | None:
        """How this task differs from an earlier one, as a clause for a message. None if they are the same."""
        for name in ("env", "env_args", "actions"):
            if (ours := getattr(self, name)) != (theirs := getattr(earlier, name)):
                return f"it had {name}={theirs}, and now has {ours}"
        return self.frames.difference_from(earlier.frames)

    def make_env(self, **extra: Any) -> gym.Env[Any, Any]:
        """One env whose observations an agent of this task can read."""
        if self.kind == "atari":
            return gym.wrappers.FrameStackObservation(atari.AtariGame(self.emulator_options()), atari.STACK)
        self.check_can_make()
        return self.factory() if self.factory else _make(find_spec(self.env), self.env_args | extra)

    def check_can_make(self) -> None:
        if not self.from_factory:
            find_spec(self.env)
        elif self.factory is None:
            raise UsageError(
                f"{self.env} was made by a Python function, and code is never stored. "
                "Give the env again: headstart.load(source, env=factory), or --env."
            )

    def make_lane(self, in_worker: bool = False) -> Lane:
        if self.kind == "atari":
            return atari.AtariLane(self.emulator_options())
        return WorkerLane(self.make_env) if in_worker else LocalLane(self.make_env)

    def emulator_options(self) -> dict[str, Any]:
        return atari.emulator_options(find_spec(self.env), self.env_args)

    @cached_property
    def is_slow(self) -> bool:
        """Whether a step takes long enough to repay a worker process."""
        if self.kind in ("atari", "maze") or sys.platform != "linux":
            return False
        with blaming(self.env), closing(self.make_lane()) as lane:
            seconds = []
            for _ in range(3):
                lane.reset(0)
                started = time.perf_counter()
                lane.send(0)
                lane.receive()
                seconds.append(time.perf_counter() - started)
        return min(seconds) > SLOW_STEP_SECONDS


def open_task(env: EnvLike, env_args: Mapping[str, Any] | None = None, image_layout: str = "auto") -> Task:
    """Look at an env once, refusing what Headstart cannot train on."""
    if callable(env):
        if env_args:
            raise UsageError("Env arguments go with an env id. Pass them inside your factory instead.")
        return _probe(env, None, {}, image_layout)
    if not isinstance(env, str):
        raise UsageError("Give the env as a Gymnasium id, or as a function that makes a new one: lambda: MyEnv().")
    spec = find_spec(env)
    arguments = _storable(env_args or {})
    if spec.entry_point == atari.ENTRY_POINT:
        return _atari_task(env, spec, arguments)
    if spec.entry_point == maze_family.ENTRY_POINT:
        arguments = _with_drawing_inline(arguments)
    return _probe(lambda: _make(spec, arguments), env, arguments, image_layout)


def find_spec(env_id: str) -> EnvSpec:
    module, _, name = env_id.rpartition(":")
    if module:
        import_user_module(module)
    if name in gym.registry:
        return gym.registry[name]
    if versions := [spec for spec in gym.registry.values() if spec.id == f"{name}-v{spec.version}"]:
        return max(versions, key=lambda spec: spec.version or 0)
    raise unknown("env", name, gym.registry)


def import_user_module(module: str) -> None:
    """Import a module by name, looking in the current folder too."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with blaming(module):
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise UsageError(f"No module {module!r} is installed or in the current folder.") from None


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Mark what goes wrong inside as a fault of the user's code, whose traceback they will want."""
    try:
        yield
    except HeadstartError:
        raise
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(f"{name} needs a package that is missing. {error}") from None
    except Exception as error:
        raise EnvError(f"{name} failed with {type(error).__name__}: {error}") from error


def _make(spec: EnvSpec, arguments: Mapping[str, Any]) -> gym.Env[Any, Any]:
    try:
        return gym.make(spec, **{"disable_env_checker": True, **arguments})
    except TypeError as error:
        for name in arguments:
            if f"unexpected keyword argument {name!r}" in str(error):
                raise UsageError(f"{spec.id} takes no env argument {name!r}.") from None
        raise


def _atari_task(env_id: str, spec: EnvSpec, arguments: dict[str, Any]) -> Task:
    options = atari.emulator_options(spec, arguments)
    with closing(atari.AtariLane(options)) as lane:
        return Task(
            env=env_id,
            env_args=arguments,
            identity=f"atari/{options['game']}",
            kind="atari",
            frames=frame_format(atari.FRAME_SPACE),
            actions=lane.action_names,
        )


def _probe(make_env: EnvFactory, env_id: str | None, arguments: dict[str, Any], image_layout: str) -> Task:
    with blaming(env_id or "The env factory"):
        env = make_env()
        if not isinstance(env, gym.Env):
            raise UsageError(f"The env factory must return a gymnasium.Env, not {type(env).__name__}.")
    name = env_id or type(env.unwrapped).__name__
    with blaming(name), closing(env):
        if env_id is None:
            _check_makes_new_envs(make_env, env)
        actions = _action_names(name, env)
        is_maze = type(env.unwrapped).__module__ == maze_family.ENTRY_POINT.partition(":")[0]
        frames = frame_format(env.observation_space, image_layout, shrink=not is_maze)
        observation, _ = env.reset(seed=0)
        check_declared_scale(frames, observation)
        looks = digest(json.dumps(arguments, sort_keys=True), {"first": frames.frame(observation)})[:12]
    kind: Kind = "image" if frames.is_image else "grid" if frames.is_picture else "vector"
    return Task(
        env=name,
        env_args=arguments,
        from_factory=env_id is None,
        identity=f"{type(env.unwrapped).__name__}/{looks}",
        kind="maze" if is_maze and frames.is_image else kind,
        frames=frames,
        actions=actions,
        first_action=int(getattr(env.action_space, "start", 0)),
        time_limit=_time_limit(env),
        factory=None if env_id else make_env,
    )


def _check_makes_new_envs(make_env: EnvFactory, first: gym.Env[Any, Any]) -> None:
    with closing(make_env()) as second:
        if second.unwrapped is first.unwrapped:
            raise UsageError("The env factory returns the same env each time. Make a new one: lambda: MyEnv().")


def _action_names(name: str, env: gym.Env[Any, Any]) -> tuple[str, ...]:
    if not isinstance(env.action_space, gym.spaces.Discrete):
        raise UsageError(
            f"{name} has actions of {env.action_space}, and DQN picks one of a fixed list. "
            "Make them Discrete, for instance with gymnasium.wrappers.DiscretizeAction."
        )
    count = int(env.action_space.n)
    meanings = env.get_wrapper_attr("get_action_meanings")() if env.has_wrapper_attr("get_action_meanings") else ()
    return tuple(map(str, meanings if len(set(meanings)) == len(meanings) == count else range(count)))


def _time_limit(env: gym.Env[Any, Any]) -> int | None:
    return env.get_wrapper_attr("_max_episode_steps") if env.has_wrapper_attr("_max_episode_steps") else None


def _storable(env_args: Mapping[str, Any]) -> dict[str, Any]:
    try:
        return json.loads(json.dumps({key: str(v) if isinstance(v, Path) else v for key, v in env_args.items()}))
    except TypeError as error:
        raise UsageError(f"Env arguments are stored as JSON ({error}). Use a factory for anything else.") from None


def _with_drawing_inline(arguments: dict[str, Any]) -> dict[str, Any]:
    """Keep a maze's drawing, not its path, so that the agent outlives the file."""
    if "file" not in arguments or "drawing" in arguments:
        return arguments
    path = Path(str(arguments["file"]))
    drawing = read_text(path)
    parse_drawing(drawing, str(path))
    return {key: value for key, value in arguments.items() if key != "file"} | {"drawing": clean_drawing(drawing)}
