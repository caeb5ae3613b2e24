"""What the peers share."""

import ale_py
import torch
from torch import nn

from benchmarks.trial import Trial

PONG_ACTIONS = 6


def emulators(trial: Trial, autoreset: str) -> ale_py.AtariVectorEnv:
    threads = min(trial.envs, trial.threads if trial.device == "cpu" else trial.envs)
    return ale_py.AtariVectorEnv("pong", trial.envs, num_threads=threads, autoreset_mode=autoreset)


class NatureCNN(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers: nn.Module = nn.Sequential(
            nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(),
            nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, PONG_ACTIONS),
        )  # fmt: skip

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.layers(frames.float() / 255)
