"""A task: an env, and all that an agent needs to know about it."""

import json
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Self

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from pydantic import Field, PrivateAttr, field_serializer, field_validator

from headstart.envs import arguments, atari, ids, interface, maze_family, modules, references
from headstart.envs.actions import ActionSpace, Masked
from headstart.envs.blame import blaming as blaming
from headstart.envs.ids import find_spec as find_spec
from headstart.envs.layouts import clean_drawing, parse_drawing
from headstart.envs.observations import (
    FRAME,
    MASK,
    FrameFormat,
    Observation,
    check_declared_scale,
    flat_format,
    frame_format,
)
from headstart.envs.probe import Probe, Trace, one_frame_suffices, play, sample_observations
from headstart.envs.stepping import AsyncEnv, EnvFactory, InProcessEnv
from headstart.envs.trees import difference_between, formats_of
from headstart.errors import UsageError
from headstart.settings.presets import Kind
from headstart.storage import Frozen, digest, read_text

EnvLike = str | EnvFactory

# Before a task is called changed, it is played again after each of these pauses: it may take its seed from the clock.
SECONDS_BETWEEN_REPLAYS = (0, 0, 0, 1.05)


class Task(Frozen):
    env: modules.StoredName  # an id, or the class of what a factory makes
    env_args: dict[str, Any] = Field(default_factory=dict)
    wrappers: tuple[modules.StoredName, ...] = ()  # the innermost first
    from_factory: bool = False
    identity: str  # equal for tasks that look the same at first sight; `difference_from` tells tasks apart
    kind: Kind
    frames: FrameFormat  # of the observation, or of the largest picture in it
    other_frames: dict[str, FrameFormat] = Field(default_factory=dict)  # of the rest of it
    left_out: tuple[str, ...] = ()  # its text that never changed
    masked: bool = False  # whether the env says which actions are legal
    one_frame_suffices: bool = False  # whether it is a lone image that shows all that a stack would
    actions: tuple[str, ...]  # "0", "1", ... where the env does not name them
    first_action: int = 0
    joint_actions: ActionSpace | None = None  # where an action has several entries
    time_limit: int | None = None
    probe: Probe | None = Field(default=None, repr=False)
    emulator: dict[str, Any] | None = None  # an Atari game has no probe, as these options say how it behaves
    factory: EnvFactory | None = Field(default=None, exclude=True, repr=False)  # code is never stored
    _opened_here: bool = PrivateAttr(default=False)

    @field_validator("env_args")
    @classmethod
    def _read_arguments(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return arguments.restored(stored, modules.Stored)

    @field_serializer("env_args")
    def _write_arguments(self, _: dict[str, Any]) -> dict[str, Any]:
        return self.stored_args

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Task) and self.model_dump() == other.model_dump()  # arguments may hold arrays

    @property
    def stored_args(self) -> dict[str, Any]:
        """The env arguments as JSON."""
        return arguments.stored(self.env_args)

    @property
    def name(self) -> str:
        listed = ", ".join(f"{key}={'...' if key == 'drawing' else value}" for key, value in self.env_args.items())
        name = f"{self.env}({listed})" if listed else str(self.env)
        return " in ".join([name, *(wrapper.partition(":")[2] for wrapper in self.wrappers)])

    @property
    def formats(self) -> dict[str, FrameFormat]:
        """Of each array that the network reads."""
        return {FRAME: self.frames, **self.other_frames}

    @property
    def stored_formats(self) -> dict[str, FrameFormat]:
        """Of each array of an observation, its mask included."""
        if not self.masked:
            return self.formats
        mask = flat_format({"type": "Box", "shape": [len(self.actions)]}, float64=False)
        return self.formats | {MASK: mask.model_copy(update={"dtype": "uint8"})}

    @property
    def action_space(self) -> ActionSpace:
        return self.joint_actions or ActionSpace(sizes=(len(self.actions),), starts=(self.first_action,))

    @property
    def for_evaluation(self) -> Self:
        """A random maze is scored on the layouts that it holds out, unless its arguments say which."""
        if self.env != maze_family.RANDOM_MAZE:
            return self
        return self.model_copy(update={"env_args": {"held_out": True} | self.env_args})

    def read(self, observations: Sequence[Any]) -> Observation:
        """From the env's own observations, each with its mask if it has one, to arrays with a row for each."""
        if not isinstance(observations[0], Masked):
            return {name: each.frames(observations) for name, each in self.formats.items()}
        bare, legal = zip(*observations, strict=True)
        return self.read(bare) | {MASK: np.array(legal, np.uint8)}

    def read_like(self, other: "Task") -> Self:
        """With the other task's formats, if the two have the same observations."""
        if difference_between(self.formats, other.formats):
            return self
        kind = self.kind if self.frames.layout == other.frames.layout else other.kind
        return self.model_copy(update={"frames": other.frames, "other_frames": other.other_frames, "kind": kind})

    def difference_from(self, earlier: "Task", resuming: bool = False) -> str | None:
        """How this task differs from an earlier one, as a clause for a message. None if they are the same.

        `resuming` says that the earlier task will be played, as it was stored, in place of this one.
        """
        if self.env != earlier.env:
            return f"it had env={earlier.env}, and now has {self.env}"
        if self.wrappers != earlier.wrappers:
            return f"it had wrappers={list(earlier.wrappers)}, and now has {list(self.wrappers)}"
        # A task with no record of its behaviour has none of its arguments' types either.
        form = arguments.stored if all(each.probe or each.emulator for each in (self, earlier)) else arguments.untyped
        if form(self.env_args) != form(earlier.env_args):
            return f"it had env_args={earlier.env_args}, and now has {self.env_args}"
        if resuming and earlier.kind == "atari" and not earlier.emulator:
            return None
        ours, theirs = self._facts(), earlier._facts()
        for name in ours:
            if name in theirs and ours[name] != theirs[name]:
                return f"it had {name}={theirs[name]}, and now has {ours[name]}"
        return difference_between(self.formats, earlier.formats) or self._difference_in_play(earlier)

    def make_env(self, **extra: Any) -> gym.Env[Any, Any]:
        """One env whose observations an agent of this task can read."""
        if self.kind == "atari":
            return gym.wrappers.FrameStackObservation(atari.AtariGame(self.emulator_options()), atari.STACK)
        self.check_can_make()
        env = self.factory() if self.factory else ids.make(find_spec(self.env), self.env_args, **extra)
        return _wrapped(atari.UnwrappedScore(env) if isinstance(env.unwrapped, ale_py.AtariEnv) else env, self.wrappers)

    def check_can_make(self) -> None:
        for wrapper in self.wrappers:
            references.bound(wrapper, gym.Wrapper)
        if not self.from_factory:
            find_spec(self.env)
            modules.check_arguments(self.env_args)
        elif self.factory is None:
            raise UsageError(
                f"{self.env} was made by a Python function, and code is never stored. "
                "Give the env again: headstart.load(source, env=factory), or --env."
            )

    def make_async_env(self) -> AsyncEnv:
        return (
            atari.AtariEmulator(self.emulator_options())
            if self.kind == "atari"
            else InProcessEnv(self.make_env, self.masked)
        )

    def emulator_options(self) -> dict[str, Any]:
        return self.emulator or atari.basic_options(find_spec(self.env), self.env_args)

    @cached_property
    def is_slow(self) -> bool:
        """Whether a step takes long enough to repay a worker process."""
        if self.kind in ("atari", "maze") or sys.platform != "linux":
            return False
        return (self.probe or Probe.of([self._played()])).slow

    def _facts(self) -> dict[str, Any]:
        facts = {"actions": self.actions, "first_action": self.first_action} | (
            {"masks": self.masked} if self.probe else {}
        )
        if self.kind == "atari":
            options = self.emulator or {}
            facts |= {name: options.get(name) for name in ("mode", "difficulty", "frameskip", "variant")} | options
        # Without a probe, only the outermost of several limits was recorded, and a factory may have several.
        return facts | ({"time_limit": self.time_limit} if self.probe or not self.from_factory else {})

    def _difference_in_play(self, earlier: "Task") -> str | None:
        if not (self.probe and earlier.probe):
            return None
        difference = self.probe.difference_from(earlier.probe)
        if difference and self._opened_here:
            return self.probe.without_noise_of(self._replayed).difference_from(earlier.probe)
        return difference

    @cached_property
    def _replayed(self) -> Probe:
        traces = []
        for pause in SECONDS_BETWEEN_REPLAYS:
            time.sleep(pause)
            traces.append(self._played())
        return Probe.of(traces)

    def _played(self) -> Trace:
        with blaming(self.env), closing(self.make_env()) as env:
            return play(self.env, env)


