"""Logged episodes: recording them, reading them as people save them, and learning from them."""

import json
import warnings

import gymnasium as gym
import numpy as np
import pytest
from probes import TINY_MLP, Counter, Showing, assert_twins, rows
from test_sources import CORRIDOR, ON_CORRIDOR, WAY, knows, score
from typer.testing import CliRunner

import headstart
from headstart import UsageError, machine
from headstart.cli.commands import app
from headstart.envs.task import open_task
from headstart.learning import cloning
from headstart.sources.opening import open_source

ENDS = np.array([0, 0, 1, 0, 1], bool)
CLEAN = {
    "observations": np.arange(20, dtype=np.float32).reshape(5, 4),
    "actions": np.array([0, 1, 1, 0, 1]),
    "rewards": np.ones(5),
    "terminations": ENDS,
}


@pytest.fixture(autouse=True)
def quick_cloning(monkeypatch):
    monkeypatch.setattr(cloning, "FEWEST_UPDATES", 100)


@pytest.fixture
def saved(tmp_path):
    def save(arrays):
        np.savez(tmp_path / "log.npz", **{name: each for name, each in arrays.items() if each is not None})
        return tmp_path / "log.npz"

    return save


def read(source, env="CartPole-v1"):
    return open_source(source, open_task(env))


@pytest.mark.parametrize(
    "changes",
    [
        {"observations": CLEAN["observations"].astype(float), "actions": CLEAN["actions"].astype(float)},
        {name: each[:, None] for name, each in CLEAN.items()},
        {"actions": np.eye(2)[CLEAN["actions"]]},
        {"terminations": None, "dones": ENDS.astype(np.float32)},
        {"terminations": np.zeros(5), "timeouts": ENDS},
        {"terminations": None, "episode_starts": np.roll(ENDS, 1)},
        {"observations": None, "obs": np.arange(24).reshape(6, 4), "infos": np.array([{}] * 5)},
    ],
)
def test_arrays_as_people_save_them_read_like_clean_ones(saved, changes):
    clean = read(saved(CLEAN))
    assert clean.transitions.episodes.tolist() == [0, 0, 0, 1, 1]
    assert read(saved(CLEAN | changes)).digest() == clean.digest()


@pytest.mark.parametrize("layout", [(0, 1, 2, 3), (0, 3, 1, 2)])
@pytest.mark.parametrize("dtype", [np.uint8, float])
def test_pictures_may_have_their_channels_first_or_last(saved, layout, dtype):
    pictures = np.random.default_rng(0).integers(256, size=(5, 42, 42, 3))
    source = read(saved(CLEAN | {"observations": pictures.transpose(layout).astype(dtype)}), "headstart/Rooms-v0")
    assert np.array_equal(source.transitions.observations["frame"], pictures)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"actions": None}, "no array called actions, only observations, rewards"),
        ({"actions": np.array([0, 1, 2, 0, 1])}, "row 2 of actions is 2, which is none of the task's 2"),
        ({"actions": np.array([0, 1, 0.5, 0, 1])}, "row 2 of actions is 0.5"),
        ({"actions": np.zeros((5, 3))}, "side by side"),
        ({"actions": np.zeros(0)}, "no steps"),
        ({"observations": np.zeros((7, 4))}, "7 rows, and there are 5 actions"),
        ({"observations": np.zeros((5, 3))}, r"shape \(3,\), and the task's has \(4,\)"),
        ({"observations": np.array([{}] * 5)}, "would have to be unpickled"),
        ({"rewards": np.array([0, 0, 0, np.nan, 0])}, "row 3 of rewards has NaN"),
        ({"terminations": np.zeros(2)}, r"terminations has shape \(2,\)"),
    ],
)
def test_bad_arrays_are_refused_with_their_cause(saved, tmp_path, changes, message):
    with pytest.raises(UsageError, match=message):
        headstart.train("CartPole-v1", tmp_path / "run", sources=saved(CLEAN | changes))
    assert not (tmp_path / "run").exists()


