"""Getting arrays to the device, kernels run on them, and results back, without waiting for any of it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headstart.learning.cpu_graph import CpuGraph, cpu_graphs_work
from headstart.learning.cuda_graph import CudaGraph


@dataclass
class DeviceCall:
    """Calls a function of tensors with arrays. With `graphs`, it is recorded for each input shape and replayed.

    The function must take all that varies as its input, random draws and rates included, or a graph would freeze it.
    """

    device: torch.device
    graphs: bool = False
    _graphs: dict[Hashable, tuple[CpuGraph | CudaGraph, list[Tensor]]] = field(default_factory=dict)

    def __call__(self, function: Callable[..., Any], *arrays: np.ndarray, variant: Hashable = None) -> Any:
        if not (self.graphs and (self._graphs or self.device.type != "cpu" or cpu_graphs_work())):
            return function(*(torch.from_numpy(array).to(self.device) for array in arrays))
        key = (variant, *(array.shape for array in arrays))
        if key not in self._graphs:
            graph = CpuGraph() if self.device.type == "cpu" else CudaGraph(self.device)
            self._graphs[key] = graph, [torch.tensor(array, device=self.device) for array in arrays]
        graph, inputs = self._graphs[key]
        for slot, array in zip(inputs, arrays, strict=True):
            upload(array, slot)
        return graph.replay() if graph.replay else graph.call(function, inputs)


def upload(array: np.ndarray, into: Tensor, rows: slice = slice(None)) -> None:
    if into.is_cpu:
        into.numpy()[rows] = array  # several times quicker than torch for a few rows
    else:
        into[rows].copy_(torch.from_numpy(array), non_blocking=True)


def download(tensor: Tensor) -> Callable[[], np.ndarray]:
    """Queue the copy now. The function returned waits for that copy only, not for work that is queued after it."""
    if tensor.is_cpu:
        return tensor.numpy
    on_host, arrived = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
    arrived.record(torch.cuda.current_stream(tensor.device))

    def wait() -> np.ndarray:
        arrived.synchronize()
        return on_host.numpy()

    return wait
