"""What a report advises: the seeds that would settle a comparison, and when a source has paid for itself."""

import numpy as np
import pytest
from test_report_folders import methods_of, results_of, rise, write_seeds

from benchmarks import calibration, rounds
from headstart.reports.terminal import as_text
from headstart.statistics.sequential import MARGIN, seeds_to_settle
from headstart.statistics.verdicts import find_verdicts


def test_the_seeds_that_are_said_to_settle_it_are_near_those_that_it_takes():
    rng = np.random.default_rng(0)
    studies = (calibration.draw_study(rng, calibration.bounded, 5, [1, 1.5], 1) for _ in range(40))
    said = np.median([seeds_to_settle(find_verdicts(each)[0][0]["1"], MARGIN, 1) for each in studies])
    assert 0.7 < said / rounds.simulate(calibration.bounded, [1.5], 30).seeds < 2


def test_more_seeds_are_not_advised_where_a_run_is_unfinished(tmp_path):
    write_seeds(tmp_path, "dqn", [rise(5), rise(6), rise(7)])
    write_seeds(tmp_path, "practice", [rise(5), rise(7), rise(7)], status="running")
    assert methods_of(tmp_path)["practice"].comparison.to_settle is None


@pytest.mark.parametrize(("seconds_of_its_own", "in_seconds"), [(0, 9), (13, None)])
def test_a_source_is_repaid_by_what_each_target_saves(tmp_path, seconds_of_its_own, in_seconds):
    source = {"path": "old", "digest": "d", "costs": {"d": {"samples": {"sources": 2_500}, "seconds": 100}}}
    own = {"samples": {"statistics": 100}, "seconds_by_phase": {"start-up": seconds_of_its_own}}
    write_seeds(tmp_path, "dqn", [rise(7), rise(8), rise(9)])
    write_seeds(tmp_path, "finetune", [rise(1), rise(2), rise(3)], config={"sources": [source]}, **own)
    # Each target saves 600 - 100 samples, and 12 seconds less its own.
    assert methods_of(tmp_path)["finetune"].comparison.effects.repaid_after == {"samples": 5, "seconds": in_seconds}


def test_practice_that_saves_fewer_steps_than_it_played_is_not_advised(tmp_path):
    write_seeds(tmp_path, "dqn", [rise(8)] * 3)
    write_seeds(tmp_path, "practice", [rise(1)] * 3, samples={"practice": 900})
    first, _, reason = as_text(results_of(tmp_path)).splitlines()[:3]
    assert first == "practice helped: 8.00x fewer steps, or 0.800x with its 900 samples of practice counted."
    assert reason.startswith("Nothing has beaten dqn.")
