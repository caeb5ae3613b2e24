"""From a study file to its graph of runs. Nothing is trained here."""

import re
import shutil
import sys
from pathlib import Path

import pytest

import headstart
from headstart.api.studies import bundled_studies, copy_study, study
from headstart.errors import UsageError
from headstart.settings import presets
from headstart.studies import local, specs
from headstart.studies.catalogue import find_study
from headstart.studies.manifest import write_manifest
from headstart.studies.plan import make_plan
from headstart.studies.study_file import read_study

CARTPOLE = 'target = "CartPole-v1"\n'
TRANSFER = CARTPOLE + 'sources = ["CartPole-v1", {env = "CartPole-v1", env_args = {max_episode_steps = 50}}]\n'


@pytest.fixture
def plan(tmp_path):
    def plan(text, seeds=1, steps=None):
        (tmp_path / "study.toml").write_bytes(text.encode())
        return make_plan(read_study(tmp_path / "study.toml", seeds), tmp_path, tmp_path / "out", steps)

    return plan


def runs(plan, **wanted):
    return [run for run in plan.manifest.runs if all(getattr(run, key) == value for key, value in wanted.items())]


def given(plan, **wanted):
    return plan.jobs[runs(plan, **wanted)[0].folder].request.settings


def begin(plan):
    plan.out.mkdir(exist_ok=True)
    write_manifest(plan.out, plan.manifest)
    return plan


def test_each_method_gets_what_it_starts_from(plan):
    made = plan(
        TRANSFER + 'methods = ["practice", "iterative-practice", "finetune", "actor-mimic", "progressive", "nested"]'
    )
    experts = tuple(run.folder for run in runs(made, role="expert"))
    (student,), (practice,) = runs(made, role="student"), runs(made, role="practice")
    assert student.needs == experts
    assert {run.label: run.needs for run in runs(made, role="target")} == {
        "dqn": (),
        "practice": (practice.folder,),
        "iterative-practice": (practice.folder,),
        "finetune": experts[:1],
        "actor-mimic": (student.folder,),
        "progressive": experts,
        "nested": (student.folder,),
    }


def test_an_expert_on_the_target_task_is_not_the_baselines_twin(plan):
    made = plan(TRANSFER + 'methods = ["finetune"]', seeds=3)
    seeds = [made.jobs[run.folder].request.settings["seed"] for run in runs(made, method="dqn")]
    assert len(seeds) == len(set(seeds)) == 6


@pytest.mark.parametrize(("share", "count", "word"), [("false", 3, "per-seed"), ("true", 1, "shared")])
def test_sources_and_practice_belong_to_a_seed_unless_shared(plan, share, count, word):
    made = plan(f'{TRANSFER}methods = ["practice", "nested"]\nshare_sources = {share}\nshare_practice = {share}', 3)
    assert [len(runs(made, role=role)) for role in ("expert", "student", "practice")] == [2 * count, count, count]
    assert made.manifest.sources == made.manifest.practice == word


def test_shared_work_is_split_only_by_the_settings_that_it_depends_on(plan):
    made = plan(f"""{TRANSFER}methods = ["practice", "nested"]
        [variants]
        explores = {{method = "practice", settings = {{epsilon_steps = 99}}}}
        longer = {{method = "practice", settings = {{practice_updates = 99}}}}
        frozen = {{method = "nested", settings = {{laterals = "frozen"}}}}
        hotter = {{method = "nested", settings = {{temperature = 9}}}}""")
    needs = {run.label: run.needs for run in runs(made, role="target")}
    assert needs["practice"] == needs["explores"] != needs["longer"]
    assert needs["nested"] == needs["frozen"] != needs["hotter"]
    assert len(runs(made, role="expert")) == 2


def test_adding_a_seed_or_a_method_keeps_the_other_folders(plan):
    few = plan(TRANSFER + 'methods = ["nested"]').jobs.keys()
    assert few < plan(TRANSFER + 'methods = ["practice", "nested"]\nsettings = {threads = 2}', seeds=2).jobs.keys()
    assert not few & plan(TRANSFER + 'methods = ["nested"]\nsettings = {gamma = 0.9}').jobs.keys()


