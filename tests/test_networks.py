from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch
from probes import TINY_MLP, Counter, Showing
from torch import tensor
from torch.nn import functional as F

import headstart
from headstart.envs.task import open_task
from headstart.networks.encoder import INPUT
from headstart.networks.layers import Affine, initialise
from headstart.networks.normaliser import Normaliser
from headstart.networks.spec import column_spec
from headstart.networks.transfer import FrozenColumn, fresh_network
from headstart.settings.layers import LayerSpec
from headstart.settings.presets import resolve


def network_for(env, frozen=(), changes=None, **given):
    task = open_task(env)
    spec = column_spec(task, resolve(task.kind, "paper", given))
    return fresh_network(spec.model_copy(update=changes or {}), 0, [FrozenColumn(column, []) for column in frozen])


def picture_env(*shape):
    return partial(Showing, gym.spaces.Box(0, 255, shape, np.uint8))


def set_weights(module, **values):
    for name, value in values.items():
        module.get_parameter(name.replace("_", ".")).data.copy_(tensor(value))


def test_the_nature_network_has_the_papers_size():
    assert network_for("PongNoFrameskip-v4").parameter_count == 1_687_206


@pytest.mark.parametrize(("shape", "stack"), [((84, 84, 1), 4), ((44, 52, 3), 2)])
def test_tiling_is_exactly_the_plain_convolution(shape, stack):
    network = network_for(picture_env(*shape), frame_stack=stack)
    stacks = torch.randint(256, (3, stack, *shape), dtype=torch.uint8)
    conv = network.top.layers["conv1"]
    plain = F.conv2d(stacks.permute(0, 1, 4, 2, 3).flatten(1, 2) / 255, conv.weight.permute(0, 3, 1, 2), conv.bias, 4)
    assert network.top.encoder._reader.tile == 4
    torch.testing.assert_close(conv(network.prepare({"frame": stacks})[INPUT]).permute(0, 3, 1, 2), plain)


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(4, 2, 0), (3, 2, 0), (4, 2, 1), (6, 4, 0), (2, 4, 0)])
@pytest.mark.parametrize("width", [12, 13, 14])
def test_merging_pixels_is_exactly_the_plain_convolution(kernel, stride, padding, width):
    spec = LayerSpec(name="conv", kind="conv", width=5, kernel=kernel, stride=stride, padding=padding)
    conv, pictures = Affine(spec, (9, width, 3)), torch.randn(2, 9, width, 3)
    initialise(conv, 0)
    plain = F.conv2d(pictures.permute(0, 3, 1, 2), conv.weight.permute(0, 3, 1, 2), conv.bias, stride, padding)
    torch.testing.assert_close(conv(pictures).permute(0, 3, 1, 2), plain)


@pytest.mark.parametrize("side", [36, 40, 47, 64, 84])
def test_the_last_pixel_is_seen(side):
    network = network_for(picture_env(side, side, 3), frame_stack=1)
    stacks = torch.full((2, 1, side, side, 3), 128, dtype=torch.uint8)
    stacks[1, 0, -1, -1] = 255
    assert not torch.equal(*network({"frame": stacks}))


def test_centring_subtracts_the_mean_image_and_divides_by_what_remains():
    task = open_task(picture_env(3, 3))
    samples = tensor([68, 132], dtype=torch.uint8).view(2, 1, 1, 1).expand(2, 3, 3, 1)
    statistics = Normaliser(task).fit(samples)
    assert (statistics.mean.unique().item(), statistics.gain.item()) == (100, 1 / 32)
    assert Normaliser(task).fit(samples[:1]).gain.item() == 1 / 8


@pytest.mark.parametrize(("shape", "stack"), [((84, 84, 1), 4), ((41, 50, 3), 1)])
def test_centred_bytes_give_nearly_the_same_values_and_gradients_in_bfloat16(shape, stack):
    network = network_for(picture_env(*shape), frame_stack=stack, scaling="centre")
    stacks = torch.randint(100, 256, (8, stack, *shape), dtype=torch.uint8, generator=torch.Generator())
    network.top.statistics[0].fit(stacks[:, 0])
    exact, rounded = (network({"frame": stacks}, dtype=dtype) for dtype in (torch.float32, torch.bfloat16))
    torch.testing.assert_close(rounded, exact, atol=2e-3, rtol=0)
    weight = network.top.layers["conv1"].weight
    (exact,), (rounded,) = (torch.autograd.grad(values.sum(), weight) for values in (exact, rounded))
    assert (rounded - exact).norm() < 0.2 * exact.norm()


