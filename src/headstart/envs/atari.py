"""Atari through ale-py's C++ vector env, with the preprocessing of Mnih et al. (2015)."""

from collections.abc import Mapping
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np

from headstart.envs.lanes import Outcome
from headstart.errors import UsageError, unknown

ENTRY_POINT = "ale_py.env:AtariEnv"
SIDE = 84
STACK = 4
FRAMES_PER_STEP = 4
ALL_ACTIONS = tuple(ale_py.Action.__members__)
FRAME_SPACE = gym.spaces.Box(0, 255, (SIDE, SIDE), np.uint8)

_OPTION_TYPES: dict[str, type | tuple[type, ...]] = {
    "repeat_action_probability": (int, float),
    "full_action_space": bool,
    "max_num_frames_per_episode": int,
    "noop_max": int,
}


def emulator_options(spec: gym.envs.registration.EnvSpec, env_args: Mapping[str, Any]) -> dict[str, Any]:
    """What the id and the user ask for. The id's own frame skip is left out: one step is always four frames."""
    for name, value in env_args.items():
        if name not in _OPTION_TYPES:
            raise unknown("Atari env argument", name, _OPTION_TYPES)
        largest = 1 if name == "repeat_action_probability" else 2**31 - 1
        if not (isinstance(value, _OPTION_TYPES[name]) and 0 <= value <= largest):  # type: ignore[operator]
            raise UsageError(f"Bad Atari env argument {name}={value!r}.")
    of_id = {name: value for name, value in spec.kwargs.items() if name in _OPTION_TYPES}
    return {"game": spec.kwargs["game"], "noop_max": 30, **of_id, **env_args}


class AtariLane:
    """A vector env of one game. Each has its own emulator thread, and any subset of them can step."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self._env = ale_py.AtariVectorEnv(
            num_envs=1,
            num_threads=1,
            autoreset_mode="NextStep",  # never reached, as the caller resets after each ending
            img_height=SIDE,
            img_width=SIDE,
            grayscale=True,
            stack_num=1,
            frameskip=FRAMES_PER_STEP,
            maxpool=True,
            episodic_life=False,  # it would restart the whole game at each lost life
            life_loss_info=False,
            reward_clipping=False,
            use_fire_reset=True,
            **options,
        )
        self.action_names = tuple(action.name for action in self._env.ale.get_action_set())
        self.emulated_frames = 0
        self._lives = 0

    def reset(self, seed: int | None) -> np.ndarray:
        observations, info = self._env.reset(seed=seed)
        self._read(info)
        return observations[0, 0]

    def send(self, action: int) -> None:
        if not 0 <= action < len(self.action_names):  # the emulator would hang
            raise UsageError(f"This game's actions are 0 to {len(self.action_names) - 1}, not {action}.")
        self._env.send(np.array([action]))

    def receive(self) -> Outcome:
        observations, rewards, terminated, truncated, info = self._env.recv()
        lives_before = self._lives
        self._read(info)
        return Outcome(
            observations[0, 0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]), self._lives < lives_before
        )

    def close(self) -> None:
        self._env.close()

    def _read(self, info: Mapping[str, np.ndarray]) -> None:
        self._lives = int(info["lives"][0])
        self.emulated_frames = int(info["episode_frame_number"][0])


class AtariGame(gym.Env[np.ndarray, Any]):
    """One lane as an ordinary Gymnasium env: the very frames that training sees."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._lane = AtariLane(options)
        self.observation_space = FRAME_SPACE
        self.action_space = gym.spaces.Discrete(len(self._lane.action_names))

    def get_action_meanings(self) -> list[str]:
        return list(self._lane.action_names)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        return self._lane.reset(None if seed is None else int(seed) % 2**31), self._info()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._lane.send(int(action))
        outcome = self._lane.receive()
        return outcome.observation, outcome.reward, outcome.terminated, outcome.truncated, self._info()

    def close(self) -> None:
        self._lane.close()

    def _info(self) -> dict[str, Any]:
        return {"episode_frame_number": self._lane.emulated_frames}
