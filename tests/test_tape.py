import numpy as np
import pytest
import torch
from probes import TINY_MLP, assert_twins
from torch.nn import functional as F

import headstart
from headstart.learning.calls import DeviceCall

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


def test_reading_a_value_is_refused_rather_than_frozen():
    with pytest.raises(RuntimeError, match="cpu_graphs=false"):
        DeviceCall(CPU, graphs=True)(lambda rows: rows * float(rows.sum()), np.ones(2))
