import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from probes import QUICK, TINY_CNN, TINY_MLP, Corridor, Riddle, assert_twins, rows, saved_state, weights

import headstart
from headstart import UsageError
from headstart.learning.policies import Teacher

CORRIDOR = "probes:Corridor-v0"
METHODS = ["finetune", "actor-mimic", "progressive", "nested", "kickstart"]
LEARNING = TINY_MLP | {"steps_per_update": 2, "learning_rate": 3e-3, "target_sync_steps": 50, "warmup_steps": 50}
LEARNING |= {
    "epsilon_steps": 400,
    "epsilon_end": 0.2,
    "gamma": 0.9,
    "distill_steps": 800,
    "distill_learning_rate": 5e-3,
}
BRIEF = TINY_MLP | {"steps": 100}
TINY_ATARI = TINY_CNN | {"steps": 24, "num_envs": 1, "statistics_samples": 8}
LENGTH = 6


def corridor(out, key=0, names=("A", "B", "C", "D"), **settings):
    return headstart.train(CORRIDOR, out, env_args={"length": LENGTH, "key": key, "names": names}, **settings)


def score(agent, key=0, names=("A", "B", "C", "D")):
    arguments = {"length": LENGTH, "key": key, "names": names}
    return headstart.evaluate(agent, CORRIDOR, env_args=arguments, episodes=1, device="cpu").mean


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    result = corridor(tmp_path_factory.mktemp("expert"), steps=4000, seed=100, **LEARNING)
    assert score(result) == LENGTH
    return result


@pytest.fixture(scope="module")
def pong(tmp_path_factory):
    return headstart.train("PongNoFrameskip-v4", tmp_path_factory.mktemp("pong"), seed=100, **TINY_ATARI)


RIDDLE = LEARNING | {"gamma": 0, "n_step": 1, "encoder": "dense:64,dense:64", "batch_size": 64, "distill_steps": 2000}


def mean_curve(folder, **given):
    settings = RIDDLE | {"steps": 500, "eval_episodes": 10, "eval_every": 100} | given
    runs = [headstart.train(Riddle, folder / str(seed), seed=seed, **settings) for seed in range(2)]
    return np.mean([[row["score"] for row in rows(run, "evaluations.csv")] for run in runs])


@pytest.fixture(scope="module")
def solver_and_baseline(tmp_path_factory):
    solver = headstart.train(Riddle, tmp_path_factory.mktemp("solver"), steps=8000, seed=100, **RIDDLE)
    assert headstart.evaluate(solver, device="cpu").mean > 17
    return solver, mean_curve(tmp_path_factory.mktemp("dqn"))


@pytest.mark.parametrize("method", METHODS)
def test_a_source_that_solves_the_target_speeds_learning(tmp_path, solver_and_baseline, method):
    solver, baseline = solver_and_baseline
    assert mean_curve(tmp_path, method=method, sources=[solver]) > baseline + 2


def test_a_student_masks_its_head_by_name_and_plays_each_task(tmp_path, expert):
    other = corridor(tmp_path / "other", key=1, names=("E", "F"), steps=2000, **LEARNING)
    student = headstart.distill([expert, other], tmp_path / "student", steps=800, feature_weight=0.01, **LEARNING)
    assert headstart.load(student).network.top.spec.actions == ("A", "B", "C", "D", "E", "F")
    assert (score(student), score(student, 1, ("E", "F"))) == (LENGTH, LENGTH)
    with pytest.raises(UsageError, match="several tasks"):
        headstart.evaluate(student, CORRIDOR)


def test_an_atari_student_has_all_eighteen_actions(tmp_path, pong):
    student = headstart.load(headstart.distill([pong], tmp_path, **TINY_ATARI))
    assert (len(student.network.top.spec.actions), len(student.q_values(np.zeros((84, 84), np.uint8)))) == (18, 6)


def test_a_student_tells_apart_two_mazes_that_differ_only_in_their_goal(tmp_path):
    mazes = ["G..S...", "...S..G"]
    given = {"steps": 800, "eval_episodes": 0, "device": "cpu", "threads": 1}
    sources = [
        headstart.train("headstart/Maze-v0", tmp_path / str(i), env_args={"drawing": maze}, **given)
        for i, maze in enumerate(mazes)
    ]
    student = headstart.distill(sources, tmp_path / "student", **given | {"steps": 400})
    for maze in mazes:
        assert headstart.evaluate(student, "headstart/Maze-v0", env_args={"drawing": maze}, episodes=1).mean == 28
    first, second = (weights(student)[f"columns.0.statistics.{task}.mean"] for task in (0, 1))
    assert np.array_equal(first, second)


