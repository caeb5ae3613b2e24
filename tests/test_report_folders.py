"""Which runs a report finds and how it groups them. The other report tests use these synthetic folders."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

from headstart.envs.task import Task, open_task
from headstart.errors import UsageError
from headstart.reports.analysis import analyse
from headstart.reports.runs import collect
from headstart.reports.targets import group_into_targets
from headstart.settings.schema import Settings
from headstart.studies.manifest import Manifest, StudyRun, write_manifest
from headstart.training.folder import RunConfig, Summary, read_config, write_config, write_summary

GAP = 100  # steps between evaluations, in which 10 games are played and 2 seconds pass
FRAMES = {"space": {"type": "Box", "shape": [4]}, "layout": "flat", "shape": [4], "dtype": "float32", "bounds": None}


def task_named(name="Toy-v0", kind="vector"):
    return Task(env=name, identity=name, kind=kind, frames=FRAMES, actions=("0", "1"), time_limit=500)


def rise(at, top=100, points=11):
    """Scores that jump from 0 to `top` at evaluation number `at`."""
    return [0.0] * min(at, points) + [float(top)] * (points - at)


def write_run(folder, scores, method="dqn", seed=0, *, tasks=None, settings=None, config=None, cut=0, **summary):
    folder.mkdir(parents=True)
    steps = GAP * (len(scores) - 1)
    values = (
        Settings(n_step=3, gamma=0.99, eval_every=GAP).as_dict() | {"steps": steps, "seed": seed} | (settings or {})
    )
    write_config(
        folder,
        RunConfig(
            method=method, preset="fast", tasks=tasks or [task_named()], settings=values, versions={}, **(config or {})
        ),
    )
    write_summary(
        folder, Summary(**{"status": "finished", "steps": steps, "score": scores[-1], "random_scores": [0]} | summary)
    )
    evaluations = [f"{i * GAP},{score},5,{cut},{i * 10},0,{i * 2}\n" for i, score in enumerate(scores)]
    header = "step,score,games,cut_short,episodes,task,seconds\n"
    (folder / "evaluations.csv").write_text(header + "".join(evaluations if values["eval_episodes"] else []))
    games = [f"{i * GAP},{score + seed / 1000},{GAP},0,0,{i * 2}\n" for i, score in enumerate(scores) if i]
    (folder / "episodes.csv").write_text("step,score,length,cut_short,task,seconds\n" + "".join(games))
    return folder


def write_seeds(root, method, curves, **options):
    return [write_run(root / f"{method}-{seed}", c, method, seed, **options) for seed, c in enumerate(curves)]


def write_study(root, runs, **options):
    root.mkdir(exist_ok=True)
    defaults = {"role": "target", "task": "Toy-v0", "label": "dqn", "method": "dqn", "seed": 0, "steps": 1000}
    entries = [StudyRun(**defaults | run) for run in runs]
    write_manifest(root, Manifest(name="toy", preset="fast", runs=entries, **options))


def results_of(*paths):
    collection = collect([Path(path) for path in paths])
    return analyse(collection, group_into_targets(collection))


def methods_of(*paths):
    return {method.label: method for method in results_of(*paths).targets[0].methods}


def test_a_run_from_before_a_setting_existed_is_a_seed_beside_newer_ones(tmp_path):
    older, _ = write_seeds(tmp_path, "dqn", [rise(3), rise(4)])
    config = read_config(older)
    del config.settings["novelty_bonus"]
    write_config(older, config)
    assert [len(arm.seeds) for arm in group_into_targets(collect([tmp_path]))[0].arms] == [2]


def test_unlike_runs_are_never_pooled_as_seeds(tmp_path):
    write_run(tmp_path / "a", rise(5), settings={"gamma": 0.5})
    write_run(tmp_path / "b", rise(5), seed=1)
    write_run(tmp_path / "c", rise(6), seed=2, settings={"threads": 4})
    write_run(tmp_path / "deep" / "d", rise(2), "practice", settings={"n_step": 7, "practice": "once"})
    write_run(tmp_path / "e", rise(2), tasks=[task_named("Other-v0")])
    toy, other = results_of(tmp_path).targets
    assert [(m.label, m.runs) for m in toy.methods] == [
        ("dqn (gamma=0.99)", 2),
        ("dqn (gamma=0.5)", 1),
        ("practice", 1),
    ]
    assert toy.methods[2].comparison.notes[0].endswith("any effect: n_step 7 against 3.")
    assert other.name == "Other-v0"


def test_dqn_with_practice_is_no_baseline(tmp_path):
    write_run(tmp_path / "a", rise(2), settings={"practice": "once"})
    write_run(tmp_path / "b", rise(5))
    assert list(methods_of(tmp_path)) == ["dqn (practice=none)", "dqn (practice=once)"]


def test_a_variant_equal_to_dqn_is_shown_and_explained(tmp_path):
    runs = write_seeds(tmp_path, "dqn", [rise(3), rise(4), rise(5)])
    entries = [{"folder": run.name, "seed": seed} for seed, run in enumerate(runs)]
    write_study(tmp_path, entries + [entry | {"label": "same"} for entry in entries])
    comparison = methods_of(tmp_path)["same"].comparison
    assert (comparison.verdict, comparison.effects.speedups["steps"].value) == ("cannot tell", 1)
    assert "share their runs" in comparison.doubts[0]


@pytest.mark.parametrize("in_a_study", [False, True])
def test_tasks_that_pay_differently_are_not_compared_or_pooled(tmp_path, in_a_study):
    def paying(unit):
        return open_task(lambda: gym.wrappers.TransformReward(gym.make("CartPole-v1"), lambda reward: reward * unit))

    old, new, entries = paying(1), paying(1.3), []
    for label, seed, task in [("dqn", 0, old), ("dqn", 1, paying(1)), ("dqn", 2, new), ("practice", 0, new)]:
        write_run(tmp_path / f"{label}{seed}", rise(3 + seed), label, seed, tasks=[task])
        entries.append({"folder": f"{label}{seed}", "label": label, "method": label, "seed": seed})
    if in_a_study:
        write_study(tmp_path, entries)
    first, second = results_of(tmp_path).targets
    assert [[(m.label, m.runs) for m in each.methods] for each in (first, second)] == [
        [("dqn", 2)],
        [("dqn", 1), ("practice", 1)],
    ]
    assert "paid 1, and now pays 1.3" in second.notes[0]


def test_tasks_without_a_probe_are_told_apart_by_their_first_observation(tmp_path):
    write_run(tmp_path / "a", rise(3))
    write_run(tmp_path / "b", rise(4), seed=1, tasks=[task_named().model_copy(update={"identity": "other"})])
    assert len(results_of(tmp_path).targets) == 2


def test_a_run_given_twice_counts_once(tmp_path):
    run = write_run(tmp_path / "a", rise(5))
    write_study(tmp_path, [{"folder": "a"}])
    assert methods_of(run, tmp_path, run, tmp_path)["dqn"].runs == 1


def test_a_shorter_budget_is_compared_over_its_own_steps(tmp_path):
    write_seeds(tmp_path, "dqn", [rise(2)] * 3)
    write_seeds(tmp_path, "practice", [rise(2, points=6)] * 3)
    comparison = methods_of(tmp_path)["practice"].comparison
    assert comparison.effects.yardstick.horizon_steps == 500
    assert comparison.effects.area_ratio == 1
    assert "budget differs" in comparison.notes[0]


def test_half_a_line_and_missing_runs_are_tolerated(tmp_path):
    live = write_run(tmp_path / "live", rise(2), status="running")
    for name in ("evaluations.csv", "episodes.csv"):
        with (live / name).open("a") as file:
            file.write("1100,-99")
    (write_run(tmp_path / "broken", rise(2), seed=2) / "evaluations.csv").write_text("step,score\nx,y\n")
    entries = [{"folder": "live"}, {"folder": "later", "seed": 1}, {"folder": "broken", "seed": 2}]
    write_study(tmp_path, entries)
    results = results_of(tmp_path)
    assert [run.status for run in results.runs] == ["running", "not started", "failed"]
    assert "evaluations.csv is damaged" in results.runs[2].error
    assert results.targets[0].methods[0].final_score.value == 100


def test_training_games_stand_in_for_evaluations(tmp_path):
    unevaluated = {"settings": {"eval_episodes": 0}, "random_scores": []}
    write_seeds(tmp_path, "dqn", [rise(6), rise(7), rise(8)], **unevaluated)
    write_seeds(tmp_path, "practice", [rise(2)] * 3, **unevaluated)
    target = results_of(tmp_path).targets[0]
    assert "training episodes" in target.notes[0]
    assert [seed.to_threshold.steps for seed in target.methods[0].seeds] == [600, 700, 800]
    assert target.methods[1].comparison.verdict == "helped"
    assert target.methods[1].comparison.effects.jumpstart is None


def test_a_foreign_config_is_left_out_and_named(tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "config.json").write_text("{}")
    with pytest.raises(UsageError, match="not a Headstart run"):
        results_of(tmp_path)
    write_run(tmp_path / "run", rise(2))
    (tmp_path / "loop").symlink_to(tmp_path)
    results = results_of(tmp_path)
    assert (len(results.runs), len(results.skipped)) == (1, 1)


@pytest.mark.parametrize(("name", "message"), [("absent", "is not a folder"), (".", "holds no run")])
def test_a_path_without_runs_is_refused(tmp_path, name, message):
    with pytest.raises(UsageError, match=message):
        results_of(tmp_path / name)


def test_a_chain_gives_forward_transfer_and_forgetting(tmp_path):
    entries = []
    for seed in range(3):
        second = [task_named("B")]
        write_run(tmp_path / f"a{seed}", rise(3), seed=seed, tasks=[task_named("A")])
        write_run(tmp_path / f"b{seed}", rise(8), seed=seed, tasks=second)
        write_run(tmp_path / f"f{seed}", rise(3), "finetune", seed, tasks=second)
        first = {"folder": f"a{seed}", "task": "A", "chain_position": 0, "seed": seed}
        last = {"task": "B", "chain_position": 1, "seed": seed}
        entries += [
            first,
            first | {"label": "finetune", "score_at_chain_end": 10 * seed},
            last | {"folder": f"b{seed}"},
            last | {"folder": f"f{seed}", "label": "finetune", "method": "finetune", "score_at_chain_end": 100},
        ]
    write_study(tmp_path, entries)
    results = results_of(tmp_path)
    assert [[method.label for method in target.methods] for target in results.targets] == [["dqn"], ["dqn", "finetune"]]
    links = results.chain
    assert [link.forgetting.value for link in links] == [90, 0]
    assert [link.forward_transfer for link in links] == [None, pytest.approx(75 / 25 - 1)]
    assert len(results.runs) == 9


def test_the_practice_papers_curve_is_the_mean_of_the_last_100_episodes(tmp_path):
    curve = collect([write_run(tmp_path / "a", np.arange(151.0).tolist())]).runs[0].history.by_episode
    assert (curve.scores[9], curve.scores[-1], curve.episodes[-1]) == (5.5, 100.5, 150)
