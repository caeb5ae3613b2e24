"""Measures against values worked by hand, and what a report may and may not conclude."""

import shutil
from dataclasses import astuple

import pytest
from test_report_folders import methods_of, results_of, rise, task_named, write_run, write_seeds, write_study

from headstart.reports import wording
from headstart.reports.terminal import as_text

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
    # In doublings: a difference of 2, a variance of 1 on each side, and t = 2.7764 for 95% at 4 degrees of freedom.
    margin = 2.7764 * (2 / 3) ** 0.5
    expected = (4, 2 ** (2 - margin), 2 ** (2 + margin), 0.95)
    assert astuple(effects.speedups["steps"]) == pytest.approx(expected, rel=1e-4)
    assert effects.probability_of_improvement == 8.5 / 9


def statement_of(root, baseline, curves, **options):
    write_seeds(root, "dqn", baseline, **options)
    write_seeds(root, "practice", curves, **options)
    return wording.statements(results_of(root).targets[0], 1.5)[0]


def as_a_study(root, **entry):
    named = [(run.name, *run.name.split("-")) for run in sorted(root.iterdir())]
    write_study(root, [{"folder": f, "label": m, "method": m, "seed": int(seed)} | entry for f, m, seed in named])
    return root


def test_a_start_at_the_threshold_that_is_lost_again_gains_nothing(tmp_path):
    lasting = [rise(at, points=41) for at in (15, 16, 17)]
    baseline = [rise(at, points=41) for at in (30, 32, 34)]
    lost = statement_of(tmp_path / "lost", baseline, [[100.0] * 3 + curve[3:] for curve in lasting])
    assert lost.speedup.value == pytest.approx(2)
    assert lost.speedup == statement_of(tmp_path / "kept", baseline, lasting).speedup


@pytest.mark.parametrize("lasts", [1, 4, 7])
@pytest.mark.parametrize("baseline", [SLOW, FAST])
def test_a_collapse_hurt(tmp_path, baseline, lasts):
    collapses = [[100.0] * lasts + [3.0 + seed] * (11 - lasts) for seed in range(3)]
    statement = statement_of(tmp_path, baseline, collapses)
    assert (statement.verdict, statement.speedup.low) == ("hurt", None)
    assert "It ends clearly lower than the baseline (one-sided 95%)." in statement.notes


@pytest.mark.parametrize(("ours", "theirs", "ends"), [(FAST, SLOW, "lower"), (SLOW, FAST, "higher")])
def test_a_lead_that_ends_clearly_behind_is_no_verdict(tmp_path, ours, theirs, ends):
    for method, curves in (("practice", ours), ("dqn", theirs)):
        top = 0.6 if curves is FAST else 1
        write_seeds(tmp_path, method, [[top * score + seed for score in c] for seed, c in enumerate(curves)])
    method = methods_of(as_a_study(tmp_path, threshold=50))["practice"]
    assert (method.yardstick.threshold, method.comparison.verdict) == (50, "cannot tell")
    assert method.comparison.doubts[0].endswith(f"but ends clearly {ends}.")


@pytest.mark.parametrize("unit", [1, 1e-6, 1e5])
@pytest.mark.parametrize("others", [0, 4])
def test_learning_where_dqn_does_not_helped_in_any_unit(tmp_path, unit, others):
    def curves(top, crossings):
        noise = [0.01, -0.01, 0, 0.02, -0.02]
        return [
            [unit * ((top if i >= at else 0.06) + noise[(i + seed) % 5]) for i in range(21)]
            for seed, at in enumerate(crossings)
        ]

    for index, method in enumerate(["dqn", *(f"other{each}" for each in range(others))]):
        write_seeds(tmp_path, method, curves(0.06 + index / 1000, (9, 9, 9)), random_scores=[0.02 * unit])
    write_seeds(tmp_path, "winner", curves(0.82, (5, 6, 8)), random_scores=[0.02 * unit])
    *rest, winner = wording.statements(results_of(tmp_path).targets[0], 1.5)
    assert (winner.verdict, winner.speedup.high) == ("helped", None)
    assert (winner.speedup.value, winner.speedup.low) == pytest.approx((20 / 240 ** (1 / 3), 1.785), rel=1e-3)
    assert winner.headline == f"At least {wording.times(winner.speedup.low)} fewer steps"
    assert [(each.verdict, each.speedup) for each in rest] == [("cannot tell", None)] * others


