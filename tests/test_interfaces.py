"""Methods, sources and loss terms that the core was not written for, and the shape of the core itself."""

import gc
import re
from functools import partial
from pathlib import Path

import grimp
import gymnasium as gym
import numpy as np
import pytest
import torch
from probes import TINY_MLP, Corridor, Showing, assert_twins, saved_state

import headstart
from headstart import UsageError
from headstart.learning.cpu_graph import CpuGraph
from headstart.learning.policies import TEACHER_LOGITS, Decision, Policy
from headstart.methods import registry
from headstart.methods.parts import dqn_phases, new_network
from headstart.training.phases import Do
from headstart.training.sources import Source

LEARNING = TINY_MLP | {"steps_per_update": 2, "learning_rate": 3e-3, "target_sync_steps": 50, "warmup_steps": 50}
LEARNING |= {"epsilon_steps": 400, "epsilon_end": 0.2, "gamma": 0.9, "novelty_steps": 30}


def corridor(out, key=0, **settings):
    return headstart.train("probes:Corridor-v0", out, env_args={"length": 4, "key": key}, **settings)


@pytest.fixture(scope="module")
def expert(tmp_path_factory):
    return corridor(tmp_path_factory.mktemp("expert"), steps=2000, **LEARNING)


def test_ewc_keeps_the_old_task_that_finetuning_forgets(tmp_path, expert):
    def old_score(name, **given):
        run = corridor(tmp_path / name, key=1, sources=expert, steps=1200, **LEARNING | given)
        return headstart.evaluate(run, env_args={"key": 0}, episodes=1).mean, headstart.load(run).digest()

    finetune, weightless = (
        old_score("a", method="finetune", keep_skill=False),
        old_score("b", method="ewc", ewc_weight=0),
    )
    assert weightless == finetune
    assert (finetune[0] < 2, old_score("c", method="ewc", ewc_weight=1e6)[0]) == (True, 4)


def test_ewcs_fisher_is_the_mean_squared_gradient_of_a_value(tmp_path):
    showing = partial(Showing, gym.spaces.Discrete(1), actions=gym.spaces.Discrete(4))
    source = headstart.load(headstart.train(showing, tmp_path / "source", steps=100, **TINY_MLP))
    run = headstart.train(showing, tmp_path / "run", method="ewc", sources=source, steps=100, **TINY_MLP)
    fisher = saved_state(run)["training"]["loop"]["learner"]["terms"]["ewc"]["fisher"]
    # An action's value has the features as its gradient, and it is one sample in four.
    features = source.network.activations({"frame": torch.ones(1, 1, 1)})[0].features.detach()
    np.testing.assert_allclose(fisher["layers.head.weight"], features.square().expand(4, -1) / 4, rtol=0.1)


def test_ewc_runs_in_the_recorded_update_and_resumes_exactly(tmp_path, expert, monkeypatch):
    graphs, make = [], CpuGraph.__init__
    monkeypatch.setattr(CpuGraph, "__init__", lambda graph: make(graph) or graphs.append(graph))
    given = LEARNING | {"method": "ewc", "sources": expert, "ewc_samples": 50, "schedule_steps": 400}
    straight = corridor(tmp_path / "straight", 1, steps=400, **given)
    assert all(graph.replay for graph in graphs if graph._calls > 2)
    for steps in (130, 400):
        split = corridor(tmp_path / "split", 1, steps=steps, **given)
    assert_twins(straight, split)
    with pytest.raises(UsageError, match=r"ewc_weight=100.0, and you gave 2"):
        corridor(tmp_path / "split", 1, ewc_weight=2)
    with pytest.raises(UsageError, match="Bad setting ewc_weight=-1"):
        corridor(tmp_path / "bad", method="ewc", sources=expert, ewc_weight=-1)


def test_ewc_and_its_settings_go_in_a_study(tmp_path):
    (tmp_path / "study.toml").write_text(
        'target = "CartPole-v1"\nsources = ["CartPole-v1"]\nmethods = ["ewc"]\nseeds = 1\nsteps = 200\n'
        "settings = { ewc_samples = 64, eval_episodes = 1 }"
    )
    assert not headstart.study(tmp_path / "study.toml", tmp_path / "out", jobs=1, report=False).errors
    (run,) = tmp_path.glob("out/runs/*_ewc_*")
    assert saved_state(run)["ledger"]["samples"]["ewc"] == 64


def test_the_docs_show_ewc_as_it_is():
    root = Path(__file__).parents[1]
    first, *_ = re.findall(r"```python\n(.+?)```", (root / "docs/adding-a-method.md").read_text(), re.DOTALL)
    assert first in (root / "src/headstart/methods/ewc.py").read_text()


class Rule(Source, Policy):
    """It knows the corridor's way, and has no network."""

    name, offers, extras, network = "a rule", ("policy",), {TEACHER_LOGITS: 4}, None

    def digest(self):
        return "rule"

    def policy(self, task, compute, temperature):
        return self, "the task's own"

    def decide(self, observation, step, rng):
        actions = Corridor(8).way[observation["frame"][:, -1].argmax(1).clip(max=7)]
        return lambda: Decision(actions, np.zeros(len(actions), bool), {TEACHER_LOGITS: 9.0 * np.eye(4)[actions]})


def test_a_source_with_only_a_policy_teaches_and_is_refused_where_a_network_is_needed(tmp_path):
    given = LEARNING | {"env_args": {"length": 8}, "steps": 500}
    taught = headstart.train("probes:Corridor-v0", tmp_path / "a", method="kickstart", sources=Rule(), **given)
    alone = headstart.train("probes:Corridor-v0", tmp_path / "b", **given)
    assert headstart.evaluate(taught, episodes=1).mean == 8 > headstart.evaluate(alone, episodes=1).mean
    with pytest.raises(UsageError, match="needs a source's network, and a rule has none"):
        headstart.train("probes:Corridor-v0", tmp_path / "c", method="finetune", sources=Rule(), **given)


def test_a_run_resumes_in_its_phase_after_another_is_put_before_it(tmp_path, monkeypatch):
    def register(*first):
        recipe = lambda run: [*first, *dqn_phases(run, new_network(run))]  # noqa: E731
        monkeypatch.setitem(registry.METHODS, "mine", registry.Method("mine", recipe))

    given = LEARNING | {"method": "mine", "schedule_steps": 200}
    register()
    straight, _ = (corridor(tmp_path / str(steps), steps=steps, **given) for steps in (200, 100))
    register(Do("start-up", pytest.fail))
    assert_twins(straight, corridor(tmp_path / "100", steps=200, **given))


def test_no_two_modules_import_each_other():
    graph = grimp.build_graph("headstart", cache_dir=None)
    modules = graph.modules - {"headstart"}  # it hands out the API's names on first use
    pairs = [(one, other) for one in modules for other in graph.find_modules_directly_imported_by(one) & modules]
    assert [pair for pair in pairs if graph.chain_exists(*pair[::-1])] == []


@pytest.mark.parametrize("method", ["iterative-practice", "kickstart", "nested", "ewc"])
def test_no_two_objects_of_a_run_hold_each_other(tmp_path, expert, method):
    given = TINY_MLP | {"method": method, "steps": 100, "eval_episodes": 1}
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        corridor(tmp_path, sources=[] if "practice" in method else expert, **given)
        gc.collect()
        assert {type(each) for each in gc.garbage if str(type(each).__module__).startswith("headstart")} == set()
    finally:
        gc.set_debug(0)
        gc.garbage.clear()