def test_a_file_that_is_missing_cut_short_or_too_large_is_refused(saved, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="No such file"):
        read(tmp_path / "other.npz")
    (tmp_path / "other.npz").write_bytes(saved(CLEAN).read_bytes()[:300])
    with pytest.raises(UsageError, match="not a zip file"):
        read(tmp_path / "other.npz")
    monkeypatch.setattr(machine, "usable_memory", lambda: 500)
    with pytest.raises(UsageError, match="Give fewer episodes"):
        read(saved(CLEAN))


def test_record_writes_whole_episodes_in_order(tmp_path):
    result = headstart.record(lambda _: 1, lambda: Counter(lengths=(3,)), out=tmp_path / "log.npz", episodes=2)
    with np.load(tmp_path / "log.npz") as log:
        assert log["observations"].ravel().tolist() == [0, 1, 2] * 2
        assert log["next_observations"].ravel().tolist() == [1, 2, 3] * 2
        assert (log["truncations"].tolist(), log["terminations"].any()) == ([False, False, True] * 2, False)
        assert (log["actions"].tolist(), log["rewards"].sum()) == ([1] * 6, sum(result.scores))


def test_record_replaces_only_its_own_file(saved, tmp_path):
    command = ["record", "test_sources:balances", "--env", "CartPole-v1", "--episodes", "1", "--json", "--out"]
    for _ in range(2):
        printed = json.loads(CliRunner().invoke(app, [*command, str(tmp_path / "own.npz")]).stdout)
    assert len(read(tmp_path / "own.npz").transitions.actions) == printed["lengths"][0]
    assert "did not write it" in CliRunner().invoke(app, [*command, str(saved(CLEAN))]).stderr


@pytest.mark.parametrize(
    "env",
    [
        "minigrid:MiniGrid-Empty-5x5-v0",
        "Taxi-v4",
        "Blackjack-v1",
        "ALE/Breakout-v5",
        lambda: Showing(gym.spaces.Box(0, 1, (2,)), actions=gym.spaces.Discrete(2, start=1)),
    ],
)
def test_what_is_recorded_reads_back(tmp_path, env):
    result = headstart.record(lambda _: 1, env, out=tmp_path / "log.npz", episodes=2)
    assert np.bincount(read(tmp_path / "log.npz", env).transitions.episodes).tolist() == result.lengths


def test_a_log_plays_teaches_and_is_distilled_with_no_rewards(saved, tmp_path):
    log = saved({"observations": np.arange(8), "actions": WAY})
    assert score(log) == 8
    run = headstart.train(CORRIDOR, tmp_path / "run", sources=log, **ON_CORRIDOR | {"eval_episodes": 1})
    assert {row["score"] for row in rows(run, "evaluations.csv")} == {8}
    for name, source in (("a", log), ("b", knows)):
        assert score(headstart.distill(source, tmp_path / name, env=CORRIDOR, **ON_CORRIDOR)) == 8
    taught = headstart.train(CORRIDOR, tmp_path / "taught", method="kickstart", sources=log, **ON_CORRIDOR)
    assert (score(taught), taught.notes) == (8, [])
    log.unlink()
    assert score(run) == 8


def test_the_failures_in_a_log_are_not_cloned(saved):
    failures = 20
    log = {
        "observations": np.r_[np.tile(np.arange(8), 3), [0] * failures],
        "actions": np.r_[np.tile(WAY, 3), [WAY[0] ^ 1] * failures],
        "terminations": np.r_[np.tile(np.arange(8) == 7, 3), [True] * failures],
    }
    assert score(saved(log)) == 0
    assert score(saved(log | {"rewards": np.r_[[1] * 24, [0] * failures]})) == 8


def log_of(rule, steps=4_000, seed=0):
    """`rule` has the observations, and an action for each that was drawn at random."""
    rng = np.random.default_rng(seed)
    seen = rng.normal(size=(steps, 4)) * [1e-3, 1, 1, 1e3]
    return {"observations": seen, "actions": rule(seen, rng.integers(2, size=steps))}