def test_renaming_a_variant_keeps_its_runs(plan):
    text = CARTPOLE + 'variants.{} = {{method = "dqn", settings = {{gamma = 0.9}}}}'
    before = plan(text.format("old"))
    for job in before.jobs.values():
        job.request.out.mkdir(parents=True)
    assert plan(text.format("new")).jobs.keys() == before.jobs.keys()


@pytest.mark.parametrize("steps", [None, 500])
def test_other_defaults_in_a_later_release_give_the_same_folders(plan, monkeypatch, steps):
    text = TRANSFER + 'methods = ["practice", "nested"]\nsource_steps = 20_000'
    before = plan(text, steps=steps)
    monkeypatch.setitem(presets._FAST, "vector", {"steps": 77_000, "batch_size": 7, "distill_steps": 123})
    after = plan(text, steps=steps)
    assert after.jobs.keys() == before.jobs.keys()
    assert [job.effort for job in after.jobs.values()] != [job.effort for job in before.jobs.values()]


def test_a_file_as_people_save_it_is_the_same_study(plan):
    clean = plan(CARTPOLE + "steps = 20000\n[settings]\nreplay_size = 5000\n")
    messy = plan('\ufeff\r\ntarget = "CartPole-v1"  \r\n\r\nsteps = 2e4\r\n[settings]\r\nreplay_size = "5k"\r\n\r\n')
    assert messy.manifest == clean.manifest


def test_fewer_steps_scale_every_phase(plan):
    text = f"""{TRANSFER}methods = ["practice", "nested"]\nsteps = 50_000\nsource_steps = 20_000
        settings = {{practice_updates = 3000, distill_steps = 8000, epsilon_steps = 10_000}}"""
    made = plan(text, steps=5_000)
    assert {run.role: run.steps for run in runs(made)} == {
        "target": 5000,
        "expert": 2000,
        "student": 800,
        "practice": 0,
    }
    assert given(made, role="practice")["practice_updates"] == 300
    assert given(made, label="dqn")["epsilon_steps"] == 1000


def test_more_steps_extend_the_targets_but_replace_a_scaled_down_trial(plan):
    text = TRANSFER + 'methods = ["finetune"]\nsteps = 5000'
    trial = begin(plan(text, steps=500))
    full = begin(plan(text))
    assert not trial.jobs.keys() & full.jobs.keys()
    for longer in plan(text.replace("5000", "8000")), begin(plan(text, steps=8000)):
        assert longer.jobs.keys() == full.jobs.keys()
        assert {run.role: run.steps for run in runs(longer)} == {"target": 8000, "expert": 5000}


@pytest.mark.parametrize(
    ("in_file", "steps", "seeds"),
    [("6e6", None, 1), (50, None, 1), (5000, 6_000_000, 1), (5000, 50, 1), (5000, None, 9)],
)
def test_after_a_typo_the_first_command_plans_the_first_runs(plan, in_file, steps, seeds):
    text = CARTPOLE + "steps = {}"
    first = begin(plan(text.format(5000)))
    assert begin(plan(text.format(in_file), seeds, steps)).manifest.runs != first.manifest.runs
    assert plan(text.format(5000)).manifest.runs == first.manifest.runs
    assert plan(text.format(8000)).jobs.keys() == first.jobs.keys()


def test_a_variant_that_changes_nothing_is_still_listed(tmp_path):
    (tmp_path / "study.toml").write_text(CARTPOLE + 'variants.twin.method = "dqn"')
    result = study(tmp_path / "study.toml", tmp_path / "out", seeds=1, dry_run=True)
    assert [run["labels"] for run in result.runs] == [["dqn", "twin"]]
    assert "dqn = twin" in result.text


def test_a_float_with_three_zeros_is_fine_where_it_is_no_count(plan):
    made = plan(CARTPOLE + "steps = 2.5e5\nthreshold = 475.000\nsettings = {gamma = 1.000, huber_delta = 100.000}")
    assert (runs(made)[0].steps, runs(made)[0].threshold, given(made)["huber_delta"]) == (250_000, 475, 100)


