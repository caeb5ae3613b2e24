import shlex
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Sequence, Text, Tuple
from probes import QUICK, Counter, Showing

import headstart
from headstart import UsageError
from headstart.envs import references
from headstart.envs.observations import frame_format
from headstart.envs.task import open_task
from headstart.envs.trees import formats_of


def pixels(*shape):
    return Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize("shape", [(48, 48), (40, 64), (210, 160), (10, 10)])
def test_one_picture_in_any_layout_or_scale_is_one_frame(shape):
    picture = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    first = picture.transpose(2, 0, 1)
    forms = [
        (pixels(*first.shape), first),
        (Box(0, 1, picture.shape), np.float32(picture / 255)),
        (Box(-1, 1, first.shape, np.float64), first / 127.5 - 1),
        (Box(0, 255, picture.shape), np.float32(picture)),
        (Dict(pixels=pixels(*picture.shape)), {"pixels": picture}),
    ]
    expected = frame_format(pixels(*picture.shape)).frame(picture)
    assert expected.shape == (*(shape if max(shape) < 96 else (84, 84)), 3)
    for space, observation in forms:
        np.testing.assert_allclose(
            formats_of(space, "auto", True, [observation].copy)[0]["frame"].frame(observation), expected, atol=1e-3
        )


def test_an_ambiguous_shape_asks():
    with pytest.raises(UsageError, match="image_layout=hwc"):
        frame_format(pixels(3, 64, 3))
    picture = np.arange(27, dtype=np.uint8).reshape(3, 3, 3)
    assert frame_format(pixels(3, 3, 3), "chw").frame(picture)[0, 0].tolist() == [0, 9, 18]
    assert frame_format(pixels(3, 3, 3), "hwc").frame(picture)[0, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (pixels(50, 70), "image"),
        (pixels(120, 160, 3), "image"),
        (pixels(2, 40, 40, 3), "image"),
        (Box(0, 5000, (40, 40, 1)), "image"),
        (Box(0, 1, (10, 10, 4), bool), "grid"),
        (MultiBinary((5, 7)), "grid"),
        (Box(-np.inf, np.inf, (4, 6), np.float64), "vector"),
        (Box(0, 1, ()), "vector"),
        (Discrete(5, start=-2), "vector"),
        (MultiDiscrete([3, 4]), "vector"),
        (Tuple([Discrete(3), Box(0, 1, (2,))]), "vector"),
        (Dict(where=Box(0, 9, (2,), int), more=Dict(has=MultiBinary(3), mood=Discrete(2))), "vector"),
    ],
    ids=str,
)
def test_any_usual_space_trains_practises_and_plays(tmp_path, space, kind):
    env = partial(Showing, space, actions=Discrete(2, start=5))
    headstart.train(env, tmp_path, method="practice", steps=32, batch_size=4, **QUICK)
    agent = headstart.load(tmp_path)
    observation, _ = env().reset()
    assert agent.task.kind == kind
    assert agent.act(observation) == 5 + agent.q_values(observation).argmax()


SHARED = Counter()


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("Pendulum-v1", "DQN picks one of a fixed list"),
        ("CartPol-v1", "Did you mean 'CartPole-v1'"),
        ("MiniGrid-Empty-5x5-v0", "give the env as minigrid:MiniGrid-Empty-5x5-v0"),
        ("Warehouse-v0", r"^Unknown env 'Warehouse-v0'\. If a package .* MODULE:Warehouse-v0"),
        ("Pong-v5", "Did you mean 'Pong-v4'"),
        ("probes:Coridor-v0", "Did you mean 'probes:Corridor-v0'"),
        (partial(Showing, Discrete(2), actions=Discrete(10**9)), "1,000,000,000 actions, and the limit is 250,000"),
        ("no_such_module:Env-v0", "No module 'no_such_module'"),
        (partial(Showing, Discrete(2), actions=MultiBinary(13)), "8,192 .* the limit is 4,096"),
        (partial(Showing, Text(9), "go"), "only text that never changes"),
        (partial(Showing, Sequence(Discrete(2))), "no fixed size"),
        (partial(Showing, Box(0, 255, (40, 40)), np.full((40, 40), 0.5)), r"lie in 0\.\.1"),
        (Counter(), "a function that makes a new one"),
        (lambda: SHARED, "the same env each time"),
        (lambda: gym.make_vec("CartPole-v1", 2), "must return a gymnasium.Env"),
    ],
)
def test_what_cannot_be_trained_on_is_refused(env, message, monkeypatch):
    monkeypatch.delitem(gym.registry, "MiniGrid-Empty-5x5-v0", raising=False)  # another test may have imported it
    with pytest.raises(UsageError, match=message):
        open_task(env)


def test_pictures_outside_their_declared_range_are_an_error():
    with pytest.raises(headstart.EnvError, match="runs from 200 to 200, but its space says 0 to 1"):
        open_task(partial(Showing, Box(0, 1, (40, 40)), np.full((40, 40), 200.0)))


@pytest.mark.filterwarnings("ignore:.*(Casting input|length of a multi-dim)")
@pytest.mark.parametrize(
    ("actions", "count"),
    [
        (MultiBinary(13), 2),
        (Box(-1, 1, (2,)), 49),
        (Box(-np.inf, np.inf, (1,)), 2),
        (Dict(gear=Discrete(3), brake=Box(0, 1)), 2),
    ],
    ids=str,
)
def test_the_wrapper_that_a_refusal_suggests_works(actions, count):
    with pytest.raises(UsageError, match="Discrete") as refusal:
        open_task(partial(Showing, Discrete(2), actions=actions))
    names = {"gymnasium": gym, "numpy": np, "choices": [actions.sample(), actions.sample()]}

    advice = str(refusal.value).splitlines()[-1].strip()

    def wrapped():
        env = Showing(Discrete(2), actions=actions)
        if advice.startswith("--wrapper"):
            return references.bound(shlex.split(advice)[1], gym.Wrapper)(env)
        return eval(advice, names | {"env": env})

    assert len(open_task(wrapped).actions) == count
    offered = [wrapped().action(action) for action in range(count)]
    assert all(map(actions.contains, offered))
    assert len(set(map(str, offered))) == count


@pytest.mark.parametrize(
    ("old", "cause"),
    [
        ({"reset": lambda self: np.zeros(1)}, "reset takes no seed"),
        ({"reset": lambda self, **_: np.zeros(2)}, "reset returns no info"),
        ({"step": lambda self, action: (np.zeros(1), 0, False, {})}, "step returns four values"),
    ],
)
def test_the_old_gym_api_is_named_through_wrappers(old, cause):
    with pytest.raises(UsageError, match=f"old Gym API: its {cause}.*terminated, truncated"):
        open_task(lambda: gym.wrappers.TimeLimit(type("Old", (Counter,), old)(), 5))


def test_the_filter_that_a_refusal_suggests_works():
    make = partial(Showing, Dict(past=Sequence(Discrete(2)), at=Discrete(2), image=pixels(7, 7, 3)))
    with pytest.raises(UsageError, match="FilterObservation") as refusal:
        open_task(make)
    task = open_task(make, wrappers=shlex.split(str(refusal.value).splitlines()[-1])[1:])
    assert [each.shape for each in task.formats.values()] == [(7, 7, 3), (2,)]
