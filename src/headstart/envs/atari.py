"""Atari with the preprocessing of Mnih et al. (2015), through ale-py's C++ vector env wherever that can play the id."""

import math
from collections.abc import Mapping
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec
from PIL import Image

from headstart.envs.stepping import Outcome
from headstart.envs.variants import VARIANTS
from headstart.errors import UsageError, unknown

ENTRY_POINT = "ale_py.env:AtariEnv"
SIDE = 84
STACK = 4
FRAMES_PER_STEP = 4
ALL_ACTIONS = tuple(ale_py.Action.__members__)
FRAME_SPACE = gym.spaces.Box(0, 255, (SIDE, SIDE), np.uint8)

_LARGEST = 2**31 - 1
_OPTION_TYPES: dict[str, Any] = {
    "repeat_action_probability": int | float,
    "full_action_space": bool,
    "max_num_frames_per_episode": int | None,
    "noop_max": int,
    "mode": int | None,
    "difficulty": int | None,
    "max_episode_steps": int | None,
}
_BASIC_OPTIONS = ("repeat_action_probability", "full_action_space", "max_num_frames_per_episode", "noop_max")
_OUR_OPTIONS = ("max_episode_steps", "variant")  # which ale-py does not know
_OTHER_ARGUMENTS = ("game", "frameskip", "obs_type", "render_mode", "sound_obs", "continuous", "disable_env_checker")
_SKIPS_LEFT_TO_US = (1, (2, 5))  # those of the NoFrameskip ids and of the v0 and v4 ids


def is_atari(spec: EnvSpec) -> bool:
    return spec.entry_point in (ENTRY_POINT, "ale_py:AtariEnv", ale_py.AtariEnv)


def emulator_options(spec: EnvSpec, env_args: Mapping[str, Any]) -> dict[str, Any] | None:
    """The options that the id and the user ask for, or None if only `gym.make` can give that env, as with RAM."""
    for name in env_args.keys() - {*_OPTION_TYPES, *_OTHER_ARGUMENTS, "variant", "continuous_action_threshold"}:
        raise unknown("Atari env argument", name, [*_OPTION_TYPES, *_OTHER_ARGUMENTS, "variant"])
    if (variant := env_args.get("variant")) is not None and str(variant) not in VARIANTS:
        raise unknown("variant", str(variant), VARIANTS)
    asked = {"max_episode_steps": spec.max_episode_steps, **spec.kwargs, **env_args}
    asked = {name: value.item() if isinstance(value, np.generic) else value for name, value in asked.items()}
    if asked["max_episode_steps"] == -1:  # Gymnasium's word for no limit
        asked["max_episode_steps"] = None
    for name in asked.keys() & _OPTION_TYPES:
        value, largest = asked[name], 1 if name == "repeat_action_probability" else _LARGEST
        if not (isinstance(value, _OPTION_TYPES[name]) and 0 <= (value or 0) <= largest):
            raise UsageError(f"Bad Atari env argument {name}={value!r}.")
    own_skip = asked.get("frameskip", FRAMES_PER_STEP)
    skip = FRAMES_PER_STEP if own_skip in _SKIPS_LEFT_TO_US else own_skip
    is_standard = asked.get("obs_type", "rgb") in ("rgb", "grayscale") and type(skip) is int and skip > 1
    is_special = asked.get("sound_obs") or asked.get("continuous") or asked.get("render_mode") == "human"
    if spec.additional_wrappers or is_special or not is_standard:
        if variant:
            raise UsageError("A variant changes the 84x84 grey frames, which this env does not have.")
        return None
    limit = asked["max_episode_steps"]
    options = {
        "game": asked.get("game"),
        "repeat_action_probability": asked.get("repeat_action_probability", 0.25),
        "full_action_space": asked.get("full_action_space", False),
        "max_num_frames_per_episode": asked.get("max_num_frames_per_episode") or _LARGEST,
        "noop_max": asked.get("noop_max", 30),
        "mode": asked.get("mode"),
        "difficulty": asked.get("difficulty"),
        "variant": variant,
        "frameskip": None if skip == FRAMES_PER_STEP else skip,
        # The limit counts the id's own steps, which under a NoFrameskip id are frames.
        "max_episode_steps": limit and (math.ceil(limit / skip) if own_skip == 1 else limit),
    }
    return {name: value for name, value in options.items() if value is not None}


