import pytest
from test_report_folders import rise, write_seeds

from benchmarks import publish


def test_the_page_of_results_shows_the_committed_tables():
    page = publish.PAGE.read_text()
    assert {name for _, name, _ in publish.TABLE.findall(page)} == {path.stem for path in publish.FOLDER.glob("*.png")}
    assert page == publish.page_with_tables()


@pytest.mark.parametrize(
    ("dqn", "cells"),
    [([rise(7), rise(8), rise(9)], ["3 of 3", "159", "5.01", "helped"]), ([rise(11)] * 3, ["", "", "", "cannot tell"])],
)
def test_a_speed_up_is_published_only_over_a_baseline_that_learned(tmp_path, monkeypatch, dqn, cells):
    monkeypatch.setattr(publish, "FOLDER", tmp_path)
    write_seeds(tmp_path / "toy", "dqn", dqn)
    write_seeds(tmp_path / "toy", "practice", [rise(1), rise(2), rise(2)])
    publish.take_in(tmp_path / "toy")
    *_, reached, steps, speedup, _, _, verdict = publish.table("toy").splitlines()[-1][2:-2].split(" | ")
    assert [reached, steps, speedup[:4], verdict] == cells
