"""What a report takes on trust from real runs: their logs, and the upfront cost of their sources."""

import json
import shutil
from pathlib import Path

import pytest
from test_report_folders import methods_of, results_of, write_study

import headstart
from headstart.reports.terminal import as_text

TINY = {"steps": 100, "eval_every": 20, "eval_episodes": 1, "statistics_samples": 10, "encoder": "dense:4,dense:4"}
TINY |= {"warmup_steps": 50, "num_envs": 1, "device": "cpu"}
DAMAGE = {
    "a row lost": lambda lines: lines[:2] + lines[3:],
    "the end lost": lambda lines: lines[:-1],
    "reordered": lambda lines: [lines[0], *lines[:0:-1]],
    "a row twice": lambda lines: lines[:3] + lines[2:],
    "emptied": lambda lines: [],
    "a score edited": lambda lines: [*lines[:-1], lines[-1].replace(",", ",1", 1)],
}


def train(out, env="CartPole-v1", **options):
    return headstart.train(env, out, **TINY | options)


def edit_json(path, change):
    document = json.loads(path.read_text())
    change(document)
    path.write_text(json.dumps(document))


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    return train(tmp_path_factory.mktemp("expert") / "run").out


@pytest.fixture(params=["summary", "checkpoint", "nowhere"])
def marked(request, expert, tmp_path):
    """A study of one run, and where that run keeps the marks of its logs."""
    run = shutil.copytree(expert, tmp_path / "run")
    if request.param != "summary":
        edit_json(run / "summary.json", lambda summary: summary.pop("logs"))
    if request.param != "checkpoint":
        shutil.rmtree(run / "checkpoint")
    write_study(tmp_path, [{"folder": "run", "steps": 100}])
    return run, request.param


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_log_is_named_and_left_out(marked, damage):
    run, where = marked
    log = run / "evaluations.csv"
    log.write_text("".join(DAMAGE[damage](log.read_text().splitlines(keepends=True))))
    results = results_of(run.parent)
    can_be_noticed = (where, damage) != ("nowhere", "a score edited")
    assert (f"{log} is damaged" in as_text(results)) == can_be_noticed
    assert len(results.targets[0].methods[0].seeds) == (not can_be_noticed)


def test_lost_episodes_are_named(marked):
    log = marked[0] / "episodes.csv"
    log.write_text("".join(DAMAGE["a row lost"](log.read_text().splitlines(keepends=True))))
    with pytest.raises(headstart.UsageError, match=r"episodes\.csv is damaged"):
        results_of(marked[0])


def test_logs_saved_again_by_an_editor_read_the_same(marked):
    before = results_of(marked[0].parent)
    for log in marked[0].glob("*.csv"):
        log.write_text(log.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert results_of(marked[0].parent) == before


def forget_costs(run):
    """As a run that recorded only each source's path and digest."""
    edit_json(run / "config.json", lambda config: [(s.pop("costs"), s.pop("kind")) for s in config["sources"]])


def test_a_sources_cost_outlives_its_folder(expert, tmp_path):
    source = shutil.copytree(expert, tmp_path / "source")
    user = train(tmp_path / "user", method="finetune", sources=source, learning_rate=0).out  # it stays a copy
    before = methods_of(user)["finetune"].price
    assert (before.samples_by_purpose["sources"], before.unknown) == (100, ())
    shutil.rmtree(source)
    train(source, steps=300, seed=1)
    assert methods_of(user)["finetune"].price == before

    forget_costs(user)
    assert methods_of(user)["finetune"].price.unknown == (str(source),)  # the run at that path made another agent
    (_, finetune) = results_of(expert, user).targets[0].methods
    assert finetune.price == before


def test_an_agent_that_its_folder_did_not_make_has_an_unknown_cost(expert, tmp_path):
    other = train(tmp_path / "other", seed=1).out
    shutil.copy(expert / "agent.safetensors", other / "borrowed.safetensors")
    user = train(tmp_path / "user", method="finetune", sources=other / "borrowed.safetensors").out
    finetune = methods_of(user)["finetune"]
    assert "sources" not in finetune.price.samples_by_purpose
    assert "unknown cost" in finetune.comparison.notes[0]


def test_each_earlier_run_is_charged_once_however_far_back(expert, tmp_path):
    left, right = (train(tmp_path / str(n), method="finetune", sources=expert, steps=n).out for n in (200, 400))
    student = headstart.distill([left], tmp_path / "student", steps=80, eval_episodes=0, statistics_samples=10)
    user = train(tmp_path / "user", method="progressive", sources=[student.out, right]).out
    price = methods_of(user)["progressive"].price
    assert (price.samples_by_purpose["sources"], price.samples_by_purpose["distillation"]) == (700, 80)
    summaries = [json.loads((run / "summary.json").read_text()) for run in (expert, left, right, student.out, user)]
    assert price.samples == 780 + sum(sum(summary["samples"].values()) for summary in summaries)
    phases = [(name, seconds) for summary in summaries for name, seconds in summary["seconds_by_phase"].items()]
    charged = sum(seconds for name, seconds in phases if name not in ("evaluation", "checkpoints"))
    assert price.seconds == pytest.approx(charged - summaries[-1]["seconds_by_phase"]["training"])


@pytest.mark.parametrize("recorded", [True, False])
def test_different_sources_are_not_pooled_from_elsewhere(tmp_path, monkeypatch, recorded):
    monkeypatch.chdir(tmp_path)
    for seed, steps in enumerate((100, 100, 200)):
        train(f"experts/{seed}", seed=seed, steps=steps)
        train(f"runs/{seed}", method="finetune", sources=f"experts/{seed}", seed=seed)
        if not recorded:
            forget_costs(Path(f"runs/{seed}"))
    monkeypatch.chdir(tmp_path / "runs")
    methods = methods_of(".").values()
    assert [(method.runs, method.price.samples_by_purpose["sources"]) for method in methods] == [(2, 100), (1, 200)]
    shutil.rmtree(tmp_path / "experts")
    assert [method.runs for method in methods_of(".").values()] == [2, 1]


def test_borrowed_practice_is_charged():
    practice = methods_of(Path(__file__).parent / "fixtures/v1/study")["practice"]
    assert (practice.price.samples_by_purpose["practice"], practice.price.unknown) == (100, ())