def test_a_teacher_is_asked_once_about_each_step(tmp_path, expert, monkeypatch):
    asked, decide = [], Teacher.decide
    monkeypatch.setattr(
        Teacher, "decide", lambda own, seen, *more: asked.append(len(seen["frame"])) or decide(own, seen, *more)
    )
    result = headstart.distill([expert], tmp_path, **BRIEF)
    assert result.updates == 50
    assert sum(asked) == 100 + BRIEF["num_envs"]  # and about the steps that would come next


def test_distill_takes_trains_settings(tmp_path, expert):
    digests = {
        headstart.load(headstart.distill([expert], tmp_path / name, **BRIEF | {name: 0.01})).digest()
        for name in ("learning_rate", "distill_learning_rate")
    }
    assert len(digests) == 1


def test_a_nested_chain_has_two_columns_and_a_student_of_all_earlier_tasks(tmp_path):
    agent = corridor(tmp_path / "0", **BRIEF)
    for key in (1, 2, 3):
        agent = corridor(tmp_path / str(key), key, method="nested", sources=[agent], **BRIEF)
        student, _ = headstart.load(agent).network.all_columns
        assert [task.env_args["key"] for task in student.spec.tasks] == list(range(key))
        kept = headstart.load(agent.out / "student.safetensors").network.top
        torch.testing.assert_close(student.state_dict(), kept.state_dict(), atol=0, rtol=0)


@pytest.mark.parametrize("laterals", ["adapter", "frozen"])
def test_frozen_columns_stay_bit_identical_and_are_kept_once(tmp_path, expert, laterals):
    settings = BRIEF | {"method": "progressive", "laterals": laterals, "practice": "iterative"}
    second = corridor(tmp_path / "second", 1, sources=[expert], **settings)
    third = corridor(tmp_path / "third", 2, sources=[expert, second], **settings)
    assert len(headstart.load(third).network.columns) == 3
    assert all(
        np.array_equal(weights(third)[name], value) for name, value in (weights(second) | weights(expert)).items()
    )
    target = saved_state(third)["training"]["loop"]["learner"]["terms"]["td"]["target"]
    assert {f"columns.2.{name}" for name in target} == {name for name in weights(third) if name.startswith("columns.2")}


def test_a_warm_column_plays_as_its_source_from_the_start_and_its_laterals_still_learn(tmp_path, expert):
    given = BRIEF | {"method": "progressive", "sources": [expert]}
    warm, cold = (corridor(tmp_path / str(on), warm_column=on, learning_rate=0, **given) for on in (True, False))
    observation, _ = headstart.load(expert).make_env().reset(seed=0)
    theirs, ours, fresh = (headstart.load(each).q_values(observation) for each in (expert, warm, cold))
    np.testing.assert_allclose(ours, theirs, 1e-5)
    assert not np.allclose(fresh, theirs, 0.1)
    trained = weights(corridor(tmp_path / "trained", 1, keep_skill=False, **given))
    moved = [value.any() for name, value in trained.items() if ".u." in name]
    assert moved
    assert all(moved)


@pytest.mark.parametrize("method", ["actor-mimic", "nested"])
def test_an_agent_begins_with_its_students_policy_and_resumes_exactly(tmp_path, expert, method):
    given = LEARNING | {"method": method, "sources": [expert], "steps": 300, "eval_episodes": 1, "eval_every": 100}
    kept, plain = (corridor(tmp_path / str(on), keep_skill=on, **given) for on in (True, False))
    assert rows(plain, "evaluations.csv")[0]["score"] < LENGTH
    assert {row["score"] for row in rows(kept, "evaluations.csv")} == {LENGTH}
    assert [run.transfer["fresh"] for run in (kept, plain)] == [[], ["head"]]
    assert kept.notes[1].startswith(f"the student of {expert.out} gives the agent its weights")
    for stop in (100, None):
        split = corridor(tmp_path / "split", callback=lambda event, n=stop: not n or event.step < n, **given)
    assert_twins(kept, split)


