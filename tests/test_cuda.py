import gc

import numpy as np
import pytest
import torch
from probes import TINY_MLP, assert_twins, rows, saved_state, through_the_corridor, weights

import headstart
from headstart.learning.calls import DeviceCall
from headstart.learning.device import Compute
from headstart.learning.policies import EpsilonGreedy, Teacher

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

ON_GPU = TINY_MLP | {"device": "cuda"}
PONG = {"steps": 800, "eval_episodes": 0, "device": "cuda", "num_envs": 8}


@pytest.fixture(scope="module")
def pong(tmp_path_factory):
    return headstart.train("PongNoFrameskip-v4", tmp_path_factory.mktemp("pong"), **PONG)


@pytest.mark.parametrize("extra", [{}, {"prioritized": True, "dueling": True}, {"optimizer": "rmsprop"}])
def test_graphs_change_nothing_while_rates_and_draws_vary(tmp_path, extra):
    for graphs in (True, False):
        headstart.train("CartPole-v1", tmp_path / str(graphs), steps=1500, cuda_graphs=graphs, **ON_GPU | extra)
    assert_twins(tmp_path / "True", tmp_path / "False")


def test_a_gpu_learns_what_a_cpu_learns(tmp_path):
    for device in ("cpu", "cuda"):
        headstart.train("CartPole-v1", tmp_path / device, steps=400, **TINY_MLP | {"device": device})
    for name, on_cpu in weights(tmp_path / "cpu").items():
        np.testing.assert_allclose(weights(tmp_path / "cuda")[name], on_cpu, atol=2e-3)


def test_the_maze_is_solved(tmp_path):
    assert headstart.train("headstart/Maze8-v0", tmp_path, device="cuda").score == 17


def test_a_graph_does_not_freeze_exploration_or_its_input(pong):
    teacher = Teacher(headstart.load(pong).network, Compute(torch.device("cuda"), graphs=True), 0, 1.0, features=False)
    policy, rng = EpsilonGreedy(6, teacher, 0.9), np.random.default_rng(0)
    stacks = rng.integers(256, size=(1, 4, 84, 84, 1), dtype=np.uint8)
    assert {int(policy.decide({"frame": stacks}, 0, rng)().actions[0]) for _ in range(1000)} == set(range(6))
    logits = (teacher.decide({"frame": each}, 0, rng)().extras["teacher_logits"] for each in (stacks, stacks // 2))
    assert not np.array_equal(*logits)


def test_an_agent_saved_on_a_gpu_gives_the_same_values_on_a_cpu(pong):
    agent = headstart.load(pong)
    observation, _ = agent.make_env().reset(seed=0)
    on_gpu = headstart.load(pong).network.cuda()({"frame": torch.tensor(observation[None, ..., None]).cuda()})
    np.testing.assert_allclose(agent.q_values(observation), on_gpu[0].detach().cpu(), atol=1e-3)


@pytest.mark.parametrize(
    "method", ["dqn", "practice", "iterative-practice", "finetune", "actor-mimic", "progressive", "nested", "kickstart"]
)
def test_every_method_resumes_exactly_on_atari(tmp_path, pong, method):
    sources = [] if method in ("dqn", "practice", "iterative-practice") else [pong]
    straight = headstart.train("ALE/Breakout-v5", tmp_path / "straight", method=method, sources=sources, **PONG)
    settings = headstart.load(straight).origin.settings
    for steps in (403, 800):
        given = settings | {"steps": steps, "device": "cuda"}
        headstart.train("ALE/Breakout-v5", tmp_path / "split", method=method, sources=sources, settings=given)
    assert_twins(straight, tmp_path / "split")


@pytest.fixture(scope="module")
def at_hand(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    agent = headstart.train("probes:Corridor-v0", folder / "agent", sources=through_the_corridor, steps=1500, **ON_GPU)
    headstart.record(through_the_corridor, "probes:Corridor-v0", out=folder / "log.npz", episodes=10)
    return {"rule": through_the_corridor, "log": folder / "log.npz", "agent": agent}


@pytest.mark.parametrize("kind", ["rule", "log", "agent"])
def test_auto_uses_each_kind_of_source_and_resumes_exactly(tmp_path, at_hand, kind):
    given = ON_GPU | {"sources": [at_hand[kind]], "steps": 1500, "eval_episodes": 1}
    straight = headstart.train("probes:Corridor-v0", tmp_path / "straight", **given)
    for stop in (10, 700, None):
        split = headstart.train(
            "probes:Corridor-v0", tmp_path / "split", callback=lambda e, n=stop: not n or e.step < n, **given
        )
    assert_twins(straight, split)
    assert straight.score == 12


@pytest.mark.parametrize("env", ["ALE/Pong-v5", "minigrid:MiniGrid-DoorKey-5x5-v0", "headstart/Rooms-v0"])
def test_graphs_change_nothing_under_auto_in_each_recipe(tmp_path, env):
    given = {"steps": 2_000, "eval_episodes": 0, "device": "cuda"}
    source = headstart.train(env, tmp_path / "source", **given)
    for graphs in (True, False):
        headstart.train(env, tmp_path / str(graphs), sources=[source], cuda_graphs=graphs, **given)
    assert_twins(tmp_path / "True", tmp_path / "False")


def test_a_run_moves_between_devices(tmp_path):
    for steps, device in ((300, "cuda"), (600, "cpu"), (900, "cuda")):
        result = headstart.train("CartPole-v1", tmp_path, steps=steps, **TINY_MLP | {"device": device})
    assert (result.resumed_from, result.steps) == (600, 900)
    assert saved_state(tmp_path)["training"]["loop"]["learner"]["optimizer"]["count"] == result.updates
    assert [row["step"] for row in rows(tmp_path)] == sorted({row["step"] for row in rows(tmp_path)})


def test_replay_that_does_not_fit_on_the_card_stays_on_the_host(tmp_path, monkeypatch):
    headstart.train("CartPole-v1", tmp_path / "card", steps=400, prioritized=True, **ON_GPU)
    monkeypatch.setattr("headstart.learning.device.SHARE_OF_CARD_FOR_REPLAY", 0)
    headstart.train("CartPole-v1", tmp_path / "host", steps=400, prioritized=True, **ON_GPU)
    for name, on_card in weights(tmp_path / "card").items():
        np.testing.assert_allclose(weights(tmp_path / "host")[name], on_card, atol=2e-3)


def test_a_graph_outlives_forty_others_and_collections_of_garbage():
    compute, rows = Compute(torch.device("cuda", 0), graphs=True), np.ones((512, 4096), np.float32)

    def product(rows):
        cycle = [[] for _ in range(5000)]  # enough to set off a collection
        cycle.append(cycle)
        return rows @ rows.T

    with compute.in_use(1):
        lasting = DeviceCall(compute.device, graphs=True)
        for _ in range(40):
            passing = DeviceCall(compute.device, graphs=True)
            passing.cycle = passing
            for call in (lasting, passing) * 3:
                assert call(product, rows).eq(4096).all()
            torch.cuda.empty_cache()
    assert lasting(product, rows).eq(4096).all()


def test_runs_give_their_memory_back(tmp_path):
    held = []
    for run in range(3):
        headstart.train("CartPole-v1", tmp_path / str(run), steps=400, **ON_GPU)
        gc.collect()
        held.append(torch.cuda.memory_allocated())
    assert held[2] <= held[1]
