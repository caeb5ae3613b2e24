import sys
from collections import Counter
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from probes import TINY_MLP, assert_twins, weights
from torch.nn import functional as F
from torch.utils._python_dispatch import TorchDispatchMode

import headstart
from headstart.learning.calls import DeviceCall
from headstart.learning.cpu_graph import CpuGraph, cpu_graphs_work
from headstart.learning.cpu_recorder import Recorder
from headstart.learning.optimizers import _fused_adam_works

CPU = torch.device("cpu")
RNG = np.random.default_rng(0)


@pytest.mark.parametrize(
    "extra",
    [{}, {"prioritized": True, "dueling": True}, {"optimizer": "rmsprop"}, {"method": "iterative-practice"}],
)
def test_graphs_change_nothing_while_rates_and_draws_vary(tmp_path, extra):
    for graphs in (True, False):
        headstart.train("CartPole-v1", tmp_path / str(graphs), steps=600, cpu_graphs=graphs, **TINY_MLP | extra)
    assert_twins(tmp_path / "True", tmp_path / "False")


def test_graphs_change_nothing_on_pictures(tmp_path):
    settings = {"steps": 200, "precision": "bfloat16", "eval_episodes": 0, "device": "cpu"}
    for graphs in (True, False):
        headstart.train("headstart/Maze16-v0", tmp_path / str(graphs), cpu_graphs=graphs, **settings)
    assert_twins(tmp_path / "True", tmp_path / "False")


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_replay_follows_its_input_and_the_weights_without_calling_the_function(mode):
    weight, calls = torch.ones(3), []

    def function(rows):
        calls.append(None)
        doubled = rows * 2
        doubled[1:].T.add_(weight[:, None])  # through a view of a view
        first, second = doubled.T.contiguous().view(torch.int32).view(torch.float32).chunk(2, dim=1)
        difference = first - second[:, :1]
        return (difference.detach().unsqueeze_(0).transpose_(0, 1) * difference).reshape(-1)

    call = DeviceCall(CPU, graphs=True)
    with mode():
        for _ in range(6):
            weight += 1
            rows = RNG.random((4, 3), np.float32)
            assert torch.equal(call(function, rows), function(torch.from_numpy(rows)))
    assert len(calls) == 6 + 3


def test_large_products_and_their_gradients_stay_right():
    weight, bias = (torch.tensor(RNG.random(shape, np.float32), requires_grad=True) for shape in ((300, 400), 300))

    def gradients(rows):
        rows = rows.clone().requires_grad_()
        return torch.cat(
            [*map(torch.ravel, torch.autograd.grad(F.linear(rows, weight, bias).square().sum(), (rows, weight)))]
        )

    call = DeviceCall(CPU, graphs=True)
    for _ in range(5):
        rows = RNG.random((32, 400), np.float32)
        torch.testing.assert_close(call(gradients, rows), gradients(torch.from_numpy(rows)), rtol=1e-4, atol=0)


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("CartPole-v1", TINY_MLP | {"steps": 400, "prioritized": True, "method": "iterative-practice"}),
        ("headstart/Maze8-v0", {"steps": 200, "eval_episodes": 0, "device": "cpu", "precision": "float32"}),
    ],
)
def test_every_recording_of_a_run_passes_its_check(tmp_path, monkeypatch, env, settings):
    calls, call = Counter(), CpuGraph.call
    monkeypatch.setattr(CpuGraph, "call", lambda graph, *rest: calls.update([graph]) or call(graph, *rest))
    monkeypatch.setattr("headstart.learning.calls.cpu_graphs_work", lambda: True)
    headstart.train(env, tmp_path, **settings)
    assert max(calls.values()) == 3
    assert sum(graph.replay is not None for graph in calls) >= 2


def counting(total, rows):
    total += 1
    return total * rows


def batch_norm(total, rows):
    return F.batch_norm(rows.expand(2, 3), total, torch.ones(3), training=True)


CHANGING_NUMBERS = {
    "float": lambda total, rows: counting(total, rows) * float(rows[0]),
    "branch": lambda total, rows: counting(total, rows) * (2 if rows[0] > 4 else 1),
    "tolist": lambda total, rows: counting(total, rows) * max(4, rows.tolist()[0]),
    "numpy": lambda total, rows: counting(total, rows) * max(4, float(rows.numpy()[0])),
    "mask": lambda total, rows: counting(total, rows)[rows > 4][None],
    "nonzero": lambda total, rows: (counting(total, rows) > 30).nonzero().T,
    "dropout": lambda total, rows: F.dropout(counting(total, rows)),
    "new tensor": lambda total, rows: counting(total, rows) + torch.tensor([1.0]).add_(rows[0]),
    "other dtype": lambda total, rows: total.view(torch.int32).add_(1) * rows,
    "batch norm": batch_norm,
    "tuple": lambda total, rows: (counting(total, rows),),
}


