"""`tune`: its space, what it finds, that it resumes, and that `train` and a study take its result."""

import json
import shlex

import gymnasium as gym
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from probes import Riddle

import headstart
from headstart.studies.manifest import Budget, read_manifest
from headstart.studies.study_file import read_study
from headstart.training.folder import read_config, read_summary
from headstart.tuning.space import CHOICES, FACTORS
from headstart.tuning.trials import Subject

SMALL = {"encoder": "dense:32", "eval_episodes": 2, "eval_every": 200, "statistics_samples": 200}
FIXED = {"batch_size": 32, "steps_per_update": 4, "n_step": 1, "gamma": 0.5, "action_gap": 0.0, "prioritized": False}


gym.register("Riddle-v0", Riddle)


def space_of(tmp_path, method="dqn", env="CartPole-v1", **keys):
    study = read_study({"target": env, "methods": [method], **keys})
    return Subject(study, study.tasks[0], method, tmp_path, Budget()).space


def test_each_method_has_a_space_around_the_tasks_defaults(tmp_path):
    plain = space_of(tmp_path)
    assert plain.keys() == {*FACTORS, *CHOICES, "epsilon_steps", "steps_per_update", "batch_size"} - {"novelty_bonus"}
    assert plain["epsilon_steps"] == IntDistribution(500, 50_000, log=True)
    assert plain["learning_rate"] == FloatDistribution(2.5e-3 / 8, 2.5e-3 * 8, log=True)
    assert space_of(tmp_path, "practice").keys() - plain.keys() == {"practice_learning_rate", "practice_updates"}
    taught = space_of(tmp_path, "auto", "probes:Corridor-v0", sources=["probes:through_the_corridor"])
    assert taught.keys() - plain.keys() == {"teacher_weight", "teacher_steps", "novelty_bonus"}  # it has few states


def test_the_space_can_be_changed_and_what_is_set_is_left_alone(tmp_path):
    search = {"n_step": "2:4", "replay_size": "10k:1M", "encoder": "mlp,dense:8", "gamma": [0.5, 0.6]}
    space = space_of(tmp_path, search=search, settings={"learning_rate": 1e-3})
    assert "learning_rate" not in space
    assert [space[name] for name in search] == [
        IntDistribution(2, 4),
        IntDistribution(10_000, 1_000_000, log=True),
        CategoricalDistribution(["mlp", "dense:8"]),
        CategoricalDistribution([0.5, 0.6]),
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"search": {"learning_rat": "1:2"}}, "learning_rate"),
        ({"search": {"gamma": "0.9:2"}}, "Bad setting gamma"),
        ({"search": {"gamma": "0.9:0.5"}}, "to a higher one"),
        ({"search": {"gamma": 0.9}}, "two values or more"),
        ({"search": {"steps": "1:2"}}, "cannot be searched"),
        ({"search": {"gamma": "0:1"}, "settings": {"gamma": 0.9}}, "both set and searched"),
        ({"settings": {"eval_episodes": 0}}, "cannot be 0"),
        ({"sources": [lambda observation: 0]}, "module:function"),
        ({"trials": 0}, "from 1 to"),
    ],
)
def test_a_bad_search_is_refused_before_anything_is_written(tmp_path, arguments, message):
    with pytest.raises(headstart.UsageError, match=message):
        headstart.tune("CartPole-v1", tmp_path / "search", **arguments)
    assert not (tmp_path / "search").exists()


def only(*searched, **values):
    """Settings that fix the rest of the usual space."""
    rest = {"learning_rate": 2.5e-3, "target_sync_steps": 32, "epsilon_steps": 300, "epsilon_end": 0.1} | FIXED | values
    return SMALL | {name: value for name, value in rest.items() if name not in searched}


def test_it_mends_a_poor_default_survives_a_kill_and_feeds_train_and_a_study(command, tmp_path):
    settings = only("learning_rate", adam_epsilon=0.3)  # which all but stops learning at the default rate
    options = [word for name, value in settings.items() for word in ("--set", f"{name}={value}")]
    line = [
        "tune",
        "test_tuning:Riddle-v0",
        "--steps",
        1200,
        "--trials",
        12,
        "--search",
        "learning_rate=1e-3:3",
        *options,
    ]
    process = command.start(*line, "--out", "killed", "--jobs", 1)
    assert any("[2/4]" in text for text in process.stderr)
    process.kill()
    process.communicate()
    result = json.loads(command(*line, "--out", "killed", "--json").stdout)
    search = {"learning_rate": "1e-3:3"}
    whole = headstart.tune(
        "test_tuning:Riddle-v0", tmp_path / "whole", steps=1200, trials=12, search=search, settings=settings
    )
    assert whole.as_dict() | {"seconds": 0, "out": ""} == result | {"seconds": 0, "out": ""}

    assert whole.is_better
    assert whole.settings["learning_rate"] > 0.025
    runs = {run.name: run for run in (whole.out / "runs").iterdir()}
    pruned = [number for number, trial in enumerate(whole.record.trials) if trial.state == "pruned"]
    assert len(pruned) == 6
    assert {read_summary(run).steps for name, run in runs.items() if f"_trial-{pruned[0]}_" in name} == {400}
    seeds = [read_config(run).settings["seed"] for run in runs.values()]
    assert (len(seeds), len(set(seeds))) == (12 + 6 + 16, 12 + 2 + 8)

    assert command(*shlex.split(whole.text.rpartition("headstart ")[2]), "--set", "n_step=2").returncode == 0
    trained = read_config(tmp_path / "runs/agent").settings
    assert {name: trained[name] for name in whole.settings} == whole.settings | {"n_step": 2}
    (tmp_path / "study.toml").write_text(
        'target = "CartPole-v1"\nvariants.tuned = { method = "dqn", settings = "whole" }'
    )
    assert read_study(tmp_path / "study.toml").variants["tuned"].settings["learning_rate"] == trained["learning_rate"]
    with pytest.raises(headstart.UsageError, match="holds a search of another"):
        headstart.tune("CartPole-v1", whole.out)


def test_a_study_tunes_every_method_alike_and_says_where_the_defaults_were_as_good(tmp_path):
    study = {"target": "test_tuning:Riddle-v0", "methods": ["practice"], "seeds": 1, "steps": 200}
    # Replay never fills, so its size changes nothing.
    study |= {"settings": only(practice_updates=5, practice_learning_rate=1e-3), "search": {"replay_size": "5k:9k"}}
    result = headstart.study(study, tmp_path, tune=1)
    assert [(each.label, each.trials, each.changed) for each in read_manifest(tmp_path).tunings] == [
        ("dqn", 1, {}),
        ("practice", 1, {}),
    ]
    assert "Every method, the baseline too, was first tuned with the same 1 trial" in result.text
    assert "Tuning dqn on test_tuning:Riddle-v0: the defaults were as good." in result.text