def chain_of(count, method):
    tasks = ", ".join(f'{{env = "CartPole-v1", env_args = {{max_episode_steps = {10 + n}}}}}' for n in range(count))
    return f'chain = [{tasks}]\nmethods = ["{method}"]\n'


def test_too_long_a_progressive_chain_is_refused_before_any_run_is_built(plan, monkeypatch):
    monkeypatch.delattr(specs, "estimate_resources")
    with pytest.raises(UsageError, match="100 columns, and the limit is 32"):
        plan(chain_of(100, "progressive"))


def test_a_plans_memory_does_not_grow_with_its_networks(plan):
    made = plan(chain_of(4, "progressive") + 'settings.encoder = "dense:512,dense:512"')
    agents = [entry.spec.agent for entry in made.design.entries]
    weights = [weight for agent in (*agents, agents[-1].copy()) for weight in agent.network.parameters()]
    addresses = [weight.data_ptr() for weight in weights if weight.shape == (512, 512)]
    assert (len(addresses) > 16, len(set(addresses))) == (True, 1)


def test_a_nested_chain_ends_with_a_student_of_all_its_tasks(plan):
    tasks = ", ".join(f'{{env = "CartPole-v1", env_args = {{max_episode_steps = {n}}}}}' for n in (10, 20, 30))
    made = plan(f'chain = [{tasks}]\nmethods = ["nested", "finetune", "progressive"]')
    assert [run.label for run in runs(made, role="target", chain_position=0)] == ["dqn"]
    students = runs(made, role="student")
    assert [student.task.count("CartPole") for student in students] == [1, 2, 3]
    nested, finetune, progressive = (runs(made, label=label) for label in ("nested", "finetune", "progressive"))
    assert [run.needs for run in nested] == [(), (students[0].folder,), (students[1].folder,)]
    assert [run.needs for run in finetune] == [(), (finetune[0].folder,), (finetune[1].folder,)]
    assert {run.chain_end for run in nested} == {students[2].folder}
    assert {run.chain_end for run in finetune} == {finetune[2].folder}
    assert all(run.chain_end == run.folder for run in progressive)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CARTPOLE + "sedes = 2", "Did you mean 'seeds'?"),
        (CARTPOLE + "gamma = 0.9", "gamma is a setting"),
        (CARTPOLE + "[settings]\ngama = 0.9", "Did you mean 'gamma'?"),
        (CARTPOLE + "[settings]\nsteps = 9", "top of the file"),
        (CARTPOLE + '[settings]\nfreeze = "dense1"', "would change the baseline"),
        (CARTPOLE + 'methods = ["practise"]', "Did you mean 'practice'?"),
        (CARTPOLE + 'methods = ["nested"]', "nested needs a source"),
        (CARTPOLE + "seeds = 1e9", "from 1 to 1,000"),
        (CARTPOLE + "seeds = [1, 1]", "listed twice"),
        (CARTPOLE + "steps = 1,000", "line 2"),
        (CARTPOLE + "steps = 250.000", "steps: 250.000 could be 250 or 250000"),
        (CARTPOLE + "variants.dqn.settings.max_episodes = 1.000", "could be 1 or 1000"),
        (CARTPOLE + 'sources = [{env = "Acrobot-v1", steps = 20.000}]', "could be 20 or 20000"),
        (CARTPOLE + "threshold = nan", "threshold: it should be a finite number"),
        (CARTPOLE + "sources = 3", "sources (entry 1): it should be text in quotes"),
        (CARTPOLE + 'sources = [["CartPole-v1"]]', "sources (entry 1): it should be text in quotes"),
        (CARTPOLE + 'methods = ["finetune"]\nsources = ["json:loads"]', "json:loads failed on an observation"),
        (CARTPOLE + "sources = " + "[" * 5000, "hundreds deep"),
        (CARTPOLE + "[variants.mine]", "'mine' needs a method"),
        (CARTPOLE + 'variants.x = {method = "dqn", settings = {gamma = 2}}', "x on CartPole-v1: Bad setting gamma=2"),
        (CARTPOLE + 'variants.x = {method = "dqn", setings = {}}', "variants.x: Unknown key 'setings'"),
        (CARTPOLE + 'methods = ["finetune"]\nsources = ["headstart/Maze8-v0"]', "cannot be used on CartPole-v1"),
        (CARTPOLE + 'methods = ["finetune"]\nsources = [{agent = "gone"}]', "no run folder or agent file"),
        (CARTPOLE + 'methods = ["nested"]\nsources = ["CartPole-v1", "CartPole-v1"]', "twice"),
        (TRANSFER + 'variants.finetune.settings.freeze = "dens1"', "Did you mean 'dense1'?"),
        (CARTPOLE + "settings.replay_size = 1e12", "GB of memory"),
        ('methods = ["dqn"]', "exactly one of target, targets and chain"),
        ('target = "CartPol-v1"', "Did you mean 'CartPole-v1'?"),
        ('targets = ["CartPole-v1", "CartPole-v1"]', "lists CartPole-v1 twice"),
        (f"targets = {['CartPole-v1'] * 30}\nseeds = 1000", "the limit is 20,000"),
    ],
    ids=lambda value: value[-30:],
)
def test_bad_input_is_refused_before_any_work(tmp_path, text, message):
    (tmp_path / "study.toml").write_text(text)
    with pytest.raises(UsageError, match=re.escape(message)):
        study(tmp_path / "study.toml", tmp_path / "out", device="cpu")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def machine(monkeypatch):
    """Gives an executor on a made-up machine, and the list of devices that it gives to jobs."""

    def machine(jobs, cores, memory, most_jobs=None, cards=None):
        devices = []

        class Recorder:
            def __init__(self, events):
                self.job = None

            def start(self, job, settings):
                self.job = job
                devices.append(settings["device"])

        monkeypatch.setattr(local, "Worker", Recorder)
        monkeypatch.setattr(local, "usable_cores", lambda: cores)
        monkeypatch.setattr(local, "usable_memory", lambda: memory)
        monkeypatch.setattr(local, "card_sizes", lambda device: cards or {})
        executor = local.LocalExecutor(jobs, most_jobs, "auto")
        for job in jobs:
            executor.start(job)
        return devices

    return machine


