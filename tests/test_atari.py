"""An Atari id keeps its meaning."""

import itertools
from contextlib import closing

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image

from headstart import UsageError
from headstart.envs import atari
from headstart.envs.batch import EnvBatch
from headstart.envs.task import Task, open_task

STILL = {"repeat_action_probability": 0.0}
_numbers = itertools.count()


def registered(game, spec=None, **kwargs):
    gym.register(
        env_id := f"Custom{next(_numbers)}-v0", atari.ENTRY_POINT, kwargs={"game": game, **kwargs}, **spec or {}
    )
    return env_id


@pytest.mark.parametrize("env", ["PongNoFrameskip-v4", "ALE/Pong-v5", "ale_py:ALE/Pong-v5", "Pong-v4", "ALE/Pong"])
def test_ten_steps_are_forty_frames_under_each_spelling(env):
    game = open_task(env).make_env()
    observation, at_start = game.reset(seed=0)
    at_end = [game.step(0)[4] for _ in range(10)][-1]
    assert at_end["episode_frame_number"] - at_start["episode_frame_number"] == 40
    assert observation.shape == (4, 84, 84)


def test_stickiness_and_actions_are_the_ids():
    envs = ("ALE/Pong-v5", "PongNoFrameskip-v4", registered("pong"))
    assert [open_task(env).emulator_options()["repeat_action_probability"] for env in envs] == [0.25, 0, 0.25]
    assert len(open_task("ALE/Pong-v5", {"full_action_space": True}).actions) == 18


@pytest.mark.parametrize("as_arguments", [False, True])
def test_mode_and_difficulty_play_as_under_gym_make(as_arguments):
    asked = {"mode": 3, "difficulty": 1, **STILL}
    env_id, arguments = ("ALE/Freeway-v5", asked) if as_arguments else (registered("freeway", **asked), {})
    task = Task.model_validate_json(open_task(env_id, arguments | {"noop_max": 0}).model_dump_json())
    assert task.kind == "atari"
    ours = task.make_env()
    ours.reset(seed=0)
    seen = [ours.step(1)[0][-1] for _ in range(60)][-1]
    errors = []
    for other in ({}, {"mode": 0}, {"difficulty": 0}):
        theirs = gym.make(env_id, **arguments | other, frameskip=1, obs_type="grayscale")
        theirs.reset(seed=0)
        screen = np.maximum(*[theirs.step(1)[0] for _ in range(240)][-2:])
        errors.append((seen != np.array(Image.fromarray(screen).resize((84, 84), Image.Resampling.BOX))).sum())
    assert errors[0] == 0 < min(errors[1:])


@pytest.mark.parametrize(
    ("env", "arguments", "steps", "frames"),
    [
        (lambda: registered("pong", {"max_episode_steps": 12}), {}, 12, 48),
        (lambda: "PongNoFrameskip-v4", {"max_episode_steps": 48}, 12, 48),
        (lambda: "ALE/Pong-v5", {"max_episode_steps": 5, "frameskip": 3, "difficulty": 1}, 5, 15),
        (lambda: "ALE/Pong-v5", {"max_episode_steps": 5, "frameskip": 6}, 5, 30),
    ],
)
def test_a_step_limit_ends_an_episode_by_the_rules(env, arguments, steps, frames):
    with closing(EnvBatch(open_task(env(), arguments), 1, 0, max_steps=1000)) as games:
        games.start()
        emulator = games._envs[0].emulator
        began = emulator.frames
        finished = [games.step([0], [0]).finished for _ in range(steps)]
        assert [(game.length, game.cut_short) for each in finished for game in each] == [(steps, False)]
        assert emulator.frames - began == frames


def test_ram_and_wrappers_play_exactly_as_under_gym_make():
    wrapper = gym.wrappers.ClipReward.wrapper_spec(min_reward=0.5, max_reward=1)
    env_id = registered("pong", {"additional_wrappers": (wrapper,)})
    for env, arguments, kind, reward in ((env_id, {}, "image", 0.5), ("ALE/Pong-v5", {"obs_type": "ram"}, "vector", 0)):
        task = open_task(env, arguments)
        plays = [
            (each.reset(seed=1), *(each.step(2) for _ in range(5)))[-1]
            for each in (task.make_env(), gym.make(env, **arguments))
        ]
        np.testing.assert_equal(*plays)
        assert (task.kind, plays[0][1]) == (kind, reward)


