"""Where the work runs, and in what precision. All that is specific to CUDA is in this file."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.machine import keep_freed_memory, usable_cores
from headstart.networks.network import Network

MOST_DEFAULT_THREADS = 8
EAGER_CALLS_BEFORE_CAPTURE = 3
SHARE_OF_CARD_FOR_REPLAY = 0.8

CPU = torch.device("cpu")


@dataclass(frozen=True)
class Compute:
    device: torch.device = CPU
    precision: str = "float32"
    cuda_graphs: bool = False

    def dtype(self, network: Network) -> torch.dtype:
        """`auto` takes bfloat16 for convolutions where the hardware has it. Emulated, it is slower than float32."""
        if self.precision != "auto":
            return getattr(torch, self.precision)
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = self.device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
        return torch.bfloat16 if native and network.tasks[0].frames.is_image else torch.float32

    def threads_for(self, task: Task) -> int:
        """A second thread only slows a network that reads no images."""
        most = min(usable_cores(), torch.get_num_threads(), MOST_DEFAULT_THREADS)  # torch's follows OMP_NUM_THREADS
        return most if task.frames.is_image and self.device == CPU else 1

    @contextmanager
    def in_use(self, threads: int) -> Iterator[None]:
        """Set torch up for a run that can be repeated bit for bit, and put it back afterwards."""
        keep_freed_memory()
        earlier_threads = torch.get_num_threads()
        torch.set_num_threads(threads)
        try:
            with (
                torch.backends.cudnn.flags(enabled=True, deterministic=True),
                torch.cuda.device(self.device.index if self.device.type == "cuda" else -1),
            ):
                yield
        finally:
            torch.set_num_threads(earlier_threads)

    def replay_device(self, size: int) -> torch.device:
        """The training device, if `size` bytes fit on it."""
        if self.device.type == "cuda" and size < SHARE_OF_CARD_FOR_REPLAY * torch.cuda.mem_get_info(self.device)[0]:
            return self.device
        return CPU


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda", 0) if torch.cuda.is_available() else CPU
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdigit()):
        raise UsageError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UsageError(f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs. Use --device cpu.")
    return CPU if name == "cpu" else torch.device("cuda", int(index or 0))


@dataclass
class _Recording:
    inputs: list[Tensor]
    calls: int = 0
    graph: torch.cuda.CUDAGraph | None = None
    outputs: Any = None


@dataclass
class DeviceCall:
    """Calls a function of tensors with arrays. With `graphs`, it is recorded for each input shape and replayed.

    The function must take all that varies as its input, random draws and rates included, or a graph would freeze it.
    """

    device: torch.device
    graphs: bool = False
    _recordings: dict[Hashable, _Recording] = field(default_factory=dict)

    def __call__(self, function: Callable[..., Any], *arrays: np.ndarray, variant: Hashable = None) -> Any:
        tensors = [torch.from_numpy(array) for array in arrays]
        if not (self.graphs and self.device.type == "cuda"):
            return function(*(tensor.to(self.device) for tensor in tensors))
        key = (variant, *(array.shape for array in arrays))
        if key not in self._recordings:
            self._recordings[key] = _Recording([tensor.to(self.device) for tensor in tensors])
        recording = self._recordings[key]
        for slot, tensor in zip(recording.inputs, tensors, strict=True):
            slot.copy_(tensor, non_blocking=True)
        recording.calls += 1
        if recording.calls <= EAGER_CALLS_BEFORE_CAPTURE:
            return function(*recording.inputs)
        if recording.graph is None:
            recording.graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(recording.graph, stream=torch.cuda.Stream(self.device)):
                recording.outputs = function(*recording.inputs)
        recording.graph.replay()
        return recording.outputs
