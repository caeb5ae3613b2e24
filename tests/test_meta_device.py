"""The meta device holds no values, so an update that read one back, or changed shape with one, would raise."""

from pathlib import Path

import pytest
import torch
from probes import TINY_MLP

import headstart
from headstart.learning.device import META
from headstart.learning.learner import Learner
from headstart.methods.configure import Request, config_for
from headstart.methods.registry import find_method
from headstart.sources.opening import open_source
from headstart.training.run import Run

# torch has a meta kernel for fused Adam only with a plain number as the rate. It works in place and returns nothing.
torch.library.register_fake("aten::_fused_adamw_.tensor_lr", lambda *_, **__: None)


def updates_made(env, method="dqn", sources=(), preset="fast", **given):
    """By each of the method's learners."""
    sources = [open_source(source) for source in sources]
    request = Request(Path(), env, method=method, preset=preset, settings=given | {"precision": "bfloat16"})
    run = Run(Path(), config_for(request, sources), sources, META)
    find_method(method).recipe(run)
    found = (getattr(each, "learner", each) for each in (*run.components.values(), run.components["training"].loop))
    learners = [each for each in found if isinstance(each, Learner)]
    for learner in learners:
        scalars = learner.schedule(0) | {"teacher_weight": 1.0}
        draws = torch.empty(6 if learner.random_shifts else 2, 2, learner.batch_size, dtype=torch.float64, device=META)
        learner.update(list(scalars), draws, torch.empty(len(scalars), device=META))
        assert learner.optimizer.loss.is_meta
    return len(learners)


@pytest.mark.parametrize("env", ["PongNoFrameskip-v4", "headstart/Maze8-v0", "CartPole-v1", "own_envs:Errand-v0"])
@pytest.mark.parametrize("given", [{"preset": "paper"}, {"prioritized": True, "dueling": True, "double_q": True}])
def test_the_td_update(env, given):
    assert updates_made(env, **given) == 1


@pytest.mark.parametrize(("method", "learners"), [("kickstart", 2), ("ewc", 2), ("nested", 3)])
def test_the_other_loss_terms(tmp_path, method, learners):
    source = headstart.train("CartPole-v1", tmp_path, steps=20, **TINY_MLP)
    assert updates_made("CartPole-v1", method, [source], practice="once", feature_weight=0.1) == learners


def test_reading_a_value_back_would_be_noticed(monkeypatch):
    monkeypatch.setattr("headstart.learning.losses.td_loss", lambda values, *_: values.sum() * values[0].item())
    with pytest.raises(RuntimeError, match="meta"):
        updates_made("CartPole-v1")