@pytest.mark.parametrize(
    "log",
    [
        log_of(lambda seen, drawn: seen[:, 0] > 0),
        log_of(lambda seen, drawn: (seen[:, 0] > 0) ^ (seen[:, 1] > 0)),
        log_of(lambda seen, drawn: np.where(seen[:, 2] > 1.3, 1, np.where(seen[:, 2] < -1.3, 0, drawn))),
        log_of(lambda seen, drawn: drawn[::2].repeat(2)),
        log_of(lambda seen, drawn: drawn | (np.arange(len(drawn)) % 4 == 0)),
        log_of(lambda seen, drawn: drawn, steps=500),
    ],
    ids=["a tiny feature", "two features", "a fifth of the steps", "held", "biased", "too short to tell"],
)
def test_a_log_with_any_pattern_is_not_taken_for_random_play(saved, log):
    assert not read(saved(log)).is_random_play


@pytest.mark.parametrize("seed", range(5))
def test_random_play_is_known_for_what_it_is(saved, seed):
    assert read(saved(log_of(lambda seen, drawn: drawn, seed=seed))).is_random_play


def test_a_log_of_random_play_costs_no_step(saved, tmp_path):
    given = TINY_MLP | {"steps": 400}
    given.pop("num_envs", None)
    plain = headstart.train("CartPole-v1", tmp_path / "dqn", **given)
    log = saved(log_of(lambda seen, drawn: drawn))
    headstart.train("CartPole-v1", tmp_path / "auto", sources=[log], callback=lambda event: event.step < 200, **given)
    run = headstart.train("CartPole-v1", tmp_path / "auto")
    assert rows(tmp_path / "auto") == rows(tmp_path / "dqn")
    assert run.score == plain.score
    assert "goes on as dqn" in json.loads((tmp_path / "auto" / "summary.json").read_text())["choice"]


def test_a_run_from_a_log_resumes_exactly(tmp_path):
    headstart.record("test_sources:balances", "CartPole-v1", out=(log := tmp_path / "log.npz"), episodes=2)
    straight = headstart.train("CartPole-v1", tmp_path / "straight", sources=log, steps=2000, **TINY_MLP)
    settings = headstart.load(straight).origin.settings | {"threads": 1, "device": "cpu"}
    for steps in (303, 1001, 2000):
        split = headstart.train("CartPole-v1", tmp_path / "split", sources=log, settings=settings | {"steps": steps})
    assert_twins(straight, split)


def test_a_minari_dataset_reads_like_the_same_npz_and_stands_in_a_study(saved, tmp_path, monkeypatch):
    minari = pytest.importorskip("minari")
    from minari.data_collector import EpisodeBuffer

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    episodes = [
        EpisodeBuffer(
            observations=np.r_[CLEAN["observations"][steps], np.zeros((1, 4), np.float32)],
            truncations=np.zeros_like(ENDS[steps]),
            **{name: CLEAN[name][steps] for name in ("actions", "rewards", "terminations")},
        )
        for steps in (slice(3), slice(3, 5))
    ]
    with warnings.catch_warnings(action="ignore"):  # about the author that it lacks
        minari.create_dataset_from_buffers("pole/few-v0", episodes, "CartPole-v1")
    assert read("minari:pole/few-v0").digest() == read(saved(CLEAN)).digest()
    with pytest.raises(UsageError, match="minari download pole/other-v0"):
        read("minari:pole/other-v0")
    study = {
        "target": "CartPole-v1",
        "methods": ["auto"],
        "sources": ["minari:pole/few-v0", str(saved(CLEAN | {"rewards": None}))],
    }
    headstart.study(study | {"seeds": 1, "steps": 200, "settings": TINY_MLP | {"eval_episodes": 1}}, tmp_path / "study")
    assert len(list(tmp_path.glob("study/runs/*auto*/agent.safetensors"))) == 1
