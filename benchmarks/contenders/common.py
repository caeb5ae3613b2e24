"""What the peers share."""

import ale_py
import torch
from torch import nn

from benchmarks.trial import Trial

PONG_ACTIONS = 6


def emulators(trial: Trial, autoreset: str) -> ale_py.AtariVectorEnv:
    threads = min(trial.envs, trial.threads if trial.device == "cpu" else trial.envs)
    return ale_py.AtariVectorEnv("pong", trial.envs, num_threads=threads, autoreset_mode=autoreset)


def under_autocast(module: nn.Module, trial: Trial) -> nn.Module:
    """In bfloat16 and with channels last, if the trial asks for that."""
    if trial.precision == "bfloat16":
        plain = module.to(memory_format=torch.channels_last).forward

        def forward(frames: torch.Tensor) -> torch.Tensor:
            with torch.autocast(trial.device, torch.bfloat16):
                return plain(frames.contiguous(memory_format=torch.channels_last)).float()

        module.forward = forward
    return module


class NatureCNN(nn.Module):
    def __init__(self, trial: Trial) -> None:
        super().__init__()
        self.layers: nn.Module = nn.Sequential(
            nn.Conv2d(4, 32, 8, 4), nn.ReLU(), nn.Conv2d(32, 64, 4, 2), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(),
            nn.Flatten(), nn.Linear(3136, 512), nn.ReLU(), nn.Linear(512, PONG_ACTIONS),
        )  # fmt: skip
        under_autocast(self.layers, trial)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        return self.layers(frames.float() / 255)