def open_task(
    env: EnvLike, env_args: Mapping[str, Any] | None = None, image_layout: str = "auto", wrappers: Sequence[Any] = ()
) -> Task:
    """Look at an env, refusing what Headstart cannot train on. One env is open at a time."""
    wrappers = tuple(map(references.as_reference, wrappers if isinstance(wrappers, list | tuple) else [wrappers]))
    for wrapper in wrappers:
        references.bound(wrapper, gym.Wrapper)
    if callable(env):
        if env_args:
            raise UsageError("Env arguments go with an env id. Pass them inside your factory instead.")
        return _probed_task(env, None, {}, image_layout, wrappers)
    if not isinstance(env, str):
        raise UsageError("Give the env as a Gymnasium id, or as a function that makes a new one: lambda: MyEnv().")
    spec = find_spec(env)
    given = modules.as_given(env_args or {})
    if spec.entry_point == maze_family.ENTRY_POINT:
        given = _with_drawing_inline(given)
    if wrappers and "variant" in given and atari.is_atari(spec):
        raise UsageError("A variant changes the 84x84 grey frames, which a game with wrappers does not have.")
    task = None if wrappers else _atari_task(env, spec, given)
    task = task or _probed_task(partial(ids.make, spec, given), env, given, image_layout, wrappers)
    return task.model_copy(update={"env": str(env), "env_args": given})  # these are the user's own, not a file's


