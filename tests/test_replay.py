import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from headstart.envs.observations import frame_format
from headstart.envs.task import open_task
from headstart.learning.device import CPU
from headstart.learning.replay import Priorities, Replay

NUMBERS = frame_format(gym.spaces.Box(0, np.inf, (1,)))
GAMMA = 0.5


def play(replay, stack, events, after_each_step=lambda: None):
    """Feeds numbered frames to the replay and to a plain list, which it returns."""
    numbers, played = iter(range(10**6)), []
    stacks = [None] * replay.lanes

    def begin(lane):
        stacks[lane] = [next(numbers)] * stack
        replay.begin_game(lane, np.float32(stacks[lane][-1:]))

    for lane in range(replay.lanes):
        begin(lane)
    for step, event in enumerate(events):
        lane, frame = step % replay.lanes, next(numbers)
        discount, ends = 0 if event in ("terminated", "life lost") else GAMMA, event in ("terminated", "cut")
        played.append({"stack": stacks[lane], "next": [*stacks[lane][1:], frame], "discount": discount, "ends": ends})
        played[-1]["explored"] = event == "explored"
        stacks[lane] = played[-1]["next"]
        one, explored = np.array([step]), np.array([event == "explored"])
        replay.add(one, one, np.array([discount]), np.float32([[frame]]), np.zeros((1, 0)), explored)
        if ends:
            begin(lane)
        after_each_step()
    return played


@given(
    size=st.integers(6, 30),
    lanes=st.integers(1, 3),
    stack=st.integers(1, 4),
    n_step=st.integers(1, 4),
    events=st.lists(
        st.sampled_from(["", "", "", "terminated", "cut", "life lost", "explored"]), min_size=20, max_size=120
    ),
)
@example(size=8, lanes=1, stack=4, n_step=1, events=[""] * 19)
@example(size=8, lanes=2, stack=4, n_step=3, events=["cut"] * 90)
def test_every_transition_equals_the_one_that_was_played(size, lanes, stack, n_step, events):
    replay = Replay(size, lanes, stack, NUMBERS, CPU)
    played = play(replay, stack, events)
    assert min(len(events), size) // 2 <= len(replay) <= size
    numbers = replay.choose((torch.arange(len(replay)).double() + 0.5) / len(replay))
    assert numbers.tolist() == list(range(len(events) - len(replay), len(events)))
    batch = replay.transitions(numbers, n_step)
    for row, number in enumerate(numbers.tolist()):
        total, discount = 0, 1
        for last in range(number, len(played), lanes)[:n_step]:
            total, discount = total + discount * last, discount * played[last]["discount"]
            if played[last]["ends"] or any(later["explored"] for later in played[last + lanes :][:1]):
                break
        assert batch.stacks[row].flatten().tolist() == played[number]["stack"]
        assert batch.next_stacks[row].flatten().tolist() == played[last]["next"]
        assert (batch.actions[row], batch.returns[row], batch.discounts[row]) == (number, total, discount)


def test_priorities_sample_in_proportion_and_never_what_has_gone():
    replay = Replay(30, 1, 2, NUMBERS, CPU)
    priorities = Priorities(replay, exponent=0.5)
    play(replay, 2, ["", "cut"] * 40, priorities.catch_up)
    assert len(replay) < 30
    priorities.update(torch.tensor([79, 70]), torch.tensor([-100.0, 25.0]))
    draws = torch.rand(2, 100_000, generator=torch.Generator().manual_seed(0)).double()
    numbers, weights = priorities.choose(*draws)
    assert set(numbers.tolist()) == set(range(replay.oldest, 80))
    total = len(replay) - 2 + 10 + 5
    assert [(numbers == n).double().mean() for n in (79, 70, 75)] == pytest.approx(
        [10 / total, 5 / total, 1 / total], 0.1
    )
    assert weights[numbers == 79].unique().item() == pytest.approx(10)


def test_a_million_atari_steps_take_at_most_7_5_gigabytes():
    frames = open_task("PongNoFrameskip-v4").frames
    replay = Replay(1_000_000, 16, 4, frames, torch.device("meta"))
    held = sum(ring.rows.nbytes for ring in (replay.frames, replay.links, replay.values, replay.oldest_frame_needed))
    assert held <= 7.5e9
    assert Replay.bytes_needed(1_000_000, 4, frames) == pytest.approx(held, rel=0.001)
