import re
from pathlib import Path

import pytest
from probes import TINY_MLP

import headstart
from headstart import UsageError, machine
from headstart.envs.task import open_task
from headstart.methods.configure import task_settings
from headstart.methods.registry import find_method, load_built_in
from headstart.settings.presets import resolve, scaled_down
from headstart.settings.schema import all_fields
from headstart.settings.values import parse_assignments

NATURE = {
    "steps": 10_000_000,
    "encoder": "nature",
    "frame_stack": 4,
    "scaling": "unit",
    "replay_size": 1_000_000,
    "warmup_steps": 50_000,
    "batch_size": 32,
    "steps_per_update": 4,
    "gamma": 0.99,
    "target_sync_steps": 10_000,
    "huber_delta": 1,
    "clip_rewards": True,
    "optimizer": "rmsprop",
    "learning_rate": 2.5e-4,
    "learning_rate_end_ratio": 1,
    "max_grad_norm": None,
    "n_step": 1,
    "double_q": False,
    "dueling": False,
    "prioritized": False,
    "layer_norm": False,
    "epsilon_end": 0.1,
    "epsilon_steps": 1_000_000,
    "eval_epsilon": 0.05,
    "eval_steps": 125_000,
    "eval_every": 250_000,
    "test_episodes": 10,
    "laterals": "frozen",
    "temperature": 1,
    "distill_steps": 4_000_000,
}
ITERATIVE_ATARI = {"steps": 20_000_000, "batch_size": 64, "epsilon_steps": 500_000, "practice_updates": 1_000_000}
ITERATIVE_ATARI |= {"iterations": 70, "iteration_steps": 300_000, "iteration_updates": 100, "lock_practised": False}
ITERATIVE_MAZE = {"max_episodes": 300, "batch_size": 50, "practice_updates": 10_000, "practice_samples": 10_000}
ITERATIVE_MAZE |= {"iterations": 20, "iteration_episodes": 20, "iteration_updates": 1_000, "lock_practised": True}
ITERATIVE_MAZE |= {"huber_delta": 1, "dueling": False, "prioritized": False, "n_step": 1, "scaling": "unit"}


@pytest.mark.parametrize(
    ("kind", "practice", "published"),
    [("atari", "none", NATURE), ("atari", "iterative", ITERATIVE_ATARI), ("maze", "iterative", ITERATIVE_MAZE)],
)
def test_the_paper_preset_is_the_published_one(kind, practice, published):
    settings = resolve(kind, "paper", {"practice": practice}).as_dict()
    assert {name: settings[name] for name in published} == published


@pytest.mark.parametrize("kind", ["atari", "maze", "image", "grid", "vector"])
def test_fast_gives_every_method_the_same_base_and_fits_any_budget(kind):
    assert resolve(kind, "fast", {"practice": "iterative"}).model_copy(update={"practice": "none"}) == resolve(
        kind, "fast", {}
    )
    for steps in (1, 7, 1000, 10**8):
        assert resolve(kind, "fast", {"steps": steps}).warmup_steps < steps


def test_a_length_that_is_given_beats_the_presets_other_way_to_measure_it():
    assert resolve("atari", "paper", {"eval_episodes": 2}).eval_steps == 0
    maze = resolve("maze", "paper", {"steps": 5000, "iteration_steps": 100})
    assert (maze.max_episodes, maze.iteration_episodes) == (None, None)


def test_scaling_down_keeps_the_proportions():
    scaled = scaled_down(resolve("atari", "paper", {}), 100_000)
    assert [scaled[name] for name in ("warmup_steps", "epsilon_steps", "distill_steps")] == [500, 10_000, 40_000]


