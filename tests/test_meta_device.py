"""The meta device holds no values, so an update that read one back, or changed shape with one, would raise."""

import pytest
import torch

from headstart.envs.task import open_task
from headstart.learning.device import Compute
from headstart.learning.dynamics import DynamicsLearner
from headstart.learning.mimic import MimicLearner
from headstart.learning.replay import Replay
from headstart.learning.td import TDLearner
from headstart.networks.spec import column_spec
from headstart.networks.transfer import fresh_network
from headstart.seeding import generator
from headstart.settings.presets import resolve

META = Compute(torch.device("meta"), "bfloat16")

# torch has a meta kernel for fused Adam only with a plain number as the rate. It works in place and returns nothing.
torch.library.register_fake("aten::_fused_adam_.tensor_lr", lambda *_, **__: None)


def parts(env, preset="fast", notes=0, **given):
    task = open_task(env)
    settings = resolve(task.kind, preset, given)
    network = fresh_network(column_spec(task, settings), 0).to("meta")
    return network, Replay(100, 2, network.stack, task.frames, META.device, notes), settings


def updates_made(learner):
    learner.update_until(3, 1e-3, 0.5, 0.5)
    assert learner.optimizer.loss.is_meta
    return learner.updates


@pytest.mark.parametrize("env", ["PongNoFrameskip-v4", "headstart/Maze8-v0", "CartPole-v1"])
@pytest.mark.parametrize("given", [{"preset": "paper"}, {"prioritized": True, "dueling": True, "double_q": True}])
def test_the_td_update(env, given):
    network, replay, settings = parts(env, **given)
    assert updates_made(TDLearner(network, replay, settings, META, generator(0))) == 3


def test_the_kickstart_practice_and_mimic_updates():
    network, replay, settings = parts("headstart/Maze8-v0", notes=4)
    assert updates_made(TDLearner(network, replay, settings, META, generator(0), lambda step: 1.0)) == 3
    assert updates_made(MimicLearner(network, [replay], [0], settings, META, generator(0))) == 3
    assert updates_made(DynamicsLearner(network, replay, 8, META, generator(0))) == 3


def test_reading_a_value_back_would_be_noticed(monkeypatch):
    network, replay, settings = parts("CartPole-v1")
    monkeypatch.setattr("headstart.learning.losses.td_loss", lambda values, *_: values.sum() * values[0].item())
    with pytest.raises(RuntimeError, match="meta"):
        updates_made(TDLearner(network, replay, settings, META, generator(0)))
