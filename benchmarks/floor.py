"""The floor of the reference workload: its bare kernels and the bare emulator, with nothing between them."""

import time
from collections.abc import Callable
from functools import partial
from statistics import median

import numpy as np
import torch
from torch.nn import functional as F

from benchmarks.trial import BATCH_SIZE, GAME, STEPS_PER_UPDATE
from headstart.envs.task import open_task

ENVS = 16
# Channels in and out, kernel, stride and picture, as Headstart lays them out: neighbouring pixels become channels.
CONVS = ((64, 32, (2, 2), (1, 1), (21, 21)), (64, 64, (4, 2), (2, 1), (20, 10)), (64, 64, (3, 3), (1, 1), (9, 9)))
PARAMETERS = 1_687_206


def seconds(work: Callable[[], object], repeats: int = 40) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return median(times)


def emulator_steps_per_second(rounds: int = 500) -> float:
    envs, rng = [open_task(GAME).make_async_env() for _ in range(ENVS)], np.random.default_rng(0)
    for seed, env in enumerate(envs):
        env.reset(seed)
    started = time.perf_counter()
    for actions in rng.integers(6, size=(rounds, ENVS)).tolist():
        for env, action in zip(envs, actions, strict=True):
            env.send(action)
        for env in envs:
            env.receive()
    rate = rounds * ENVS / (time.perf_counter() - started)
    for env in envs:
        env.close()
    return rate


def kernel_seconds(dtype: torch.dtype) -> dict[str, float]:
    def random(*shape: int) -> torch.Tensor:
        tensor = torch.randn(shape).to(dtype)
        return tensor.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else tensor

    forward = backward = 0.0
    for index, (before, after, kernel, stride, sides) in enumerate(CONVS):
        inputs, weight = random(BATCH_SIZE, before, *sides), random(after, before, *kernel)
        forward += seconds(partial(F.conv2d, inputs, weight, None, stride))
        arguments = (F.conv2d(inputs, weight, None, stride), inputs, weight, [after], stride, [0, 0], [1, 1])
        backward += seconds(
            partial(torch.ops.aten.convolution_backward, *arguments, False, [0, 0], 1, [index > 0, True, True])
        )
    hidden, weight, gradient = random(BATCH_SIZE, 3136), random(512, 3136), random(BATCH_SIZE, 512)
    forward += seconds(lambda: hidden @ weight.T)
    backward += seconds(lambda: gradient @ weight) + seconds(lambda: gradient.T @ hidden)
    parameter = torch.nn.Parameter(torch.randn(PARAMETERS))
    parameter.grad = torch.randn(PARAMETERS)
    return {
        "online and target forward": 2 * forward,
        "backward": backward,
        "Adam": seconds(torch.optim.Adam([parameter], fused=True).step),
        "acting": forward * STEPS_PER_UPDATE / BATCH_SIZE,
    }


if __name__ == "__main__":
    emulator = STEPS_PER_UPDATE / emulator_steps_per_second()
    for precision in (torch.bfloat16, torch.float32):
        parts = kernel_seconds(precision) | {"emulator": emulator}
        listed = ", ".join(f"{name} {1e3 * each:.2f}" for name, each in parts.items())
        print(f"Floor in {precision}: {STEPS_PER_UPDATE / sum(parts.values()):,.0f} steps/s (ms an update: {listed})")
