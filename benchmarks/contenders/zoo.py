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


def make_envs(env: str, settings: dict[str, Any], count: int, seed: int, training: bool, **env_args: Any) -> VecEnv:
    if env.startswith("minatar:") and env.removeprefix("minatar:") not in gym.registry:
        pkgutil.resolve_name("minatar.gym:register_envs")()
    name, wrapper = (f"ale_py:{env}", AtariWrapper) if "NoFrameskip" in env else (env, None)
    wrapper = flat_floats if "MiniGrid" in env else wrapper
    envs = make_vec_env(name, count, seed, wrapper_class=wrapper, env_kwargs={"render_mode": None, **env_args})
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


def clone(model: stable_baselines3.PPO, env: str, path: str) -> None:
    """Behaviour cloning, as the package `imitation` does it: Adam on the log-likelihood of the logged actions."""
    log = np.load(path)
    if "MiniGrid" in env:
        flat = flat_floats(gym.make(env)).env
        rows = zip(log["observations.image"], log["observations.mission"], strict=True)
        observations = np.float32([flat.observation({"image": image, "mission": str(text)}) for image, text in rows])
    else:
        observations = log["observations"]
    if normaliser := model.get_vec_normalize_env():
        normaliser.obs_rms.update(observations)
        observations = normaliser.normalize_obs(observations)
    observations, actions = torch.as_tensor(observations), torch.as_tensor(log["actions"])
    optimizer = torch.optim.Adam(model.policy.parameters(), 3e-3, fused=True)
    for _ in range(max(1_000, 20 * len(actions) // 64)):  # as many updates as Headstart's clone gets
        rows = torch.randint(len(actions), (64,))
        optimizer.zero_grad()
        model.policy.get_distribution(observations[rows]).log_prob(actions[rows]).mean().neg().backward()
        optimizer.step()


def main(
    algorithm: str,
    env: str,
    score: float,
    seed: int,
    started: float,
    limit: float,
    env_args: dict[str, Any] | None = None,
    start: str | None = None,
    save: str | None = None,
) -> None:
    """`start` is a model's zip to go on from, or an npz of episodes to clone first."""
    settings, env_args = zoo_settings(algorithm, env), env_args or {}
    if settings["policy"] == "MlpPolicy":
        torch.set_num_threads(1)  # a second one only slows it
    envs = make_envs(env, settings, settings.get("n_envs", 1), seed, training=True, **env_args)
    greedy = "MiniGrid" not in env and "NoFrameskip" not in env  # the Zoo's own rule
    held_out = make_envs(env, settings, EPISODES, seed + 1000, training=False, **env_args)
    callback = UntilScore(held_out, score, started + limit, greedy)
    of_the_zoo = ("n_timesteps", "n_envs", "env_wrapper", "normalize", "frame_stack")
    own = {name: value for name, value in settings.items() if name not in of_the_zoo}
    kind = getattr(stable_baselines3, algorithm.upper())
    if start and start.endswith(".zip"):
        model = kind.load(start, envs, device="cpu", seed=seed)
    else:
        model = kind(env=envs, seed=seed, device="cpu", **own)
    if start and start.endswith(".npz"):
        clone(model, env, start)
    model.learn(int(settings["n_timesteps"]), callback, log_interval=None)
    if save:
        model.save(save)
    seconds = time.time() - started
    print(json.dumps([seconds if callback.reached else max(seconds, limit), model.num_timesteps, callback.reached]))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
