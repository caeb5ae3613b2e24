"""Measures against values worked by hand, the guards on a verdict, and its error rates."""

import shutil
from collections import Counter
from dataclasses import astuple
from pathlib import Path

import numpy as np
import pytest
from test_report_folders import methods_of, results_of, rise, task_named, write_run, write_seeds, write_study

from headstart.reports import intervals, wording
from headstart.reports.comparison import compare, decide
from headstart.reports.curves import Curve
from headstart.reports.intervals import Estimate
from headstart.reports.measures import first_held
from headstart.reports.prices import Price
from headstart.reports.runs import RunRecord
from headstart.reports.targets import Arm, Seed, Target
from headstart.studies.manifest import StudyRun
from headstart.training.folder import Summary

SLOW, FAST = [rise(7), rise(8), rise(9)], [rise(1), rise(2), rise(2)]


def test_measures_match_values_worked_by_hand(tmp_path):
    # Random play scores -20 and dqn ends on 80, so the threshold is -20 + 0.9 * 100 = 70.
    write_run(tmp_path / "dqn", [-20, -60, 20, 60, 70, 90], random_scores=[-20])
    write_run(
        tmp_path / "practice",
        [0, 40, 80, 100, 100, 120],
        "practice",
        random_scores=[-20],
        samples={"practice": 600},
        seconds_by_phase={"practice": 12, "training": 10},
        test_score=45,
    )
    practice = methods_of(tmp_path)["practice"]
    effects = practice.comparison.effects
    assert effects.yardstick.threshold == 70
    assert (effects.jumpstart.value, effects.final_gain.value) == (20, 30)
    # Areas: (0/2 + 0 + 40 + 80 + 90 + 110/2) / 5 = 53, and (20/2 + 60 + 100 + 120 + 120 + 140/2) / 5 = 96.
    assert (effects.area_gain.value, effects.area_ratio) == pytest.approx((43, 96 / 53))
    assert astuple(effects.seeds[0].to_threshold) == (200, 20, 4, 800, 16)
    assert {cost: each.value for cost, each in effects.speedups.items()} == pytest.approx(
        {"steps": 2, "episodes": 2, "seconds": 2, "total_samples": 0.5, "total_seconds": 0.5}
    )
    assert practice.test_score_ratio == 45 / 80


def test_the_speedup_and_its_interval_match_values_worked_by_hand(tmp_path):
    write_seeds(tmp_path, "dqn", [rise(at, points=41) for at in (8, 16, 32)])
    write_seeds(tmp_path, "practice", [rise(at, points=41) for at in (2, 4, 8)])
    effects = methods_of(tmp_path)["practice"].comparison.effects
    # In doublings: a difference of 2, a variance of 1 on each side, and t = 3.4954 for 97.5% at 4 degrees of freedom.
    margin = 3.4954 * (2 / 3) ** 0.5
    assert astuple(effects.speedups["steps"]) == pytest.approx((4, 2 ** (2 - margin), 2 ** (2 + margin)), rel=1e-4)
    assert effects.probability_of_improvement == 8.5 / 9


def test_a_start_at_the_threshold_that_is_lost_again_is_counted_both_ways(tmp_path):
    lasting = [rise(at, points=41) for at in (15, 16, 17)]
    write_seeds(tmp_path, "dqn", [rise(at, points=41) for at in (30, 32, 34)])
    write_seeds(tmp_path, "finetune", [[curve[-1]] * 3 + curve[3:] for curve in lasting])
    write_seeds(tmp_path, "practice", lasting)
    methods = methods_of(tmp_path)
    lost, kept = (methods[name].comparison.effects for name in ("finetune", "practice"))
    assert lost.speedups["steps"].value == pytest.approx((30 * 32 * 34) ** (1 / 3))
    assert lost.speedup_for_good.value == pytest.approx(2)
    assert lost.speedup_for_good == kept.speedup_for_good == kept.speedups["steps"]
    said = {each.label: " ".join(each.details) for each in wording.statements(results_of(tmp_path).targets[0])}
    assert f"Counted until they stay there: 2.00{wording.TIMES} fewer steps" in said["finetune"]
    assert "stay there" not in said["practice"]


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    assert intervals.typical([1000, 1, 2, 9], [-500, 4, 0, 10]).value == 4


@pytest.mark.parametrize(
    ("scores", "index"),
    [([0, 1, 0, 0, 1, 1], 4), ([0, 1, 0, 1, 0, 0], 1), ([0, 0, 1], 2), ([0, 1, 0, 0], None), ([1, 1], 0)],
)
def test_a_fluke_does_not_reach_the_threshold(scores, index):
    assert first_held(np.array(scores), 1) == index


def maze_curve(solved_at, stuck):
    return [-2500] + [stuck] * (solved_at - 1) + [17] * (21 - solved_at)


