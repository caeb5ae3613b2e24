"""Stable-Baselines3's DQN with the env, the layers and the schedule of a Headstart agent."""

import math
from functools import cache
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.wrappers import TransformAction, TransformObservation
from stable_baselines3 import DQN
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecFrameStack
from torch import Tensor, nn

from headstart.envs.spaces import TEXT_FEATURES, text_features
from headstart.envs.task import Task
from headstart.networks.agent import Agent
from headstart.networks.spec import ColumnSpec


def readable_env(task: Task) -> gym.Env[Any, Any]:
    """SB3's DQN takes neither MultiDiscrete actions nor text, and cannot stack a Discrete."""
    env = task.make_env()
    if task.joint_actions:
        actions = list(map(task.action_space.action, range(len(task.actions))))
        env = TransformAction(env, actions.__getitem__, spaces.Discrete(len(actions)))
    if not isinstance(env.observation_space, spaces.Dict):
        return env
    length, directions = 4 if task.left_out else 4 + TEXT_FEATURES, np.eye(4, dtype=np.float32)

    @cache
    def vector(direction: int, mission: str) -> np.ndarray:
        return np.concatenate([directions[direction], text_features(mission)])[:length]

    def minigrid(observation: Any) -> dict[str, np.ndarray]:
        return {"image": observation["image"], "vector": vector(observation["direction"], observation["mission"])}

    space = spaces.Dict(image=env.observation_space["image"], vector=spaces.Box(0, np.inf, (length,)))
    return TransformObservation(env, minigrid, space)


class Convolutions(BaseFeaturesExtractor):
    """The agent's convolutions over the picture, with any vector beside their output."""

    def __init__(self, space: gym.Space[Any], spec: ColumnSpec) -> None:
        convs = [layer for layer in spec.layers if layer.kind == "conv"]
        vector = sum(math.prod(branch.input_shape) for branch in spec.branches.values())
        channels = [spec.input_shape[-1], *(layer.width for layer in convs)]
        layers = nn.Sequential()
        for before, layer in zip(channels, convs, strict=False):
            layers.extend([nn.Conv2d(before, layer.width, layer.kernel, layer.stride, layer.padding), nn.ReLU()])
        super().__init__(space, layers(torch.zeros(channels[0], *spec.frame_shape[:2])).numel() + vector)
        self.layers, self.one_hots = layers, torch.eye(spec.categories)

    def forward(self, observation: Any) -> Tensor:
        # SB3 moves the channels of pictures in 0..255 to the front, and those are the ones that come in a Dict.
        is_dict = isinstance(observation, dict)
        picture = observation["image"] if is_dict else observation.permute(0, 3, 1, 2)
        if len(self.one_hots):
            picture = nn.functional.embedding(picture.permute(0, 2, 3, 1).long(), self.one_hots).flatten(3)
            picture = picture.permute(0, 3, 1, 2)
        features = self.layers(picture).flatten(1)
        return torch.cat([features, observation["vector"]], 1) if is_dict else features


def sb3_twin(agent: Agent) -> DQN:
    task, spec, settings = agent.task, agent.network.top.spec, agent.origin.settings
    torch.set_num_threads(1)
    envs: VecEnv = DummyVecEnv([lambda: readable_env(task)] * settings["num_envs"])
    network: dict[str, Any] = {
        "net_arch": [layer.width for layer in spec.layers if layer.kind == "dense"],
        "normalize_images": not spec.categories,
        "optimizer_kwargs": {"fused": True},
    }
    if task.frames.is_picture:
        network |= {"features_extractor_class": Convolutions, "features_extractor_kwargs": {"spec": spec}}
    model = DQN(
        "MultiInputPolicy" if isinstance(envs.observation_space, spaces.Dict) else "MlpPolicy",
        VecFrameStack(envs, spec.stack) if spec.stack > 1 else envs,
        learning_rate=settings["learning_rate"],
        buffer_size=settings["replay_size"],
        learning_starts=settings["warmup_steps"],
        batch_size=settings["batch_size"],
        train_freq=1,
        gradient_steps=round(settings["num_envs"] / settings["steps_per_update"]),
        target_update_interval=settings["target_sync_steps"],
        exploration_initial_eps=settings["epsilon_start"],
        exploration_final_eps=settings["epsilon_end"],
        policy_kwargs=network,
        seed=0,
        device="cpu",
    )
    model.set_logger(Logger(None, []))
    return model