def test_a_late_win_over_a_baseline_that_never_learns_helped(tmp_path):
    statement = statement_of(tmp_path, [rise(11)] * 3, [rise(7), rise(9), rise(10)])
    assert (statement.verdict, statement.speedup.low) == ("helped", 1)
    assert statement.headline == "3 of 3 seeds hold the threshold, against 0 of 3"


def test_a_baseline_that_gains_next_to_nothing_sets_no_threshold(tmp_path):
    statement = statement_of(tmp_path, [rise(at, 0.06) for at in (1, 2, 3)], [rise(at, 0.82) for at in (3, 4, 5)])
    assert statement.verdict == "helped"
    assert "3 of 3 seeds hold 0.410, and 0 of 3" in statement.details[1]


def test_seeds_that_meet_their_stop_score_before_training_helped(tmp_path):
    stopping = {"settings": {"stop_score": 100, "steps": 1000}}
    statement = statement_of(tmp_path, [rise(at, points=at + 1) for at in (7, 8, 9)], [[100.0]] * 3, **stopping)
    assert (statement.verdict, statement.speedup.value) == ("helped", pytest.approx(504 ** (1 / 3)))


def test_a_baseline_that_only_keeps_its_start_sets_no_threshold(tmp_path):
    statement = statement_of(tmp_path, [[50, 51, 49] * 4] * 3, [[50] * at + [100] * (12 - at) for at in (2, 3, 4)])
    assert statement.verdict == "helped"


def test_scores_and_their_intervals_stay_within_what_was_seen(tmp_path):
    write_seeds(tmp_path, "dqn", [rise(3, 17)] * 4 + [rise(11)])
    write_seeds(tmp_path, "practice", [rise(3, 17), rise(11)])
    dqn, practice = methods_of(tmp_path).values()
    assert astuple(dqn.final_score) == (17, 0, 17, 1 - 2 / 2**5)
    assert astuple(practice.comparison.effects.final_gain)[1:3] == (-17, 17)


@pytest.mark.parametrize(("top", "shown"), [(0.96, "0.960"), (0.000096, "0.0000960")])
def test_scores_keep_three_digits_in_any_unit(tmp_path, top, shown):
    write_run(tmp_path / "a", rise(3, top))
    assert f" {shown} " in as_text(results_of(tmp_path))


def test_names_cannot_steer_a_terminal(tmp_path):
    write_seeds(tmp_path, "dqn", SLOW, tasks=[task_named("A\x1b[2J\nB")], notes=["\x9b1m"])
    write_seeds(tmp_path, "practice", FAST, tasks=[task_named("A\x1b[2J\nB")], notes=["\x9b1m"])
    text = as_text(results_of(tmp_path))
    assert r"A\x1b[2J\nB" in text.splitlines()
    assert all(line.isprintable() for line in text.split("\n"))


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
        (SLOW, FAST, "helped", "5.01x fewer steps"),
        (FAST, SLOW, "hurt", "5.01x more steps"),
        (SLOW, [rise(6), rise(8), rise(9)], "cannot tell", ""),
        (SLOW, [rise(0), rise(0), rise(11)], "cannot tell", ""),
        (FAST, [rise(5, top) for top in (10, 11, 12)], "hurt", "At least 2.33x more steps"),
        (SLOW, [rise(0)] * 3, "helped", "At least 4.32x fewer steps"),
    ],
)
def test_the_headline_is_only_what_the_verdict_supports(tmp_path, baseline, curves, verdict, headline):
    statement = statement_of(tmp_path, baseline, curves)
    assert (statement.verdict, statement.headline.replace(wording.TIMES, "x")) == (verdict, headline)