def basic_options(spec: EnvSpec, env_args: Mapping[str, Any]) -> dict[str, Any]:
    """The options of a stored task that does not record its own. Such a task was trained with only these."""
    asked = {name: value for name, value in {**spec.kwargs, **env_args}.items() if name in _BASIC_OPTIONS}
    usual = {"repeat_action_probability": 0.0, "full_action_space": False, "max_num_frames_per_episode": 108_000}
    return {"game": spec.kwargs.get("game"), **usual, "noop_max": 30, **asked}


def without_wrap(reward: float) -> float:
    """Undo the large negative reward that the emulator gives when the score on the screen rolls over to 0."""
    if reward > -90_000:
        return reward
    modulus = 10 ** math.ceil(math.log10(-reward))
    return reward + modulus if -reward >= 0.9 * modulus else reward


def vector_env(options: Mapping[str, Any], **pictures: Any) -> ale_py.AtariVectorEnv:
    return ale_py.AtariVectorEnv(
        num_envs=1,
        num_threads=1,
        autoreset_mode="NextStep",  # never reached, as the caller resets after each ending
        stack_num=1,
        maxpool=True,  # some games draw each sprite on every other frame only
        episodic_life=False,  # it would reset the emulator at each lost life
        life_loss_info=False,
        reward_clipping=False,
        use_fire_reset=True,
        **{"frameskip": FRAMES_PER_STEP, **{key: v for key, v in options.items() if key not in _OUR_OPTIONS}},
        **pictures,
    )


class _VectorEmulator:
    """ale-py's vector env, with one env in it. Each has its own thread, so any subset of a batch can step."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._env = vector_env(options, img_height=SIDE, img_width=SIDE, grayscale=True)
        self.action_names = tuple(action.name for action in self._env.ale.get_action_set())
        self.lives = self.frames = 0

    def reset(self, seed: int | None) -> np.ndarray:
        observations, info = self._env.reset(seed=seed)
        self._read(info)
        return observations[0, 0]

    def send(self, action: int) -> None:
        self._env.send(np.array([action]))

    def receive(self) -> Outcome:
        observations, rewards, terminated, truncated, info = self._env.recv()
        self._read(info)
        return Outcome(observations[0, 0], float(rewards[0]), bool(terminated[0]), bool(truncated[0]))

    def close(self) -> None:
        self._env.close()

    def _read(self, info: Mapping[str, np.ndarray]) -> None:
        self.lives, self.frames = int(info["lives"][0]), int(info["episode_frame_number"][0])


class PlainEmulator:
    """The same preprocessing around the env that `gym.make` gives, which alone can set a mode or a difficulty."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        own = {name: value for name, value in options.items() if name not in ("noop_max", *_OUR_OPTIONS)}
        mode, difficulty = own.pop("mode", None), own.pop("difficulty", None)
        self._skip, self._most_noops = own.pop("frameskip", FRAMES_PER_STEP), options["noop_max"]
        try:
            self._env = ale_py.AtariEnv(**own, mode=mode, difficulty=difficulty, frameskip=1, obs_type="ram")
        except RuntimeError:
            ale = ale_py.AtariEnv(own["game"]).ale
            _check_offered(own["game"], "mode", mode, ale.getAvailableModes())
            _check_offered(own["game"], "difficulty", difficulty, ale.getAvailableDifficulties())
            raise
        self.ale = self._env.ale
        self.action_names = tuple(self._env.get_action_meanings())
        self.lives = self.frames = self._action = 0

    def reset(self, seed: int | None) -> np.ndarray:
        self._env.reset(seed=seed)
        if "FIRE" in self.action_names:
            self._env.step(self.action_names.index("FIRE"))
        for _ in range(self._env.np_random.integers(self._most_noops + 1)):
            self.ale.act(ale_py.Action.NOOP)
        return self._seen([self.ale.getScreenGrayscale()])

    def send(self, action: int) -> None:
        self._action = action

    def receive(self) -> Outcome:
        total, screens = 0.0, []
        for frames_left in reversed(range(self._skip)):
            _, reward, terminated, truncated, _ = self._env.step(self._action)
            total += reward
            if frames_left < 2 or terminated or truncated:
                screens.append(self.ale.getScreenGrayscale())
            if terminated or truncated:
                break
        return Outcome(self._seen(screens), total, terminated, truncated)

    def close(self) -> None:
        self._env.close()

    def _seen(self, screens: list[np.ndarray]) -> np.ndarray:
        self.lives, self.frames = self.ale.lives(), self.ale.getEpisodeFrameNumber()
        return np.array(Image.fromarray(np.maximum.reduce(screens)).resize((SIDE, SIDE), Image.Resampling.BOX))


