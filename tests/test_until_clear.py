"""Studies that add seeds until each verdict is clear: the design in simulation, and a real study that is killed."""

import json

import pytest
from scipy import stats
from test_report_folders import methods_of, rise, write_run, write_study

import headstart
from benchmarks import calibration, rounds
from headstart.statistics import sequential
from headstart.studies.manifest import read_manifest


def test_the_rounds_grow_by_half_and_never_spend_more_than_the_error_rate():
    counts = [5]
    while counts[-1] < 40:
        counts.append(sequential.next_round(counts[-1], 40))
    assert counts == [5, 8, 12, 18, 27, 40]
    assert sequential.next_round(18, 30) == 30
    assert 0.0499 < sum(map(sequential.level_of, range(100))) <= 0.05


@pytest.mark.parametrize("shape", [calibration.bounded, calibration.two_peaked, calibration.censored])
def test_looking_again_and_again_seldom_gives_a_false_verdict(shape):
    assert round(100 * rounds.simulate(shape, [1], 100, most=18).wrong) <= stats.binom.ppf(0.9, 100, 0.05)


def test_the_simulation_notices_rounds_that_each_spend_the_whole_error_rate(monkeypatch):
    monkeypatch.setattr(sequential, "level_of", lambda index: 0.05)
    assert rounds.simulate(calibration.two_peaked, [1], 150, most=27).wrong > 0.08


def test_a_large_effect_ends_early_and_none_ends_as_no_difference():
    triple, none = (rounds.simulate(calibration.bounded, [speed], 20) for speed in (3, 1))
    assert (triple.helped, triple.alike) == (1, 0)
    assert triple.seeds < 9
    assert none.alike > 0.6


def test_seeds_that_agree_are_not_called_alike_before_a_rare_failure_could_have_shown():
    assert rounds.simulate(rounds.now_and_then_fails, [0.7], 60).alike <= 0.05


def test_a_verdict_stands_as_its_round_gave_it_while_the_baseline_gains_seeds(tmp_path):
    crossings = {"dqn": [7, 8, 9, 7, 8, 3, 3, 3], "quick": [1, 2, 1, 2, 1], "open": [7, 9, 8, 5, 9, 3, 4, 3]}
    entries = []
    for label, each in crossings.items():
        for seed, at in enumerate(each):
            method = "dqn" if label == "dqn" else "practice"
            write_run(tmp_path / f"runs/{label}-{seed}", rise(at), method, seed, seconds=90)
            entries.append({"folder": f"runs/{label}-{seed}", "label": label, "method": method, "seed": seed})
    write_study(tmp_path, entries, rounds=(5, 8))
    quick, still_open = (methods_of(tmp_path)[label].comparison for label in ("quick", "open"))
    assert (quick.verdict, quick.to_settle, len(quick.effects.baseline_seeds)) == ("helped", None, 5)
    speedup = quick.effects.speedups["steps"]
    assert (speedup.value, speedup.confidence) == pytest.approx(((7 * 8 * 9 * 7 * 8 / 4) ** 0.2, 0.99))
    assert (still_open.verdict, len(still_open.effects.baseline_seeds)) == ("cannot tell", 8)
    assert still_open.to_settle.seconds == pytest.approx(2 * 90 * (still_open.to_settle.seeds - 8))


STUDY = """
target = "probes:Corridor-v0"
threshold = 5
steps = 1_600
margin = 1.01
seeds = 4
max_seeds = 9
settings = { eval_every = 50, eval_episodes = 1, encoder = "dense:32", batch_size = 16, num_envs = 4 }
variants.taught = { method = "auto", sources = ["probes:through_the_corridor"] }
variants.alike = { method = "dqn", settings = { adam_epsilon = 2e-8, epsilon_end = 0.099 } }
"""


def outcome(folder):
    (target,) = json.loads((folder / "results.json").read_text())["targets"]
    return {
        each["label"]: (
            each["comparison"] and each["comparison"]["verdict"],
            [s["charged"]["steps"] for s in each["seeds"]],
        )
        for each in target["methods"]
    }


def test_only_open_comparisons_get_seeds_and_kills_change_nothing(command, tmp_path):
    (tmp_path / "study.toml").write_text(STUDY)
    result = headstart.study(tmp_path / "study.toml", tmp_path / "whole", until_clear=True, jobs=1)
    found = outcome(tmp_path / "whole")
    assert read_manifest(result.out).rounds == (4, 6, 9)
    assert {label: (verdict, len(seeds)) for label, (verdict, seeds) in found.items()} == {
        "dqn": (None, 9),
        "taught": ("helped", 4),
        "alike": ("cannot tell", 9),
    }
    assert "in rounds (4, 6, 9)" in result.text
    assert "In 4 of 4 seeds it chose: probes:through_the_corridor teaches" in " ".join(result.text.split())
    assert "In a trial of" not in result.text

    line = ("study", "study.toml", "--out", "killed", "--until-clear")
    for moment in ("Round 2:", "[2/4]"):  # between two rounds, and within one
        process = command.start(*line, "--jobs", 1)
        assert any(moment in text for text in process.stderr)
        process.kill()
        process.communicate()
    assert command(*line).returncode == 0
    assert outcome(tmp_path / "killed") == found


def test_a_first_round_above_max_seeds_is_refused(tmp_path):
    with pytest.raises(headstart.UsageError, match="max_seeds is 4, but the first round needs 5"):
        headstart.study({"target": "CartPole-v1"}, tmp_path / "study", until_clear=True, max_seeds=4)
    assert not (tmp_path / "study").exists()