@pytest.mark.parametrize("method", ["progressive", "nested"])
def test_a_column_begins_again_at_random_if_its_source_loses_to_random_play(tmp_path, expert, method):
    given = LEARNING | {"method": method, "sources": [expert], "steps": 400, "schedule_steps": 30_000}
    given |= {"learning_rate": 0}
    cold, warm = (corridor(tmp_path / str(on), 1, warm_column=on, **given) for on in (False, True))
    assert warm.notes[1] == "Random play beat every source, so the run goes on with a column that begins at random."
    for name, value in weights(cold).items():
        if ".layers." in name or ".adapters." in name:
            np.testing.assert_array_equal(weights(warm)[name], value)
    given |= {"learning_rate": 1e-3}
    straight = corridor(tmp_path / "straight", 1, **given)
    for stop in (10, 350, None):
        split = corridor(tmp_path / "split", 1, callback=lambda event, n=stop: not n or event.step < n, **given)
    assert_twins(straight, split)


def test_random_columns_owe_nothing_to_the_source(tmp_path, expert):
    result = corridor(tmp_path, method="progressive", sources=[expert], random_columns=True, **BRIEF)
    name = "columns.0.layers.dense1.weight"
    assert not np.isclose(weights(result)[name], weights(expert)[name]).any()
    assert result.transfer["frozen_columns"] == ["random"]


def test_head_rows_are_matched_by_name_not_by_index(tmp_path, pong):
    result = headstart.train("ALE/Qbert-v5", tmp_path, method="finetune", sources=[pong], learning_rate=0, **TINY_ATARI)
    theirs, ours = (weights(run)["columns.0.layers.head.weight"] for run in (pong, result))
    assert np.array_equal(ours[[0, 1, 3, 4]], theirs[[0, 1, 2, 3]])
    assert not np.isin(ours[[2, 5]], theirs).any()
    assert result.transfer["actions"] == {str(pong.out): "matched by name (4 of 6: NOOP, FIRE, RIGHT, LEFT)"}


def test_input_statistics_are_reused_on_the_same_task_and_measured_afresh_on_another(tmp_path, pong):
    for game, reused in (("Pong", True), ("Tennis", False)):
        result = headstart.train(f"ALE/{game}-v5", tmp_path / game, method="finetune", sources=[pong], **TINY_ATARI)
        assert np.array_equal(*(weights(run)["columns.0.statistics.0.mean"] for run in (pong, result))) == reused


def test_finetuning_at_rate_zero_keeps_the_sources_architecture_and_values(tmp_path, expert):
    result = corridor(tmp_path, method="finetune", sources=[expert], steps=100, learning_rate=0, **QUICK)
    assert headstart.load(result).digest() == headstart.load(expert).digest()


def test_layers_are_copied_and_frozen_by_name_through_a_resume(tmp_path, expert):
    settings = TINY_MLP | {"method": "finetune", "sources": [expert], "copy": "dense", "freeze": "dense1"}
    for steps in (100, 200):
        result = corridor(tmp_path, 1, steps=steps, **settings)
    same = [
        name for name, value in weights(expert).items() if ".layers." in name and (weights(result)[name] == value).all()
    ]
    assert same == ["columns.0.layers.dense1.weight", "columns.0.layers.dense1.bias"]
    assert [result.transfer[key] for key in ("copied", "frozen", "fresh")] == [
        ["dense1", "dense2"],
        ["dense1"],
        ["head"],
    ]


@pytest.mark.parametrize("method", METHODS)
def test_the_target_net_starts_equal_and_the_agent_outlives_its_source(tmp_path, expert, method):
    source = shutil.copytree(expert, tmp_path / "source")
    settings = TINY_MLP | {"method": method, "sources": [source], "learning_rate": 0, "target_sync_steps": 10**6}
    corridor(tmp_path / "run", 1, steps=50, **settings)
    shutil.rmtree(source)
    assert corridor(tmp_path / "run", 1, steps=80, **settings).resumed_from == 50
    top, target = (
        headstart.load(tmp_path / "run").network.top,
        saved_state(tmp_path / "run")["training"]["loop"]["learner"]["terms"]["td"]["target"],
    )
    assert all(np.array_equal(value.detach(), target[name]) for name, value in top.named_parameters())
    assert score(tmp_path / "run", 1) >= 0


def test_three_seeds_from_one_source_are_three_runs(tmp_path, expert):
    runs = [
        corridor(tmp_path / str(seed), method="finetune", sources=[expert], seed=seed, **BRIEF) for seed in range(3)
    ]
    learners = [saved_state(run)["training"]["network"] for run in runs]  # so soon, an agent may still be its source
    assert len({each["columns.0.layers.head.weight"].tobytes() for each in learners}) == 3


