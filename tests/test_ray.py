"""A study on a real two-node Ray cluster.

Ray probes outside addresses, so the cluster only ever starts in a network namespace that has nothing but loopback:
the test runs this file as a script in there. A PID namespace ends every process of the cluster along with it.
"""

import importlib.util
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from test_study_runs import COMMAND, digests, wait_for, write_study

from headstart.api.studies import study
from headstart.errors import UsageError
from headstart.studies import cluster
from headstart.studies.manifest import read_manifest
from headstart.studies.plan import make_plan
from headstart.studies.study_file import read_study
from headstart.training.folder import read_summary

ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"', "sh"]
NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0"}


def skip_unless_possible():
    if not importlib.util.find_spec("ray"):
        pytest.skip("Ray is not installed")
    if not shutil.which("unshare") or subprocess.run([*ISOLATED, "true"], capture_output=True).returncode:
        pytest.skip("this machine cannot make a loopback-only network namespace (it takes unshare and ip)")


def in_isolation(function):
    with tempfile.TemporaryDirectory() as short_path:  # Ray's sockets need one
        environment = os.environ | NO_TELEMETRY | {"RAY_TMPDIR": short_path, "HOME": short_path}
        line = [*ISOLATED, sys.executable, __file__, function.__name__]
        done = subprocess.run(line, env=environment, capture_output=True, text=True, timeout=400)
    assert done.returncode == 0, done.stderr[-4000:]


def test_with_a_node_killed_a_study_on_ray_equals_the_local_one(tmp_path, monkeypatch):
    skip_unless_possible()
    text = 'share_practice = true\nseeds = 2\ntarget = "moody_envs:Dawdles-v0"\nmethods = ["practice"]'
    path = write_study(tmp_path, text, checkpoint_seconds=0.3)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    in_isolation(stop_once_then_kill_a_node)

    study(path, "local", report=False)
    assert digests(Path("out")) == digests(Path("local"))
    for folder in digests(Path("local")):
        assert read_summary(Path("out", folder)).score == read_summary(Path("local", folder)).score


def test_rounds_on_ray_equal_the_local_ones(tmp_path, monkeypatch):
    skip_unless_possible()
    text = 'target = "CartPole-v1"\nmethods = ["practice"]\nthreshold = 1\nseeds = 3\nmax_seeds = 4\nmargin = 1.01'
    path = write_study(tmp_path, f"{text}\nuntil_clear = true")
    monkeypatch.chdir(tmp_path)
    in_isolation(run_on_one_node)
    study(path, "local", report=False)
    assert read_manifest(Path("out")).rounds == read_manifest(Path("local")).rounds == (3, 4)
    assert digests(Path("out")) == digests(Path("local"))


def test_each_run_on_a_gpu_gets_a_fresh_process(tmp_path, monkeypatch):
    skip_unless_possible()
    write_study(tmp_path, 'seeds = 2\ntarget = "CartPole-v1"')
    monkeypatch.chdir(tmp_path)
    in_isolation(run_on_pretend_gpus)


def test_without_the_extra_the_message_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    with pytest.raises(UsageError, match=r"headstart-rl\[ray\]"):
        study(write_study(tmp_path, 'target = "CartPole-v1"'), tmp_path / "out", ray="auto")
    assert not (tmp_path / "out").exists()


def run_on_one_node():
    import ray

    ray.init(num_cpus=1, num_gpus=0, include_dashboard=False, object_store_memory=80 * 2**20, _memory=2e9)
    assert not study("study.toml", "out", ray="auto", report=False).errors


def run_on_pretend_gpus():
    import ray

    def in_place_of_a_run(job, device):
        return os.getpid(), device, os.environ["CUDA_VISIBLE_DEVICES"]

    cluster._do_on_node = in_place_of_a_run
    ray.init(num_cpus=1, num_gpus=2, include_dashboard=False, object_store_memory=80 * 2**20, _memory=2e9)
    jobs = list(make_plan(read_study(Path("study.toml")), Path(), Path("out"), None).jobs.values())
    executor, seen = cluster.RayExecutor(jobs, None, "auto", "auto"), []
    for job in jobs:
        executor.start(job)
        seen.append(executor.next_event(120))
    assert len({process for process, _, _ in seen}) == 2, seen
    assert all(device == "cuda" and card in ("0", "1") for _, device, card in seen), seen


def stop_once_then_kill_a_node():
    from ray.cluster_utils import Cluster

    with pytest.raises(UsageError, match="No Ray cluster answers"):
        study("study.toml", "out", ray="127.0.0.1:9")
    node = {"num_cpus": 1, "num_gpus": 0, "memory": 2e9, "object_store_memory": 80 * 2**20}
    notice_soon = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 1000}
    head = node | {"include_dashboard": False, "node_ip_address": "127.0.0.1", "_system_config": notice_soon}
    nodes = Cluster(initialize_head=True, head_node_args=head)
    doomed = nodes.add_node(**node, node_ip_address="127.0.0.1")
    command = [*COMMAND, "--ray", nodes.address]

    def running():
        return [run for run in Path("out").glob("runs/*") if read_summary(run).status == "running"]

    def both_nodes_have_a_checkpoint():
        return sum(read_summary(run).seconds > 0.3 and (run / "agent.safetensors").exists() for run in running()) == 2

    Path("dawdles").touch()
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_for(both_nodes_have_a_checkpoint, 120)
        process.send_signal(signal.SIGTERM)
        said = process.stderr.read()
    assert process.returncode == 128 + signal.SIGTERM, (process.returncode, said)
    assert not running()

    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_for(both_nodes_have_a_checkpoint, 120)
        nodes.remove_node(doomed, allow_graceful=False)
        assert any("It will go on from its last checkpoint" in line for line in process.stderr)
        Path("dawdles").unlink()
        said = process.stderr.read()
    assert process.returncode == 0, said


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"]
    globals()[sys.argv[1]]()