@pytest.mark.parametrize("case", CHANGING_NUMBERS)
def test_what_a_replay_would_freeze_or_repeat_is_as_in_the_plain_call(case):
    def results(graphs):
        torch.manual_seed(0)
        call, total = DeviceCall(CPU, graphs), torch.zeros(3)
        function = partial(CHANGING_NUMBERS[case], total)
        return [call(function, np.full(3, n, np.float32))[0].tolist() for n in range(8)], total.tolist()

    assert results(graphs=True) == results(graphs=False)


def fail(*_, **__):
    raise RuntimeError("torch has changed")


@pytest.mark.parametrize("then", [fail, lambda: None, lambda: torch.zeros(3)])
def test_a_bad_recording_is_undone_and_never_used(monkeypatch, then):
    call, total, program = DeviceCall(CPU, graphs=True), torch.zeros(300_000), Recorder.program

    def bad_program(recorder, output):
        replay = program(recorder, output)
        return lambda: (replay(), then())[1]

    monkeypatch.setattr(Recorder, "program", bad_program)
    monkeypatch.setattr("headstart.learning.calls.cpu_graphs_work", lambda: True)  # or its trial would notice first
    for n in range(1, 7):
        assert call(partial(counting, total), np.full(1, n, np.float32))[-1] == n * n


def no_import(monkeypatch):
    monkeypatch.delitem(sys.modules, "headstart.learning.cpu_recorder")
    monkeypatch.setitem(sys.modules, "torch.utils._python_dispatch", None)


def setting(target, name, value):
    return lambda monkeypatch: monkeypatch.setattr(target, name, value, raising=False)


def attribute_of_kernels(name, getter):
    return setting(type(torch.ops.aten.mm.default), name, property(getter, lambda kernel, value: None))


CHANGES = {
    "no import": no_import,
    "mode fails": setting(TorchDispatchMode, "__enter__", fail),
    "mode sees nothing": lambda monkeypatch: [
        monkeypatch.setattr(TorchDispatchMode, name, lambda *_: None) for name in ("__enter__", "__exit__")
    ],
    "no schema": attribute_of_kernels("_schema", fail),
    "schema hides writes": attribute_of_kernels("_schema", lambda _: SimpleNamespace(is_mutable=False)),
    "no _op": attribute_of_kernels("_op", fail),
    "oneDNN fails": setting(torch.ops.mkldnn, "_linear_pointwise", SimpleNamespace(default=fail)),
    "oneDNN is wrong": setting(
        torch.ops.mkldnn, "_linear_pointwise", SimpleNamespace(default=lambda left, weight, *_: left @ weight.T + 1)
    ),
    "no bf16 query": setting(torch.cpu, "_is_avx512_bf16_supported", fail),
}
WIDE = TINY_MLP | {"steps": 200, "encoder": "dense:256,dense:256", "batch_size": 32, "eval_episodes": 0}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return headstart.train("CartPole-v1", tmp_path_factory.mktemp("plain"), cpu_graphs=False, **WIDE)


def assert_close_weights(run, other):
    assert run.updates == other.updates > 20
    for name, expected in weights(other).items():
        np.testing.assert_allclose(weights(run)[name], expected, atol=1e-4)


@pytest.fixture
def forgetting_the_trial():
    yield
    cpu_graphs_work.cache_clear()


@pytest.mark.usefixtures("forgetting_the_trial")
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_torchs_private_parts_leaves_a_run_right(tmp_path, monkeypatch, plain, change):
    CHANGES[change](monkeypatch)
    assert_close_weights(headstart.train("CartPole-v1", tmp_path, **WIDE), plain)


FUSED_ADAM = torch._fused_adamw_


@pytest.mark.parametrize(
    "kernel", [None, fail, lambda *_, **__: None, lambda *tensors, grad_scale, **rest: FUSED_ADAM(*tensors, **rest)]
)
def test_adam_does_without_its_fused_kernel(tmp_path, monkeypatch, plain, kernel):
    monkeypatch.setattr(torch, "_fused_adamw_", kernel)
    assert not _fused_adam_works(CPU)
    assert_close_weights(headstart.train("CartPole-v1", tmp_path, **WIDE), plain)


def test_this_torch_runs_the_quick_way():
    cpu_graphs_work.cache_clear()
    with torch.inference_mode():
        assert cpu_graphs_work()
    assert _fused_adam_works(CPU)
