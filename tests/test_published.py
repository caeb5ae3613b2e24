import pytest
from test_report_folders import methods_of, rise, write_seeds

from benchmarks import publish
from headstart.reports import wording

SLOW, FAST = [rise(7), rise(8), rise(9)], [rise(1), rise(2), rise(2)]


def test_the_page_of_results_is_what_the_reports_code_makes_of_the_committed_curves():
    page = publish.PAGE.read_text(encoding="utf-8")
    names = {name for _, name, _ in publish.TABLE.findall(page)}
    assert names == {path.stem for path in publish.FOLDER.glob("*.png")}
    assert names == {path.stem.removesuffix("-curves") for path in publish.FOLDER.glob("*.csv")}
    assert page == publish.page_with_tables()


@pytest.mark.parametrize("dqn", [SLOW, [rise(11)] * 3, [[*curve[:-2], 91, 120] for curve in SLOW]])
def test_a_study_is_published_with_its_reports_own_figure(tmp_path, monkeypatch, dqn):
    monkeypatch.setattr(publish, "FOLDER", tmp_path)
    write_seeds(tmp_path / "toy", "dqn", dqn)
    write_seeds(tmp_path / "toy", "practice", FAST)
    publish.take_in(tmp_path / "toy")
    comparison = methods_of(tmp_path / "toy")["practice"].comparison
    figure = wording.speedup_figure(comparison.effects.speedups["steps"])
    assert publish.table("toy").endswith(f"| {figure} | helped |\n")


def test_a_study_whose_curves_hide_a_doubt_is_not_published(tmp_path, monkeypatch):
    monkeypatch.setattr(publish, "FOLDER", tmp_path)
    write_seeds(tmp_path / "toy", "dqn", SLOW)
    write_seeds(tmp_path / "toy", "practice", FAST, status="running")
    with pytest.raises(SystemExit, match="See the doubts"):
        publish.take_in(tmp_path / "toy")
    assert not list(tmp_path.glob("*.csv"))
