from typing import Any

import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import VecEnv, VecFrameStack

from benchmarks import trial as work
from benchmarks.contenders.common import emulators, under_autocast
from benchmarks.trial import Timing, Trial


class Emulators(VecEnv):
    def __init__(self, trial: Trial) -> None:
        self.env = emulators(trial, "SameStep")
        super().__init__(trial.envs, self.env.single_observation_space, self.env.single_action_space)

    def reset(self) -> np.ndarray:
        return self.env.reset(seed=0)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.env.send(actions)

    def step_wait(self) -> Any:
        frames, rewards, terminated, truncated, info = self.env.recv()
        ended = terminated | truncated
        infos = [{"terminal_observation": info["final_obs"][i]} if over else {} for i, over in enumerate(ended)]
        return frames, rewards, ended, infos

    def get_attr(self, *_: Any, **__: Any) -> list[Any]:
        return [None] * self.num_envs

    close = set_attr = env_method = env_is_wrapped = get_attr  # abstract, and never needed


def shared_arguments(trial: Trial) -> dict[str, Any]:
    """SBX takes these too."""
    if trial.env == work.GAME:
        env = Emulators(trial) if trial.tuned else VecFrameStack(make_atari_env(trial.env, trial.envs, seed=0), 4)
    else:
        env = make_vec_env(trial.env, trial.envs, seed=0)
    return {
        "policy": "CnnPolicy" if trial.env == work.GAME else "MlpPolicy",
        "env": env,
        "learning_rate": work.LEARNING_RATE,
        "buffer_size": work.REPLAY_SIZE,
        "learning_starts": work.FILL_STEPS,
        "batch_size": work.BATCH_SIZE,
        "gamma": work.GAMMA,
        "train_freq": trial.steps_per_round // trial.envs,
        "gradient_steps": trial.steps_per_round // work.STEPS_PER_UPDATE,
        "target_update_interval": work.TARGET_SYNC_STEPS,
        "exploration_initial_eps": work.EPSILON,
        "exploration_final_eps": work.EPSILON,
        "policy_kwargs": {} if trial.env == work.GAME else {"net_arch": list(work.CARTPOLE_LAYERS)},
        "seed": 0,
    }


def measure(trial: Trial) -> Timing:
    arguments = shared_arguments(trial)
    arguments["policy_kwargs"]["optimizer_kwargs"] = {"fused": trial.tuned or None}
    model = DQN(**arguments, max_grad_norm=work.MAX_GRAD_NORM, device=trial.device)
    model.set_logger(Logger(None, []))
    for network in (model.q_net, model.q_net_target):
        under_autocast(network.features_extractor, trial)
        if trial.compile:
            network.features_extractor.compile(dynamic=False)

    def train(steps: int) -> int:
        before = model.num_timesteps
        return model.learn(steps, reset_num_timesteps=False, log_interval=None).num_timesteps - before

    train(work.FILL_STEPS)
    return work.time_peer(trial, train)
