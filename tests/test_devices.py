"""What a run does to torch's global state. CUDA is a mock here; test_cuda.py has the real thing."""

import gc
import subprocess
import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from headstart.learning import cuda_graph
from headstart.learning.cuda_graph import CudaGraph
from headstart.learning.device import Compute


@pytest.fixture
def cuda(monkeypatch):
    seen = SimpleNamespace(events=[], streams=[], collecting=[])

    class Graph:
        is_alive = True

        def replay(self):
            assert self.is_alive

        def reset(self):
            if self.is_alive:
                self.is_alive = False
                seen.events.append("destroyed")

        __del__ = reset

    @contextmanager
    def capturing(graph, stream):
        seen.streams.append(stream)
        seen.collecting.append(gc.isenabled())
        yield

    monkeypatch.setattr(torch.cuda, "CUDAGraph", Graph)
    monkeypatch.setattr(torch.cuda, "graph", capturing)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: object())
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: seen.events.append("waited"))
    cuda_graph._capture_stream.cache_clear()
    yield seen
    cuda_graph._capture_stream.cache_clear()


def captured(card=0, function=lambda: "output"):
    graph = CudaGraph(torch.device("cuda", card))
    assert [graph.call(function, []) for _ in range(3)] == ["output"] * 3
    assert graph.replay() == "output"
    return graph


def test_graphs_live_until_the_run_ends_and_go_together(cuda):
    with Compute().in_use(1):
        for _ in range(40):
            with Compute().in_use(1):
                captured()
        gc.collect()
        assert cuda.events == []
    assert cuda.events == ["waited", *["destroyed"] * 40]


def test_each_card_has_one_capture_stream(cuda):
    with Compute().in_use(1):
        for card in (0, 1, 0, 1, 0):
            captured(card)
    assert [cuda.streams.index(stream) for stream in cuda.streams] == [0, 1, 0, 1, 0]


def test_no_garbage_is_collected_during_a_capture_even_one_that_fails(cuda):
    with pytest.raises(StopIteration), Compute().in_use(1):
        captured(function=iter(["output"] * 2).__next__)
    assert (cuda.collecting, gc.isenabled(), cuda.events) == ([False], True, ["waited", "destroyed"])


def test_a_graph_that_is_used_after_its_run_is_captured_again(cuda):
    with Compute().in_use(1):
        graph = captured()
    assert graph.replay is None
    with Compute().in_use(1):
        assert graph.call(lambda: "new", []) == graph.replay() == "new"


def test_only_the_flags_that_a_run_needs_change():
    script = """
import torch
from headstart.learning.device import Compute

cudnn = torch.backends.cudnn
cudnn.enabled, cudnn.benchmark, cudnn.allow_tf32 = False, True, False
with Compute().in_use(1):
    assert (cudnn.enabled, cudnn.allow_tf32, cudnn.deterministic, cudnn.benchmark) == (False, False, True, False)
assert (cudnn.deterministic, cudnn.benchmark) == (False, True)
cudnn.allow_tf32 = True
cudnn.conv.fp32_precision = "ieee"
with Compute().in_use(1):
    assert cudnn.conv.fp32_precision == "ieee"
"""
    subprocess.run([sys.executable, "-c", script], check=True)