def test_jobs_fill_cores_memory_and_gpus_and_no_more(plan, machine):
    jobs = list(plan(CARTPOLE + "settings.replay_size = 1e8", seeds=8).jobs.values())
    one = jobs[0].memory
    assert one > 1e8 * 16  # four floats a step
    assert len(machine(jobs, cores=3, memory=9 * one)) == 3
    assert len(machine(jobs, cores=3, memory=9 * one, most_jobs=8)) == 3
    assert len(machine(jobs, cores=8, memory=2.5 * one)) == 2
    cards = {"cuda:0": 3 * one, "cuda:1": 4 * one}
    assert machine(jobs, 8, 9 * one, cards=cards) == ["cuda:0", "cuda:1", "cuda:0", "cuda:1", "cuda:1"]
    with pytest.raises(UsageError, match=r"so 3 jobs need .* Lower --jobs"):
        machine(jobs, cores=8, memory=2.5 * one, most_jobs=3)
    two_threads = list(plan(CARTPOLE + "settings.threads = 2", seeds=8).jobs.values())
    assert len(machine(two_threads, cores=5, memory=9 * one)) == 2


def test_a_dry_run_lists_the_graph_and_writes_nothing(tmp_path):
    result = study("demo", tmp_path / "out", seeds=2, dry_run=True)
    assert "demo: 5 runs, 5 of them still to do" in result.text
    assert re.search(r"target +progressive +headstart/RandomMaze-v0\(.*\) +1 +[\d,]+ +[\d.]+ GB +2$", result.text, re.M)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("maze-transfer", 16),
        ("maze-chain", 48),
        ("practice-maze8", 5),
        ("practice-maze16", 4),
        ("practice-maze16-fast", 5),
        ("practice-atari-fast", 24),
        ("nested-atari-fast", 14),
        ("pong-variants", 11),
        ("practice-random-maze", 8),
        ("tennis-fast", 10),
        ("practice-maze", 8),
        ("nested-atari", 21),
        ("suite-doorkey", 6),
        ("suite-pong", 3),
        ("suite-rooms", 6),
    ],
)
def test_bundled_studies_expand(tmp_path, name, count):
    assert len(study(name, tmp_path, seeds=1, steps=300, dry_run=True).runs) == count