def test_bfloat16_gives_nearly_the_same_values_in_float32():
    network = network_for("PongNoFrameskip-v4")
    stacks = torch.randint(256, (2, 4, 84, 84, 1), dtype=torch.uint8)
    torch.testing.assert_close(
        network({"frame": stacks}, dtype=torch.bfloat16), network({"frame": stacks}), atol=2e-3, rtol=0
    )


def test_a_dueling_head_centres_its_advantages():
    network = network_for(Counter, encoder="dense:1", dueling=True)
    set_weights(network.top.layers["head"], weight=[[0.0]] * 3, bias=[1.0, 3.0, 10.0])
    assert network({"frame": torch.zeros(1, 1, 1)}).tolist() == [[9, 11]]


def hand_made(frozen=(), **changes):
    """One unit a layer: dense1 is 2x, dense2 is 3h - 7, and the head gives h and -h."""
    network = network_for(Counter, frozen, {"reads": tuple(range(len(frozen))), **changes}, encoder="dense:1,dense:1")
    set_weights(network.top.layers, dense1_weight=2.0, dense1_bias=0.0, dense2_weight=3.0, dense2_bias=-7.0)
    set_weights(network.top.layers, head_weight=[[1.0], [-1.0]], head_bias=0.0)
    return network


def named(*actions):
    return {"actions": actions, "tasks": (open_task(Counter).model_copy(update={"actions": actions}),)}


def test_frozen_laterals_add_pre_activations_and_match_outputs_by_name():
    source = hand_made(**named("UP", "FIRE"))
    network = hand_made([source.top], laterals="frozen", **named("FIRE", "LEFT"))
    # At x = 2 the source's dense2 is 5, so ours is 10, and FIRE gains the source's -5.
    assert network({"frame": tensor([[[2.0]]])}).tolist() == [[5, -10]]
    # At x = 1 the source's is -1 before its ReLU. That, not 0, is added to our 4.
    set_weights(network.top.layers, dense2_bias=-2.0)
    assert network({"frame": tensor([[[1.0]]])}).tolist() == [[3, -3]]


def test_adapters_are_u_relu_v_alpha_h_over_all_sources():
    network = hand_made([hand_made().top, hand_made().top], laterals="adapter")
    adapters = network.top.adapters
    set_weights(adapters["dense2"], alpha=[0.5, 2.0], v_weight=[[3.0, -0.5]], v_bias=1.0, u_weight=10.0, u_bias=0.0)
    set_weights(adapters["head"], alpha=[1.0, 1.0], v_weight=[[-1.0, 0.0]], v_bias=0.0, u_weight=9.0, u_bias=[0.0, 1.0])
    # Both sources' dense1 is 4: 10 relu(3 * 2 - 0.5 * 8 + 1) = 30 joins our 5. The head's ReLU cuts its -5.
    assert network({"frame": tensor([[[2.0]]])}).tolist() == [[35, -34]]


def test_every_layer_after_the_first_has_an_adapter():
    source = network_for("headstart/Maze8-v0")
    network = network_for("headstart/Maze8-v0", [source.top], {"laterals": "adapter", "reads": (0,)})
    assert list(network.top.adapters) == ["conv2", "conv3", "dense1", "head"]


def test_an_agent_keeps_its_own_frame_history(tmp_path):
    agent = headstart.load(headstart.train(Counter, tmp_path, steps=20, frame_stack=3, **TINY_MLP))
    for number in (1.0, 2.0):
        agent.q_values([9.0])
        agent.act([number])
    assert agent.stack_with([3.0])["frame"].flatten().tolist() == [1, 2, 3]
    agent.reset()
    assert agent.stack_with([7.0])["frame"].flatten().tolist() == [7, 7, 7]
    assert agent.q_values([7.0]).dtype == np.float32
    with pytest.raises(headstart.UsageError, match="no observation of Counter"):
        agent.act([1.0, 2.0])


@pytest.mark.parametrize("side", [9, 10])
def test_a_padded_encoder_needs_no_margin(side):
    network = network_for(picture_env(side, side, 3), encoder="small")
    assert network.top.spec.margin == (0, 0)
    stacks = torch.rand(8, 1, side, side, 3, requires_grad=True)
    network({"frame": stacks}).sum().backward()
    assert stacks.grad.abs().sum((0, 1, 4)).all()