def _wrapped(env: gym.Env[Any, Any], wrappers: Sequence[str]) -> gym.Env[Any, Any]:
    interface.check_is_env(env)
    for wrapper in wrappers:
        try:
            wrapped = references.bound(wrapper, gym.Wrapper)(env)
        except Exception as error:
            env.close()
            raise UsageError(f"The wrapper {wrapper} failed with {type(error).__name__}: {error}") from error
        if not isinstance(env := wrapped, gym.Env):
            raise UsageError(f"The wrapper {wrapper} must return a gymnasium.Env, not {type(env).__name__}.")
    return env


def _atari_task(env_id: str, spec: EnvSpec, given: dict[str, Any]) -> Task | None:
    if not (options := atari.is_atari(spec) and atari.emulator_options(spec, given)):
        return None
    with blaming(env_id), closing(atari.AtariEmulator(options)) as emulator:
        return Task(
            env=env_id,
            identity="/".join(filter(None, ["atari", options["game"], options.get("variant")])),
            kind="atari",
            frames=frame_format(atari.FRAME_SPACE),
            actions=emulator.action_names,
            time_limit=options.get("max_episode_steps"),
            emulator=options,
        )


def _probed_task(
    make_env: EnvFactory, env_id: str | None, given: dict[str, Any], image_layout: str, wrappers: tuple[str, ...]
) -> Task:
    with blaming(env_id or "The env factory"):
        env = _wrapped(make_env(), wrappers)
    name = env_id or type(env.unwrapped).__name__
    with blaming(name):
        with closing(env):
            space = interface.action_space(name, env)
            actions, time_limit = interface.action_names(env, space), interface.time_limit(env)
            interface.check_parts_can_be_read(env.observation_space)
            is_maze = type(env.unwrapped).__module__ == maze_family.ENTRY_POINT.partition(":")[0]
            trace, samples = play(name, env), cache(partial(sample_observations, name, env))
            others, left_out = formats_of(env.observation_space, image_layout, not is_maze, samples)
            check_declared_scale(frames := others.pop(FRAME), trace.first_observation)
            suffices = frames.is_image and not (others or is_maze) and one_frame_suffices(name, env)
            first = {"first": frames.frame(trace.first_observation)}
        # What a second env does differently is left to chance, and says nothing of the task.
        with closing(_wrapped(make_env(), wrappers)) as second:
            if env_id is None and second.unwrapped is env.unwrapped:
                raise UsageError("The env factory returns the same env each time. Make a new one: lambda: MyEnv().")
            spec = second.unwrapped.spec
            probe = Probe.of([trace, trace.unknown() if spec and spec.nondeterministic else play(name, second)])
    looks = digest(json.dumps(arguments.untyped(given), sort_keys=True) + "".join(wrappers), first)[:12]
    kind: Kind = "image" if frames.is_image else "grid" if frames.is_picture else "vector"
    task = Task(
        env=name,
        from_factory=env_id is None,
        identity=f"{type(env.unwrapped).__name__}/{looks}",
        kind="maze" if is_maze and frames.is_image else kind,
        wrappers=wrappers,
        frames=frames,
        other_frames=others,
        masked=trace.masked,
        one_frame_suffices=suffices,
        left_out=tuple(left_out),
        actions=actions,
        first_action=space.starts[0] if space.shape is None else 0,
        joint_actions=None if space.shape is None else space,
        time_limit=time_limit,
        probe=probe,
        factory=None if env_id else make_env,
    )
    task._opened_here = True
    return task


def _with_drawing_inline(given: dict[str, Any]) -> dict[str, Any]:
    """Keep a maze's drawing, not its path, so that the agent outlives the file."""
    if "file" not in given or "drawing" in given:
        return given
    path = Path(str(given["file"]))
    drawing = read_text(path)
    parse_drawing(drawing, str(path))
    return {key: value for key, value in given.items() if key != "file"} | {"drawing": clean_drawing(drawing)}