def test_a_task_with_no_record_of_its_mode_plays_as_it_was_trained():
    now = open_task(registered("freeway", mode=3))
    old = Task.model_validate(now.model_dump(exclude={"emulator"}))
    assert "mode" not in old.emulator_options()
    assert old.emulator_options()["repeat_action_probability"] == 0
    assert now.difference_from(old, resuming=True) is None
    assert now.difference_from(old) == "it had mode=None, and now has 3"
    usual = open_task("ALE/Freeway-v5")
    assert usual.difference_from(old := usual.model_copy(update={"emulator": None})) is None
    assert old.emulator_options() == usual.emulator_options()


def test_the_score_goes_on_past_a_million():
    for arguments in ({"mode": 0}, {"obs_type": "ram"}):
        env = open_task("ALE/Asterix-v5", arguments).make_env()
        env.reset(seed=0)
        bare = env.unwrapped
        ale = bare._atari.emulator.ale if "mode" in arguments else bare.ale
        for address, digits in ((94, 0x99), (95, 0x99), (96, 0x50)):
            ale.setRAM(address, digits)
        rewards = (env.step(action)[1] for action in np.random.default_rng(0).integers(9, size=500))
        assert list(itertools.islice(filter(None, rewards), 2)) == [999_950, 50]
    assert [atari.without_wrap(reward) for reward in (-15_000, -99_990, -500_000)] == [-15_000, 10, -500_000]


@pytest.mark.parametrize("arguments", [{}, {"mode": 0}])
def test_breakout_serves_for_an_agent_that_never_fires(arguments):
    env = open_task("ALE/Breakout-v5", arguments | STILL).make_env()
    env.reset(seed=0)
    assert any(env.step(0)[2] for _ in range(600))


def test_a_batch_says_where_a_life_was_lost():
    with closing(EnvBatch(open_task("ALE/Breakout-v5"), 1, 0, max_steps=1000)) as games:
        games.start()
        steps = [games.step([0], [1]) for _ in range(60)]
    assert any(step.terminal[0] and not step.finished for step in steps)


def test_bad_input_is_refused_and_does_not_hang_the_emulator():
    game = open_task("ALE/Pong-v5").make_env()
    game.reset(seed=0)
    with pytest.raises(UsageError, match="0 to 5"):
        game.step(6)
    with pytest.raises(UsageError, match=r"no mode 77.*0, 1"):
        open_task("ALE/Pong-v5", {"mode": 77})
    with pytest.raises(UsageError, match="Did you mean 'difficulty'"):
        open_task("ALE/Pong-v5", {"dificulty": 1})


def tenth_frame(**env_args):
    with closing(open_task("PongNoFrameskip-v4", env_args).make_env()) as game:
        game.reset(seed=0)
        return [game.step(0)[0] for _ in range(10)][-1][-1]


def test_a_variant_changes_only_how_the_game_looks():
    plain = tenth_frame()
    background = plain == plain[40, 2]
    np.testing.assert_array_equal(tenth_frame(variant="h-flip"), plain[:, ::-1])
    np.testing.assert_array_equal(tenth_frame(variant="v-flip"), plain[::-1])
    np.testing.assert_array_equal(tenth_frame(variant="vh-flip"), plain[::-1, ::-1])
    np.testing.assert_array_equal(tenth_frame(variant="black"), np.where(background, 0, plain))
    np.testing.assert_array_equal(tenth_frame(variant="white"), np.where(background, 255, plain))
    assert 20 < np.std(tenth_frame(variant="noisy") - plain.astype(float)) < 30
    assert np.count_nonzero(tenth_frame(variant="zoom")) == 63 * 63


def test_a_variant_is_a_task_of_its_own():
    plain, white = open_task("PongNoFrameskip-v4"), open_task("PongNoFrameskip-v4", {"variant": "white"})
    assert white.kind == "atari"
    assert white.identity != plain.identity
    assert "variant" in white.difference_from(plain)


@pytest.mark.parametrize(
    ("env_args", "wrappers", "message"),
    [
        ({"variant": "wite"}, [], "white"),
        ({"variant": "white", "obs_type": "ram"}, [], "84x84"),
        ({"variant": "white"}, [gym.wrappers.GrayscaleObservation], "wrappers"),
    ],
)
def test_a_variant_that_cannot_be_played_is_refused(env_args, wrappers, message):
    with pytest.raises(UsageError, match=message):
        open_task("PongNoFrameskip-v4", env_args, wrappers=wrappers)
