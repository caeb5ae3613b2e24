"""CUDA graphs, and how long they live.

A graph that is destroyed frees the cuBLAS workspace of its stream, which the stream's other graphs still use
(pytorch#193402), and aborts any capture that is under way (pytorch#161037). So none is destroyed before the rest.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

CALLS_BEFORE_CAPTURE = 2  # these calls fill caches, and a shape that hardly recurs is never captured

_captured: list[tuple["CudaGraph", torch.cuda.CUDAGraph]] = []
_users: list[object] = []


class CudaGraph:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.replay: Callable[[], Any] | None = None
        self._calls = 0

    def call(self, function: Callable[..., Any], inputs: list[Tensor]) -> Any:
        """Call the function while there is no `replay` yet, and capture it once it has warmed up."""
        self._calls += 1
        if self._calls <= CALLS_BEFORE_CAPTURE:
            return function(*inputs)
        graph = torch.cuda.CUDAGraph()
        _captured.append((self, graph))
        with _no_collection(), torch.cuda.graph(graph, stream=_capture_stream(self.device)):
            outputs = function(*inputs)
        self.replay = lambda: graph.replay() or outputs  # type: ignore[func-returns-value]
        return self.replay()


@contextmanager
def kept_together() -> Iterator[None]:
    """Keep all graphs until the outermost such block ends. A graph that is called later is captured again."""
    _users.append(user := object())
    try:
        yield
    finally:
        _users.remove(user)
        if not _users:
            _release_all()


def _release_all() -> None:
    captured = _captured.copy()
    _captured.clear()
    for owner, _ in captured:
        owner.replay = None
    for device in {owner.device for owner, _ in captured}:
        torch.cuda.synchronize(device)  # a replay may still be queued
    for _, graph in captured:
        graph.reset()


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One stream for each GPU. torch reuses a pool of 32, so a new one for each capture would soon be shared."""
    return torch.cuda.Stream(device)


@contextmanager
def _no_collection() -> Iterator[None]:
    """Pause garbage collection, which could destroy one of the user's graphs and so abort the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