def test_on_a_maze_only_finding_the_goal_counts(tmp_path):
    maze = {"tasks": [task_named(kind="maze")], "random_scores": [-900]}
    slow = [maze_curve(at, -500) for at in (11, 12, 13)]
    slow[0][-2] = -2500
    write_seeds(tmp_path / "a", "dqn", slow, **maze)
    write_seeds(tmp_path / "a", "practice", [maze_curve(at, -2500) for at in (3, 4, 4)], **maze)
    comparison = methods_of(tmp_path / "a")["practice"].comparison
    assert comparison.verdict == "helped"
    assert comparison.effects.speedups["steps"].value == pytest.approx((11 * 12 * 13 / 48) ** (1 / 3))
    write_seeds(tmp_path / "pacing", "dqn", [maze_curve(21, -500)] * 3, **maze)
    assert results_of(tmp_path / "pacing").targets[0].yardstick.threshold is None


@pytest.mark.parametrize(
    ("baseline", "curves", "verdict", "headline"),
    [
        (SLOW, FAST, "helped", "5.01× fewer steps (95% interval"),  # noqa: RUF001
        (FAST, SLOW, "hurt", "5.01× more steps (95% interval"),  # noqa: RUF001
        (SLOW, [rise(6), rise(8), rise(9)], "cannot tell", "1.05"),
        (FAST, [rise(5, top) for top in (10, 11, 12)], "hurt", "Threshold not reached"),
        (FAST, [rise(8), rise(9), rise(11)], "hurt", "At least 5.6"),
        (SLOW, [rise(0)] * 3, "helped", "At least 7.96"),
    ],
)
def test_verdicts(tmp_path, baseline, curves, verdict, headline):
    write_seeds(tmp_path, "dqn", baseline)
    write_seeds(tmp_path, "practice", curves)
    (statement,) = wording.statements(results_of(tmp_path).targets[0])
    assert statement.verdict == verdict
    assert statement.headline.startswith(headline)


def test_seeds_that_cross_at_one_evaluation_still_get_an_interval(tmp_path):
    write_seeds(tmp_path, "dqn", [rise(3)] * 3)
    write_seeds(tmp_path, "practice", [rise(2)] * 3)
    speedup = methods_of(tmp_path)["practice"].comparison.effects.speedups["steps"]
    assert speedup.low < 1.1 < 2 < speedup.high


def test_measures_that_disagree_give_no_verdict():
    assert decide(Estimate(2, 1.5, 3), Estimate(-5, -9, -1), in_doubt=False)[0] == "cannot tell"


@pytest.mark.parametrize(
    ("baseline", "curves", "options", "doubt"),
    [
        (SLOW, FAST[:2], {}, "Too few seeds: practice has 2"),
        (SLOW, FAST, {"status": "running"}, "Unfinished runs: 3"),
        (SLOW, FAST, {"cut": 1}, "Games cut short"),
        (SLOW, FAST, {"settings": {"seed": 4}}, "Identical seeds: 2"),
        ([rise(11)] * 3, FAST, {}, "never clearly learned"),
        ([[50, 51, 49] * 4] * 3, FAST, {}, "never clearly learned"),
        ([rise(8)] * 3, [rise(2)] * 3, {}, "identical scores"),
        ([], FAST, {}, "no dqn run"),
    ],
)
def test_weak_evidence_never_gives_a_verdict(tmp_path, baseline, curves, options, doubt):
    write_seeds(tmp_path, "dqn", baseline)
    write_seeds(tmp_path, "practice", curves, **options)
    comparison = methods_of(tmp_path)["practice"].comparison
    assert comparison.verdict == "cannot tell"
    assert doubt in " ".join(comparison.doubts)


def test_copied_logs_under_another_seed_are_not_a_seed(tmp_path):
    write_seeds(tmp_path, "dqn", SLOW)
    runs = write_seeds(tmp_path, "practice", FAST)
    shutil.copy(runs[1] / "episodes.csv", runs[2])
    assert "Identical seeds: 1" in methods_of(tmp_path)["practice"].comparison.doubts[0]


def test_targets_are_aggregated_on_their_own_scales(tmp_path):
    for name, top, factor in (("A", 100, 2), ("B", 10_000, 8)):
        task = {"tasks": [task_named(name)]}
        write_seeds(tmp_path / name, "dqn", [rise(at * factor, top, 81) for at in (5, 6, 7)], **task)
        write_seeds(tmp_path / name, "practice", [rise(at, top * 1.5, 81) for at in (5, 6, 7)], **task)
    (overall,) = results_of(tmp_path).overall
    assert (overall.verdict, overall.speedup.value, overall.final_score.value) == ("helped", pytest.approx(4), 1.5)
    # The two targets' very different speed-ups add nothing to the interval: only seeds within a target do.
    assert overall.speedup.low > 3


