"""Getting arrays to the device, kernels run on them, and results back, without waiting for any of it."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from headstart.learning.tape import Tape

CALLS_BEFORE_RECORDING = 2  # they fill caches, and spare a shape that hardly recurs


@dataclass
class _Recording:
    inputs: list[Tensor]
    calls: int = 0
    replay: Callable[[], Any] | None = None


@dataclass
class DeviceCall:
    """Calls a function of tensors with arrays. With `graphs`, it is recorded for each input shape and replayed.

    The function must take all that varies as its input, random draws and rates included, or a graph would freeze it.
    """

    device: torch.device
    graphs: bool = False
    _recordings: dict[Hashable, _Recording] = field(default_factory=dict)

    def __call__(self, function: Callable[..., Any], *arrays: np.ndarray, variant: Hashable = None) -> Any:
        if not self.graphs:
            return function(*(torch.from_numpy(array).to(self.device) for array in arrays))
        key = (variant, *(array.shape for array in arrays))
        if key not in self._recordings:
            self._recordings[key] = _Recording([torch.tensor(array, device=self.device) for array in arrays])
        recording = self._recordings[key]
        for slot, array in zip(recording.inputs, arrays, strict=True):
            upload(array, slot)
        if recording.replay:
            return recording.replay()
        recording.calls += 1
        is_due = recording.calls > CALLS_BEFORE_RECORDING
        if self.device.type == "cpu":
            with Tape() as tape:  # from the first call on, so that a resumed run has the same kernels throughout
                outputs = function(*recording.inputs)
            recording.replay = tape.program(outputs) if is_due else None
            return outputs
        if not is_due:
            return function(*recording.inputs)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream(self.device)):
            outputs = function(*recording.inputs)
        recording.replay = lambda: graph.replay() or outputs  # type: ignore[func-returns-value]
        return recording.replay()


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
