"""Stable-Baselines3 with RL Zoo's settings, or its own defaults where the Zoo has none, until it reaches a score."""

import json
import pkgutil
import sys
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import stable_baselines3
import torch
import yaml
from stable_baselines3.common.atari_wrappers import AtariWrapper
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import (
    VecEnv,
    VecFrameStack,
    VecNormalize,
    VecTransposeImage,
    sync_envs_normalization,
)

EPISODES = 10
EVALUATION_SHARE = 0.15  # of the time, as for Headstart


def zoo_settings(algorithm: str, env: str) -> dict[str, Any]:
    folder = Path(find_spec("rl_zoo3").origin).parent  # importing it would only add to the peer's start-up
    tuned = yaml.safe_load((folder / "hyperparams" / f"{algorithm}.yml").read_text())
    settings = tuned.get("atari" if "NoFrameskip" in env else env.rpartition(":")[2], tuned["default"])
    for name, value in settings.items():
        if str(value).startswith("lin_"):
            settings[name] = LinearSchedule(float(value.removeprefix("lin_")), 0, 1)
        elif name == "policy_kwargs":
            settings[name] = eval(value)  # as the Zoo does
    return settings


def flat_floats(env: gym.Env) -> gym.Env:
    """The Zoo's wrapper for MiniGrid gives bytes, to which PPO's buffer would round the normalised observations."""
    return gym.wrappers.DtypeObservation(pkgutil.resolve_name("minigrid.wrappers:FlatObsWrapper")(env), np.float32)


def make_envs(env: str, settings: dict[str, Any], count: int, seed: int, training: bool) -> VecEnv:
    if env.startswith("minatar:") and env.removeprefix("minatar:") not in gym.registry:
        pkgutil.resolve_name("minatar.gym:register_envs")()
    name, wrapper = (f"ale_py:{env}", AtariWrapper) if "NoFrameskip" in env else (env, None)
    wrapper = flat_floats if "MiniGrid" in env else wrapper
    envs = make_vec_env(name, count, seed, wrapper_class=wrapper, env_kwargs={"render_mode": None})
    if settings.get("normalize"):
        envs = VecNormalize(envs, training, norm_reward=training, gamma=settings["gamma"])
    return VecTransposeImage(VecFrameStack(envs, settings["frame_stack"])) if "frame_stack" in settings else envs


class UntilScore(BaseCallback):
    """It stops at the first good evaluation, lucky or not, where Headstart confirms one on more episodes."""

    def __init__(self, envs: VecEnv, score: float, deadline: float, greedy: bool) -> None:
        super().__init__()
        self.reached, self._greedy = False, greedy
        self._envs, self._score, self._deadline, self._due = envs, score, deadline, time.time() + 0.5

    def _on_step(self) -> bool:
        if (started := time.time()) >= min(self._due, self._deadline):
            if self.model.get_vec_normalize_env():
                sync_envs_normalization(self.training_env, self._envs)
            score = evaluate_policy(self.model, self._envs, EPISODES, deterministic=self._greedy)[0]
            print(f"{self.num_timesteps:,} steps: {score:.2f}", file=sys.stderr)
            self.reached = bool(score >= self._score)
            self._due = started + max((time.time() - started) / EVALUATION_SHARE, 0.5)
        return not self.reached and started < self._deadline


def main(algorithm: str, env: str, score: float, seed: int, started: float, limit: float) -> None:
    settings = zoo_settings(algorithm, env)
    if settings["policy"] == "MlpPolicy":
        torch.set_num_threads(1)  # a second one only slows it
    envs = make_envs(env, settings, settings.get("n_envs", 1), seed, training=True)
    greedy = "MiniGrid" not in env and "NoFrameskip" not in env  # the Zoo's own rule
    held_out = make_envs(env, settings, EPISODES, seed + 1000, training=False)
    callback = UntilScore(held_out, score, started + limit, greedy)
    of_the_zoo = ("n_timesteps", "n_envs", "env_wrapper", "normalize", "frame_stack")
    own = {name: value for name, value in settings.items() if name not in of_the_zoo}
    model = getattr(stable_baselines3, algorithm.upper())(env=envs, seed=seed, device="cpu", **own)
    model.learn(int(settings["n_timesteps"]), callback, log_interval=None)
    seconds = time.time() - started
    print(json.dumps([seconds if callback.reached else max(seconds, limit), model.num_timesteps, callback.reached]))


if __name__ == "__main__":
    algorithm, env, score, seed, started, limit = sys.argv[1:]
    main(algorithm, env, float(score), int(seed), float(started), float(limit))