def _check_offered(game: str, name: str, value: int | None, offered: list[int]) -> None:
    if value is not None and value not in offered:
        raise UsageError(f"{game} has no {name} {value}. Choose from: {', '.join(map(str, offered))}.") from None


class AtariEmulator:
    def __init__(self, options: Mapping[str, Any]) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        self.emulator = (PlainEmulator if options.keys() & {"mode", "difficulty"} else _VectorEmulator)(options)
        self.action_names = self.emulator.action_names
        self._step_limit = options.get("max_episode_steps")
        self._look = VARIANTS.get(options.get("variant", ""), np.asarray)
        self._steps = 0

    def reset(self, seed: int | None) -> np.ndarray:
        self._steps = 0
        return self._look(self.emulator.reset(seed))

    def send(self, action: int) -> None:
        if not 0 <= action < len(self.action_names):  # the emulator would hang
            raise UsageError(f"This game's actions are 0 to {len(self.action_names) - 1}, not {action}.")
        self.emulator.send(action)

    def receive(self) -> Outcome:
        lives_before = self.emulator.lives
        observation, reward, terminated, truncated, *_ = self.emulator.receive()
        self._steps += 1
        truncated = truncated or self._steps == self._step_limit
        life_lost = self.emulator.lives < lives_before
        return Outcome(self._look(observation), without_wrap(reward), terminated, truncated, life_lost)

    def close(self) -> None:
        self.emulator.close()


class AtariGame(gym.Env[np.ndarray, Any]):
    """An emulator as a Gymnasium env, with the frames that training sees. It presses FIRE after a lost life."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._atari = AtariEmulator(options)
        self.observation_space = FRAME_SPACE
        self.action_space = gym.spaces.Discrete(len(self._atari.action_names))
        self._must_fire = False

    def get_action_meanings(self) -> list[str]:
        return list(self._atari.action_names)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._must_fire = False
        return self._atari.reset(None if seed is None else int(seed) % 2**31), self._info()

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        self._atari.send(self._atari.action_names.index("FIRE") if self._must_fire else int(action))
        outcome = self._atari.receive()
        self._must_fire = outcome.life_lost and "FIRE" in self._atari.action_names
        return outcome.observation, outcome.reward, outcome.terminated, outcome.truncated, self._info()

    def close(self) -> None:
        self._atari.close()

    def _info(self) -> dict[str, Any]:
        return {"episode_frame_number": self._atari.emulator.frames, "lives": self._atari.emulator.lives}


class UnwrappedScore(gym.RewardWrapper[Any, Any]):
    """Undoes the score's rollover for an Atari env that comes from `gym.make`."""

    def reward(self, reward: Any) -> float:
        return without_wrap(float(reward))
