import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from probes import fetch

from headstart.envs.observations import frame_format
from headstart.envs.task import open_task
from headstart.learning.device import CPU
from headstart.learning.replay import Replay, ReplaySpec, Transition
from headstart.learning.samplers import PrioritisedSampler, Sampler

NUMBERS = frame_format(gym.spaces.Box(0, np.inf, (1,)))
GAMMA = 0.5


def play(replay, stack, events, after_each_step=lambda: None):
    """Feeds numbered frames to the replay and to a plain list, which it returns."""
    numbers, played = iter(range(10**6)), []
    stacks = [None] * replay.num_envs

    def begin(env):
        stacks[env] = [next(numbers)] * stack
        replay.begin_episode(env, {"frame": np.float32(stacks[env][-1:])})

    for env in range(replay.num_envs):
        begin(env)
    for step, event in enumerate(events):
        env, frame = step % replay.num_envs, next(numbers)
        discount, ends = 0 if event in ("terminated", "life lost") else GAMMA, event in ("terminated", "cut")
        played.append({"stack": stacks[env], "next": [*stacks[env][1:], frame], "discount": discount, "ends": ends})
        played[-1]["explored"] = event == "explored"
        stacks[env] = played[-1]["next"]
        one, explored = np.array([step]), np.array([event == "explored"])
        replay.add(Transition(one, one, np.array([discount]), {"frame": np.float32([[frame]])}, explored, {}))
        if ends:
            begin(env)
        after_each_step()
    return played


@given(
    size=st.integers(6, 30),
    num_envs=st.integers(1, 3),
    stack=st.integers(1, 4),
    n_step=st.integers(1, 4),
    events=st.lists(
        st.sampled_from(["", "", "", "terminated", "cut", "life lost", "explored"]), min_size=20, max_size=120
    ),
)
@example(size=8, num_envs=1, stack=4, n_step=1, events=[""] * 19)
@example(size=8, num_envs=2, stack=4, n_step=3, events=["cut"] * 90)
def test_every_transition_equals_the_one_that_was_played(size, num_envs, stack, n_step, events):
    replay = Replay(ReplaySpec(size, num_envs, stack, {"frame": NUMBERS}, {}), CPU)
    played = play(replay, stack, events)
    assert min(len(events), size) // 2 <= len(replay) <= size
    numbers, _ = Sampler(replay).choose((torch.arange(len(replay)).double()[None] + 0.5) / len(replay), {})
    assert numbers.tolist() == list(range(len(events) - len(replay), len(events)))
    batch = fetch(replay, numbers, n_step)
    for row, number in enumerate(numbers.tolist()):
        total, discount = 0, 1
        for last in range(number, len(played), num_envs)[:n_step]:
            total, discount = total + discount * last, discount * played[last]["discount"]
            if played[last]["ends"] or any(later["explored"] for later in played[last + num_envs :][:1]):
                break
        assert batch.stacks[row].flatten().tolist() == played[number]["stack"]
        assert batch.next_stacks[row].flatten().tolist() == played[last]["next"]
        assert (batch.actions[row], batch.returns[row], batch.discounts[row]) == (number, total, discount)


def test_priorities_sample_in_proportion_and_never_what_has_gone():
    replay = Replay(ReplaySpec(30, 1, 2, {"frame": NUMBERS}, {}), CPU)
    priorities = PrioritisedSampler(replay, exponent=0.5)
    play(replay, 2, ["", "cut"] * 40, priorities.refresh)
    assert len(replay) < 30
    priorities.feed_back(torch.tensor([79, 70]), [{"td_error": torch.tensor([-100.0, 25.0])}])
    draws = torch.rand(2, 1, 100_000, generator=torch.Generator().manual_seed(0)).double()
    numbers, fields = priorities.choose(draws, {"importance_exponent": torch.tensor(1.0)})
    assert set(numbers.tolist()) == set(range(replay.oldest, 80))
    total = len(replay) - 2 + 10 + 5
    assert [(numbers == n).double().mean() for n in (79, 70, 75)] == pytest.approx(
        [10 / total, 5 / total, 1 / total], 0.1
    )
    assert fields["importance"][numbers == 79].unique().item() == pytest.approx(1 / 10)


def test_a_million_atari_steps_take_at_most_7_5_gigabytes():
    spec = ReplaySpec(1_000_000, 16, 4, open_task("PongNoFrameskip-v4").formats, {})
    replay = Replay(spec, torch.device("meta"))
    held = sum(
        ring.rows.nbytes for ring in (replay.frames["frame"], replay.links, replay.values, replay.oldest_frame_needed)
    )
    assert held <= 7.5e9
    assert spec.bytes == pytest.approx(held, rel=0.001)