@pytest.mark.parametrize("text", ["1000000", "1e6", "1_000_000", "1M", "1000k", " 1e+06 "])
def test_counts_as_people_type_them(text):
    assert resolve("vector", "fast", parse_assignments("--set", [f"replay_size={text}"])).replay_size == 1_000_000


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lerning_rate": 1}, "Unknown setting 'lerning_rate'. Did you mean 'learning_rate'"),
        ({"method": "practise"}, "Did you mean 'practice'"),
        ({"preset": "papr"}, "Did you mean 'paper'"),
        ({"freeze": "dens1"}, "Unknown layer 'dens1'. Did you mean 'dense1'.*dense2, head"),
        ({"encoder": "natur"}, "Did you mean 'nature'"),
        ({"encoder": "nature"}, "reads pictures"),
        ({"encoder": "dense:0"}, "neither conv"),
        ({"gamma": 1.5}, "gamma=1.5.*less than or equal to 1"),
        ({"learning_rate": "nan"}, "learning_rate"),
        ({"steps": 0}, "steps=0"),
        ({"steps": 10.5}, "steps=10.5"),
        ({"steps": "1,000"}, "steps"),
        ({"batch_size": True}, "batch_size"),
        ({"seed": -1}, "seed=-1"),
        ({"steps": 100, "warmup_steps": 500}, r"warmup_steps \(500\) is not less than steps \(100\)"),
        ({"replay_size": 4}, "cannot hold one batch"),
        ({"replay_size": 10**11}, r"replay_size=100,000,000,000, replay needs [\d,.]+ GB"),
        ({"method": "practice", "practice_samples": 10**11}, "practice_samples=100,000,000,000"),
        ({"method": "practice", "practice": "none"}, "practice=none"),
        ({"stop_score": 1, "eval_episodes": 0}, "stop_score"),
        ({"device": "gpu"}, "Unknown device 'gpu'"),
        ({"device": "cuda:99"}, "no device cuda:99"),
        ({"method": "finetune"}, "exactly one source"),
        ({"method": "progressive"}, "needs a source"),
        ({"method": "dqn", "sources": ["somewhere"]}, "takes no sources"),
        ({"method": "nested", "sources": ["nowhere"]}, "no run folder or agent file at nowhere"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, given, message):
    with pytest.raises(UsageError, match=message):
        headstart.train("CartPole-v1", tmp_path / "run", **TINY_MLP | given)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("own", "files"),
    [
        (
            "0::/pod/job\n",
            {"pod/memory.max": "1000000", "pod/job/memory.max": "max", "pod/job/cpu.max": "50000 100000"},
        ),
        (
            "4:memory:/job\n3:cpu,cpuacct:/job\n",
            {"memory/job/memory.limit_in_bytes": "1000000", "cpu/cpu.cfs_quota_us": "9", "cpu/cpu.cfs_period_us": "10"},
        ),
    ],
)
def test_a_containers_limits_count(tmp_path, monkeypatch, own, files):
    for name, text in {**files, "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert (machine.usable_memory(), machine.usable_cores()) == (1_000_000, 1)
    with pytest.raises(UsageError, match="replay_size=100,000"):
        headstart.train("CartPole-v1", tmp_path / "run", **TINY_MLP)


def test_the_docs_list_every_setting_and_no_other():
    page = (Path(__file__).parents[1] / "docs/settings.md").read_text()
    first_cells = re.findall(r"^\| (`.+?`) \|", page.partition("## Every setting")[2], re.MULTILINE)
    load_built_in()
    assert sorted(re.findall(r"`(\w+)`", " ".join(first_cells))) == sorted(all_fields())


def test_the_recipes_of_small_images_and_of_categories_shrink_with_the_run_like_any_other():
    maze = task_settings(open_task("headstart/RandomMaze-v0"), "fast", {"steps": 8_000}, find_method("practice"))
    assert (maze.encoder, maze.gamma, maze.practice_adapts) == ("light", 0.9, True)
    assert (maze.practice_samples, maze.epsilon_steps) == (2_400, 4_000)
    grid = task_settings(open_task("minigrid:MiniGrid-Empty-5x5-v0"), "fast", {"steps": 8_000}, find_method("dqn"))
    assert (grid.encoder, grid.novelty_steps) == ("cells", 2_400)
