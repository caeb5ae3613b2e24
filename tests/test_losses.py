"""Each equation against values worked by hand."""

import math

import pytest
import torch
from torch import nn, tensor

from headstart.learning import losses, schedules
from headstart.learning.optimizers import Adam, CentredRMSProp
from headstart.settings.presets import resolve


def test_a_short_window_bootstraps_from_its_last_state():
    rewards, discounts = tensor([[1.0, 1.0, 100.0]]), tensor([[0.5, 0.5, math.nan]])
    returns, discount = losses.n_step_return(rewards, discounts, tensor([[True, True, False]]))
    values = tensor([[8.0, 2.0]])
    assert losses.td_target(returns, discount, values, values).item() == 3.5


def test_nothing_counts_after_a_discount_of_zero():
    returns, discount = losses.n_step_return(tensor([[1.0, 2, 4]]), tensor([[0.5, 0, 0.5]]), torch.ones(1, 3).bool())
    assert (returns.item(), discount.item()) == (2.0, 0.0)


def test_double_q_chooses_with_one_network_and_values_with_the_other():
    target, online = tensor([[10.0, 4.0]]), tensor([[0.0, 7.0]])
    assert losses.td_target(tensor([1.0]), tensor([0.5]), target, online).item() == 3.0


def test_huber_is_square_within_delta_and_linear_outside():
    values, targets = tensor([0.5, 3.0]), torch.zeros(2)
    assert losses.td_loss(values, targets, 1.0).item() == (0.125 + 2.5) / 2
    assert losses.td_loss(values, targets, 1.0, tensor([1.0, 0.5])).item() == (0.125 + 1.25) / 2


def test_importance_weights_peak_at_one_in_each_batch():
    weights = losses.importance_weights(tensor([[1.0, 4.0], [32.0, 2.0]]), tensor(0.5))
    assert weights.tolist() == [[1.0, 0.5], [0.25, 1.0]]


def test_dynamics_loss_is_the_mean_squared_error():
    assert losses.dynamics_loss(tensor([[1.0, 0.0]]), tensor([[4.0, 1.0]])).item() == 5.0


def test_mimic_loss_runs_from_the_teacher_to_the_student():
    teacher, student = tensor([[3.0, 1.0]]).log(), tensor([[1.0, 4.0]]).log()
    assert losses.mimic_loss(student, teacher).item() == pytest.approx(-0.75 * math.log(0.2) - 0.25 * math.log(0.8))


def test_feature_loss_sums_over_features_and_averages_over_the_batch():
    assert losses.feature_loss(tensor([[3.0, 4.0], [1.0, 0.0]]), torch.zeros(2, 2)).item() == 13.0


def test_rmsprop_has_epsilon_inside_the_root_and_sums_the_batch():
    module = nn.ParameterList([torch.zeros(1)])
    CentredRMSProp(module, batch_size=4).step(0.5 * module[0].sum(), tensor(0.1))
    # The summed gradient is 2, so its mean is 0.1 and its mean square 0.2.
    assert module[0].item() == pytest.approx(-0.1 * 2 / math.sqrt(0.2 - 0.01 + 0.01))


def test_adam_with_clipping_equals_torchs():
    ours, theirs = nn.Linear(3, 2), nn.Linear(3, 2)
    theirs.load_state_dict(ours.state_dict())
    optimizer, reference = Adam(ours, max_grad_norm=5.0), torch.optim.Adam(theirs.parameters(), lr=0.1)
    for scale in (10.0, 0.01, 3.0):
        optimizer.step(scale * ours(torch.ones(3)).square().sum(), tensor(0.1))
        reference.zero_grad()
        (scale * theirs(torch.ones(3)).square().sum()).backward()
        nn.utils.clip_grad_norm_(theirs.parameters(), 5.0)
        reference.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())


@pytest.mark.parametrize(("step", "expected"), [(0, 1), (3e5, 0.55), (6e5, 0.1), (10.3e6, 0.055), (3e7, 0.01)])
def test_the_practice_papers_epsilon(step, expected):
    assert schedules.epsilon(step, resolve("atari", "paper", {"practice": "once"})) == pytest.approx(expected)


def test_the_wider_gap_lowers_only_the_targets_of_actions_that_are_not_the_best():
    values = tensor([[1.0, 5.0, 3.0], [1.0, 5.0, 3.0]])
    assert losses.widen_gap(tensor([10.0, 10.0]), values, tensor([5.0, 1.0]), 0.25).tolist() == [10, 9]


def test_weight_decay_shrinks_a_weight_that_has_no_gradient():
    layer = nn.Linear(1, 1, bias=False)
    nn.init.constant_(layer.weight, 8)
    Adam(layer, decay=0.5).step(0 * layer.weight.sum(), tensor(0.5))
    assert layer.weight.item() == 6


def test_the_horizon_moves_geometrically_and_a_value_that_is_given_holds_throughout():
    settings = resolve("atari", "fast", {})
    found = [schedules.horizon(step, settings) for step in (0, 20_000, 40_000, 10**6)]
    assert [n_step for n_step, _ in found] == [10, 5, 3, 3]
    assert [gamma for _, gamma in found] == pytest.approx([0.97, 1 - math.sqrt(0.03 * 0.01), 0.99, 0.99])
    assert schedules.horizon(0, resolve("atari", "fast", {"n_step": 1})) == (1, pytest.approx(0.99))