def test_the_practice_paper_gives_all_methods_one_base_and_keeps_its_epsilon_schedules(tmp_path):
    content = read_study(find_study("practice-atari"), seeds=1)
    made = make_plan(content.model_copy(update={"targets": content.targets[:1]}), tmp_path, tmp_path, 2_000_000)
    settings = {run.label: made.jobs[run.folder].request.settings for run in runs(made, role="target")}
    assert {(each["steps"], each["batch_size"], each["epsilon_tail"]) for each in settings.values()} == {
        (2e6, 64, 0.01)
    }
    assert {label: each["epsilon_steps"] for label, each in settings.items()} == {
        "dqn": 100_000,
        "practice": 60_000,
        "iterative-practice": 50_000,
        "dqn-matched-epsilon": 60_000,
    }
    assert len(runs(made, role="practice")) == 1


def test_a_copied_study_brings_its_episodes(tmp_path):
    assert len(study(copy_study("suite-doorkey", tmp_path), tmp_path / "out", seeds=1, dry_run=True).runs) == 6


def test_a_copied_study_is_the_same_and_overwrites_nothing(tmp_path):
    path = copy_study("demo", tmp_path)
    assert read_study(path).description == bundled_studies()["demo"]
    path.write_text("mine")
    with pytest.raises(UsageError, match="exists"):
        copy_study("demo", path)
    assert path.read_text() == "mine"


def test_a_threshold_reaches_the_manifest_and_changes_no_run(plan):
    text = 'targets = ["CartPole-v1", {{env = "Acrobot-v1"{}}}]\nmethods = ["practice"]\n{}'
    plain, with_thresholds = plan(text.format("", "")), plan(text.format(", threshold = 0", "threshold = 475.5"))
    assert {run.threshold for run in runs(plain)} == {None}
    assert {(run.task, run.threshold) for run in runs(with_thresholds, role="target")} == {
        ("CartPole-v1", 475.5),
        ("Acrobot-v1", 0),
    }
    assert with_thresholds.jobs.keys() == plain.jobs.keys()


@pytest.mark.parametrize("method", ["finetune", "progressive", "kickstart", "nested"])
def test_a_strangers_agent_imports_no_module(tmp_path, monkeypatch, method):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("strangers.py").write_text("open('imported', 'w').close()")
    agent = headstart.load(headstart.train("CartPole-v1", "source", steps=20, eval_episodes=0))
    task = agent.task.model_copy(update={"env": "strangers:CartPole-v1"})
    agent.network.top.spec = agent.network.top.spec.model_copy(update={"tasks": (task,)})
    agent.save(Path("theirs.safetensors"))
    Path("study.toml").write_text(f'{CARTPOLE}methods = ["{method}"]\nsources = ["theirs.safetensors"]')
    if method == "nested":  # only a student has to play its teacher's env
        with pytest.raises(UsageError, match="HEADSTART_IMPORT=strangers"):
            study("study.toml", "out", dry_run=True)
    else:
        assert len(study("study.toml", "out", dry_run=True).runs) == 10
    assert not Path("imported").exists()


def test_folders_have_the_names_that_version_1_gave_them(tmp_path):
    shutil.copy(Path(__file__).parent / "fixtures/v1/run/agent.safetensors", tmp_path)
    (tmp_path / "study.toml").write_text("""methods = ["nested", "practice"]
        target = {env = "CartPole-v1", env_args = {max_episode_steps = 50}}
        sources = ["CartPole-v1"]
        settings = {batch_size = 16, huber_delta = 100.000}
        variants.finetune.sources = ["agent.safetensors"]""")
    runs = study(tmp_path / "study.toml", tmp_path / "out", seeds=1, dry_run=True).runs
    assert (
        " ".join(run["folder"][-10:] for run in runs)
        == "92cab101cd bb0371180d f04f806cde 9c48894d19 de17d72c8d 0f5cc011e6 45d2621385"
    )