def test_a_copy_of_a_study_is_no_second_target(tmp_path):
    runs = write_seeds(tmp_path / "a", "dqn", SLOW) + write_seeds(tmp_path / "a", "practice", FAST)
    named = [(run.name, *run.name.split("-")) for run in runs]
    write_study(tmp_path / "a", [{"folder": f, "label": m, "method": m, "seed": int(seed)} for f, m, seed in named])
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    results = results_of(tmp_path)
    assert [target.methods[1].comparison.verdict for target in results.targets] == ["helped", "helped"]
    assert results.overall[0].verdict == "cannot tell"


def test_a_run_that_stopped_at_its_target_score_keeps_it(tmp_path):
    write_run(tmp_path / "dqn", rise(8), settings={"stop_score": 100})
    write_run(tmp_path / "practice", [0, 0, 0, 0, 10, 100], "practice", settings={"stop_score": 100, "steps": 1000})
    (seed,) = methods_of(tmp_path)["practice"].seeds
    assert (seed.final_score, seed.area) == (100, (10 + 100 / 2 + 5 * 100) / 10)


def test_the_last_run_to_reach_its_target_score_keeps_it_too(tmp_path):
    curves = [rise(at, points=at + 1) for at in (10, 38, 40)]
    write_seeds(tmp_path, "dqn", curves, settings={"stop_score": 100, "steps": 10_000})
    assert [seed.final_score for seed in methods_of(tmp_path)["dqn"].seeds] == [100] * 3


def test_cut_games_that_showed_no_skill_are_only_noted(tmp_path):
    write_seeds(tmp_path, "dqn", SLOW)
    for run in write_seeds(tmp_path, "practice", FAST):
        log = run / "evaluations.csv"
        log.write_text(log.read_text().replace("\n0,0.0,5,0,", "\n0,0.0,5,5,"))
    practice = methods_of(tmp_path)["practice"]
    assert (practice.comparison.verdict, practice.games_cut_short) == ("helped", 15)
    assert "stopped at a cap" in practice.comparison.notes[0]


POINTS = np.arange(21.0)


def smooth_curve(rng, shift):
    """Seeds differ in when they learn, and evaluations are noisy."""
    return 100 / (1 + np.exp(8 * np.exp(0.2 * (rng.normal() - shift)) - POINTS)) + rng.normal(0, 3, len(POINTS))


def plateau_curve(rng, shift):
    """Seeds differ in where they end."""
    return (100 + 10 * (rng.normal() + shift)) * (1 - np.exp(-POINTS / 3)) + rng.normal(0, 2, len(POINTS))


def jumping_curve(rng, shift):
    """As on a maze: nothing, then the optimum."""
    return 100.0 * (8 * np.exp(0.3 * (rng.normal() - shift)) <= POINTS)


def verdict_counts(draw, shift, trials=1000, seeds=5):
    rng, summary = np.random.default_rng(0), Summary(status="finished", random_scores=[0])
    ones = np.ones(len(POINTS))

    def runs(label):
        entries = [
            StudyRun(folder="", role="target", task="", label=label, method=label, seed=seed, steps=0)
            for seed in range(seeds)
        ]
        return [FinishedRun(Path(), "", summary=summary, entry=entry) for entry in entries]

    def arm(records, shift):
        curves = [Curve(POINTS * 100, draw(rng, shift), POINTS, POINTS, ones, 0 * ones) for _ in records]
        return Arm(records[0].label, {}, [Seed(run, c, Price()) for run, c in zip(records, curves, strict=True)])

    plain, helped = runs("dqn"), runs("practice")
    targets = (Target("", None, [arm(plain, 0), arm(helped, shift)], evaluated=True) for _ in range(trials))
    return Counter(compare(target, target.arms[1]).verdict for target in targets)


class FinishedRun(RunRecord):
    status, budget = "finished", 2000


@pytest.mark.parametrize("draw", [smooth_curve, plateau_curve, jumping_curve])
def test_no_effect_is_called_an_effect_in_at_most_7_percent(draw):
    assert verdict_counts(draw, 0)["cannot tell"] >= 930


@pytest.mark.parametrize("draw", [smooth_curve, plateau_curve, jumping_curve])
def test_an_effect_of_two_and_a_half_deviations_is_found_in_80_percent(draw):
    assert verdict_counts(draw, 2.5)["helped"] >= 800


@pytest.mark.parametrize("tasks", [1, 3])
def test_the_interquartile_interval_covers_the_truth_with_five_seeds(tasks):
    samples = np.random.default_rng(0).normal(size=(1000, tasks, 5))
    missed = sum(intervals.typical(*strata).side_of(0) != 0 for strata in samples)
    assert 15 <= missed <= 70