def test_seeds_that_cross_at_one_evaluation_still_get_an_interval(tmp_path):
    write_seeds(tmp_path, "dqn", [rise(3)] * 3)
    write_seeds(tmp_path, "practice", [rise(2)] * 3)
    speedup = methods_of(tmp_path)["practice"].comparison.effects.speedups["steps"]
    assert speedup.low < 1.2 < 1.9 < speedup.high


@pytest.mark.parametrize(
    ("baseline", "curves", "options", "doubt"),
    [
        (SLOW, FAST[:2], {}, "Too few seeds: practice has 2"),
        (SLOW, FAST, {"status": "running"}, "Unfinished runs: 3"),
        (SLOW, FAST, {"cut": 5, "settings": {"max_episode_steps": 7}}, "different caps"),
        (SLOW, FAST, {"settings": {"seed": 4}}, "Identical seeds: 2"),
        ([rise(11)] * 3, [rise(11)] * 3, {}, "Nothing learned"),
        ([[0, 3, -2, 4, -1, 2, -3, 3, 2, -1, 4]] * 3, [rise(11)] * 3, {}, "Nothing learned"),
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


def test_the_overall_speedup_is_the_geometric_mean_over_targets(tmp_path):
    for name, top, factor in (("A", 100, 2), ("B", 10_000, 8)):
        task = {"tasks": [task_named(name)]}
        write_seeds(tmp_path / name, "dqn", [rise(at * factor, top, 81) for at in (5, 6, 7)], **task)
        write_seeds(tmp_path / name, "practice", [rise(at, top * 1.5, 81) for at in (5, 6, 7)], **task)
    (overall,) = results_of(tmp_path).overall
    assert (overall.verdict, overall.speedup.value) == ("helped", pytest.approx(4))
    assert overall.speedup.low > 2.5  # the targets' very different speed-ups add nothing to the interval


def test_targets_that_share_their_luck_do_not_narrow_the_overall_interval(tmp_path):
    write_seeds(tmp_path / "a", "dqn", SLOW)
    write_seeds(tmp_path / "a", "practice", [rise(4), rise(6), rise(8)])
    for copy in "bcd":
        shutil.copytree(as_a_study(tmp_path / "a") if copy == "b" else tmp_path / "a", tmp_path / copy)
    results = results_of(tmp_path)
    alone = results.targets[0].methods[1].comparison.effects.speedups["steps"]
    assert astuple(results.overall[0].speedup) == pytest.approx(astuple(alone))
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


def climb(at):
    """From half the score to all of it at evaluation number `at`."""
    return [0.0] + [50.0] * (at - 1) + [100.0] * (11 - at)


@pytest.mark.parametrize(
    ("baseline", "cuts", "verdict"),
    [
        ([climb(at) for at in (7, 8, 9)], (3, 0), "cannot tell"),  # played on, dqn's could have met the threshold
        ([climb(at) for at in (7, 8, 9)], (5, 0), "cannot tell"),
        ([climb(at) for at in (7, 8, 9)], (1, 1), "helped"),  # too few to lift it there
        ([climb(at) for at in (7, 8, 9)], (0, 3), "helped"),  # the leader's could only have scored more
        ([climb(at) for at in (7, 8, 9)], (5, 5), "helped"),  # an endless env
        (SLOW, (3, 0), "helped"),  # they showed no skill
    ],
)
def test_cut_episodes_rule_out_a_verdict_only_if_they_could_change_it(tmp_path, baseline, cuts, verdict):
    write_seeds(tmp_path, "dqn", baseline, cut=cuts[0])
    write_seeds(tmp_path, "practice", FAST, cut=cuts[1])
    practice = methods_of(tmp_path)["practice"]
    assert (practice.comparison.verdict, practice.games_cut_short) == (verdict, 33 * cuts[1])
    assert ("cut short" in " ".join(practice.comparison.doubts)) == (verdict == "cannot tell")


def test_a_lead_from_stalling_where_steps_cost_is_no_verdict(tmp_path):
    for method, curves, cut in (("dqn", SLOW, 0), ("practice", FAST, 3)):
        write_seeds(tmp_path, method, [[score - 150 for score in c] for c in curves], cut=cut, random_scores=[-150])
    assert "cut short" in methods_of(tmp_path)["practice"].comparison.doubts[0]