@pytest.mark.parametrize("method", METHODS)
def test_sources_with_other_preprocessing_work_together(tmp_path, method):
    settings = TINY_CNN | {"steps": 40, "warmup_steps": 8, "max_episode_steps": 20, "distill_steps": 16, "num_envs": 4}
    first = headstart.train("headstart/Maze16-v0", tmp_path / "a", preset="paper", frame_stack=2, **settings)
    second = headstart.train(
        "headstart/Maze8Colours-v0", tmp_path / "b", **settings | {"encoder": "conv:4:4:4,dense:8"}
    )
    sources = [first] if method in ("finetune", "kickstart") else [first, second]
    result = headstart.train(
        "headstart/Maze8-v0", tmp_path / "c", method=method, sources=sources, practice="once", **settings
    )
    agent = headstart.load(result)
    assert np.isfinite(agent.q_values(agent.make_env().reset()[0])).all()
    assert result.transfer["laterals"] == (["conv2", "dense1", "head"] if method in ("progressive", "nested") else [])


@pytest.mark.parametrize(
    ("env", "given", "message"),
    [
        *[
            ("CartPole-v1", {"method": method}, "reads vectors of 7, and the task gives vectors of 4")
            for method in METHODS
        ],
        ("headstart/Maze8-v0", {"method": "finetune"}, "reads vectors of 7, and the task gives pictures of 40x40x3"),
        (partial(Corridor, LENGTH), {"method": "finetune", "encoder": "dense:32,dense:9"}, r"\(32, 32\).*\(9, 32\)"),
        (
            partial(Corridor, LENGTH),
            {"method": "progressive", "laterals": "frozen", "encoder": "mlp"},
            "128 units.*32 units",
        ),
        (partial(Corridor, LENGTH, "XY"), {"method": "kickstart"}, "A, B, C, D, and Corridor has X, Y"),
        (
            partial(Corridor, LENGTH),
            {"method": "finetune", "freeze": "dense", "practice": "once"},
            "freeze holds still",
        ),
    ],
)
def test_a_source_that_cannot_fit_is_refused_before_any_change(tmp_path, expert, env, given, message):
    with pytest.raises(UsageError, match=message):
        headstart.train(env, tmp_path / "run", sources=[expert], **BRIEF | given)
    assert not (tmp_path / "run").exists()


def test_agents_with_equal_weights_keep_their_own_factories(tmp_path):
    settings = BRIEF | {"learning_rate": 0, "scaling": "none"}
    runs = [headstart.train(partial(Corridor, LENGTH, names), tmp_path / names, **settings) for names in ("AB", "XY")]
    assert headstart.load(runs[0]).digest() == headstart.load(runs[1]).digest()
    assert [headstart.load(run).make_env().names for run in runs] == ["AB", "XY"]


def test_unnamed_actions_match_by_index_when_the_counts_are_equal(tmp_path, expert):
    result = headstart.train(partial(Corridor, LENGTH, "????"), tmp_path, method="finetune", sources=[expert], **BRIEF)
    assert list(result.transfer["actions"].values()) == ["matched by index (4 actions)"]


def test_a_teacher_fades_once_it_is_caught_up_with_or_if_it_is_no_use(tmp_path, expert):
    settings = LEARNING | {"method": "kickstart", "sources": [expert], "steps": 1200, "epsilon_end": 0}
    caught_up = corridor(tmp_path / "same", kickstart_steps=2000, **settings)
    assert saved_state(caught_up)["lead"]["lead"] == 0
    assert not caught_up.notes
    assert "no better than random" in corridor(tmp_path / "other", names=("D", "C", "B", "A"), **settings).notes[0]


@pytest.mark.parametrize("file", ["docs/adding-a-method.md", "tests/fixtures/v1/shrink.py.txt"])
def test_a_method_in_a_module_as_the_docs_show_it_and_as_the_first_release_did(command, expert, file):
    text = (Path(__file__).parents[1] / file).read_text()
    (command.folder / "shrink.py").write_text([text, *re.findall(r"```python\n(.+?)```", text, re.DOTALL)][-1])
    done = command(
        *(
            "train",
            CORRIDOR,
            "--env-arg",
            f"length={LENGTH}",
            "--method",
            "shrink:shrink-and-perturb",
            "--from",
            expert.out,
        ),
        *("--steps", 50, "--set", "learning_rate=0", "--device", "cpu", "--out", "run"),
    )
    assert done.returncode == 0, done.stderr
    theirs, ours = (weights(run)["columns.0.layers.dense2.weight"].ravel() for run in (expert, command.folder / "run"))
    assert np.polyfit(theirs, ours, 1)[0] == pytest.approx(0.8, abs=0.03)
    assert not np.allclose(ours, 0.8 * theirs, atol=1e-3)
