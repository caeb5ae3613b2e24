"""Where the work runs, and in what precision."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from headstart.envs.task import Task
from headstart.errors import UsageError
from headstart.learning import cuda_graph
from headstart.learning.cpu_graph import cpu_graphs_work
from headstart.machine import keep_freed_memory, usable_cores
from headstart.networks.network import Network

MOST_DEFAULT_THREADS = 8
SHARE_OF_CARD_FOR_REPLAY = 0.8

CPU = torch.device("cpu")
META = torch.device("meta")  # its tensors have shapes and no memory


@dataclass(frozen=True)
class Compute:
    device: torch.device = CPU
    precision: str = "float32"
    graphs: bool = False

    def dtype(self, network: Network) -> torch.dtype:
        """`auto` takes bfloat16 for convolutions where the hardware has it. Emulated, it is slower than float32."""
        if self.precision != "auto":
            return getattr(torch, self.precision)
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = self.device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)
        return (
            torch.bfloat16
            if native and network.tasks[0].frames.is_image and not network.top.spec.user_module
            else torch.float32
        )

    def threads_for(self, task: Task) -> int:
        """A second thread only slows a network that reads no images."""
        most = min(usable_cores(), torch.get_num_threads(), MOST_DEFAULT_THREADS)  # torch's follows OMP_NUM_THREADS
        return most if task.frames.is_image and self.device == CPU else 1

    @contextmanager
    def in_use(self, threads: int) -> Iterator[None]:
        """Set torch up for a run that can be repeated bit for bit, and put it back afterwards."""
        keep_freed_memory()
        cudnn = torch.backends.cudnn  # its `flags` would also reset all the others, such as the user's choice of TF32
        earlier_threads, earlier_flags = torch.get_num_threads(), (cudnn.deterministic, cudnn.benchmark)
        torch.set_num_threads(threads)
        cpu_graphs_work.cache_clear()  # tried once a run, with the run's threads
        cudnn.deterministic, cudnn.benchmark = True, False
        try:
            with torch.cuda.device(self.device.index if self.device.type == "cuda" else -1), cuda_graph.kept_together():
                yield
        finally:
            torch.set_num_threads(earlier_threads)
            cudnn.deterministic, cudnn.benchmark = earlier_flags

    def replay_device(self, size: int) -> torch.device:
        """The training device, if `size` bytes fit on it."""
        if self.device.type == "cuda" and size < SHARE_OF_CARD_FOR_REPLAY * torch.cuda.mem_get_info(self.device)[0]:
            return self.device
        return self.device if self.device == META else CPU


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda", 0) if torch.cuda.is_available() else CPU
    kind, _, index = name.partition(":")
    if name != "cpu" and not (kind == "cuda" and (index or "0").isdigit()):
        raise UsageError(f"Unknown device {name!r}. Choose from: auto, cpu, cuda, cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise UsageError(f"There is no device {name}: torch sees {torch.cuda.device_count()} GPUs. Use --device cpu.")
    return CPU if name == "cpu" else torch.device("cuda", int(index or 0))
