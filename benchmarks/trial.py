"""One timing of one library, in a process of its own: `python -m benchmarks.trial JSON`."""

import importlib
import json
import math
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

# The work, the same for all: one-step DQN, uniform replay, Adam, Huber loss, clipped gradient norm, no evaluation.
GAME = "PongNoFrameskip-v4"
REPLAY_SIZE, BATCH_SIZE, STEPS_PER_UPDATE, TARGET_SYNC_STEPS = 20_000, 32, 4, 1_000
LEARNING_RATE, EPSILON, GAMMA, MAX_GRAD_NORM = 1e-4, 0.1, 0.99, 10.0
FILL_STEPS, UNTIMED_STEPS = 1_008, 400
CARTPOLE_LAYERS = (64, 64)


@dataclass(frozen=True)
class Trial:
    library: str
    steps: int
    threads: int
    device: str = "cpu"
    env: str = GAME
    envs: int = 1
    tuned: bool = False  # for a peer: ale-py's vector env and fused Adam
    compile: bool = False
    precision: str = "auto"  # for a peer, "bfloat16" is autocast
    updates_at_once: int = 1  # at least

    @property
    def steps_per_round(self) -> int:
        return math.lcm(self.envs, STEPS_PER_UPDATE * self.updates_at_once)


class Timing(NamedTuple):
    steps: int
    updates: int
    seconds: float


def time_peer(trial: Trial, train: Callable[[int], int]) -> Timing:
    """`train(n)` takes at least n steps, with their updates, and says how many it took."""
    import torch
    from torch.optim.optimizer import register_optimizer_step_post_hook

    train(UNTIMED_STEPS)
    updates: list[None] = []
    register_optimizer_step_post_hook(lambda *_: updates.append(None))
    started = time.perf_counter()
    steps = train(trial.steps)
    if trial.device != "cpu":
        torch.cuda.synchronize()
    return Timing(steps, len(updates), time.perf_counter() - started)


def main(description: dict[str, Any]) -> None:
    trial = Trial(**description)
    contender = importlib.import_module(f"benchmarks.contenders.with_{trial.library}")
    import torch

    torch.set_num_threads(trial.threads)
    torch.backends.cudnn.benchmark = trial.tuned
    timing = contender.measure(trial)
    if abs(timing.updates * STEPS_PER_UPDATE / timing.steps - 1) > 0.02:
        sys.exit(f"Unequal work: {timing.updates} updates in {timing.steps} steps.")
    print(json.dumps(timing._asdict()))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
