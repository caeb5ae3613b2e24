from typing import Any

import gymnasium as gym
import numpy as np
import torch
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import TorchOptimizerFactory
from tianshou.data import Collector, VectorReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.env.atari.atari_wrapper import wrap_deepmind
from tianshou.utils.torch_utils import policy_within_training_step

from benchmarks import trial as work
from benchmarks.contenders.common import PONG_ACTIONS, NatureCNN, emulators
from benchmarks.trial import Timing, Trial


class Emulators:
    """ale-py's vector env, in the shape of EnvPool's, which the collector accepts."""

    is_async = False
    action_space = gym.spaces.Discrete(PONG_ACTIONS)

    def __init__(self, trial: Trial) -> None:
        self.env = emulators(trial, "NextStep")

    def __len__(self) -> int:
        return self.env.num_envs

    def reset(self, env_id: np.ndarray | None = None) -> Any:
        mask = np.ones(len(self), bool) if env_id is None else np.isin(range(len(self)), env_id)
        return self.env.reset(options={"reset_mask": mask})[0][mask], np.array([{}] * mask.sum())

    def step(self, actions: np.ndarray, _: np.ndarray) -> Any:
        return *self.env.step(actions)[:4], np.array([{}] * len(self))


class ClippedDQN(DQN):
    def _create_policy_optimizer(self, optim: Any) -> Any:
        return self._create_optimizer(self.policy, optim, max_grad_norm=work.MAX_GRAD_NORM)


def measure(trial: Trial) -> Timing:
    class Network(NatureCNN):
        def forward(self, observations: Any, state: Any = None, info: Any = None) -> Any:
            return super().forward(torch.as_tensor(observations, device=trial.device)), state

    wrapped = [lambda: wrap_deepmind(gym.make(f"ale_py:{work.GAME}"))] * trial.envs
    env = Emulators(trial) if trial.tuned else DummyVectorEnv(wrapped)
    network = Network(trial).to(trial.device)
    policy = DiscreteQLearningPolicy(model=network, action_space=Emulators.action_space, eps_training=work.EPSILON)
    dqn = ClippedDQN(
        policy=policy,
        optim=TorchOptimizerFactory(torch.optim.Adam, lr=work.LEARNING_RATE, fused=trial.tuned or None),
        gamma=work.GAMMA,
        target_update_freq=work.TARGET_SYNC_STEPS // work.STEPS_PER_UPDATE,
        is_double=False,
        huber_loss_delta=1.0,
    )
    for each in (network, dqn.model_old.module) if trial.compile else ():
        each.layers = torch.compile(each.layers, dynamic=False)
    replay = VectorReplayBuffer(work.REPLAY_SIZE, trial.envs, ignore_obs_next=True)
    collector = Collector(dqn, env, replay, exploration_noise=True)
    collector.reset()

    def train(steps: int, learn: bool = True) -> int:
        """Tianshou's own trainer scans the whole replay after each collect, which would only slow it."""
        taken = 0
        with policy_within_training_step(policy):
            while taken < steps:
                taken += collector.collect(n_step=trial.steps_per_round).n_collected_steps
                for _ in range(trial.steps_per_round // work.STEPS_PER_UPDATE if learn else 0):
                    dqn.update(replay, work.BATCH_SIZE)
        return taken

    train(work.FILL_STEPS, learn=False)
    return work.time_peer(trial, train)
