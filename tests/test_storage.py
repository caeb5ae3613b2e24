"""File systems that lack a call, and files that are too large."""

import errno
import json
import os
import stat
import subprocess
import sys
import time
import tracemalloc

import numpy as np
import pytest
from probes import TINY_MLP

import headstart
from headstart import RunError, UsageError, storage

SHORT = TINY_MLP | {"steps": 40, "eval_episodes": 0}


def refusing(monkeypatch, code, is_refused):
    def fsync(descriptor):
        if is_refused(os.fstat(descriptor).st_mode):
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize(
    ("code", "is_refused"),
    [(errno.EINVAL, stat.S_ISDIR), (errno.EBADF, stat.S_ISDIR), (errno.EACCES, stat.S_ISDIR), (errno.ENOTSUP, bool)],
)
def test_a_run_is_saved_where_nothing_can_be_synced(tmp_path, monkeypatch, code, is_refused):
    refusing(monkeypatch, code, is_refused)
    assert headstart.load(headstart.train("CartPole-v1", tmp_path, **SHORT)).origin.steps == 40


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC, errno.EDQUOT])
@pytest.mark.parametrize("is_refused", [stat.S_ISDIR, stat.S_ISREG])
def test_a_sync_that_really_fails_ends_the_run(tmp_path, monkeypatch, code, is_refused):
    refusing(monkeypatch, code, is_refused)
    with pytest.raises(RunError, match=os.strerror(code)):
        headstart.train("CartPole-v1", tmp_path, **SHORT)


HOLDER = """
import fcntl, pathlib, sys

def flock(*_):
    raise OSError(int(sys.argv[2]), "no flock here")

if int(sys.argv[2]):
    fcntl.flock = flock
from headstart import UsageError, storage

for _ in sys.stdin:
    try:
        with storage.claim_folder(pathlib.Path(sys.argv[1]), "config.json", "run"):
            print("held", flush=True)
            sys.stdin.readline()
        print("released", flush=True)
    except UsageError as error:
        print(error, flush=True)
"""


def next_move(process):
    print(file=process.stdin, flush=True)
    return process.stdout.readline().strip()


@pytest.mark.skipif(os.name != "posix", reason="flock is POSIX's")
@pytest.mark.parametrize("code", [0, errno.ENOSYS, errno.ENOLCK])
def test_two_processes_never_get_one_folder_with_or_without_flock(tmp_path, code):
    (tmp_path / storage.LOCK_NAME).touch()  # as a run leaves it
    line, pipe = [sys.executable, "-c", HOLDER, tmp_path, str(code)], subprocess.PIPE
    with (
        subprocess.Popen(line, stdin=pipe, stdout=pipe, text=True) as first,
        subprocess.Popen(line, stdin=pipe, stdout=pipe, text=True) as second,
    ):
        assert next_move(first) == "held"
        for _ in range(2):
            assert "Another process" in next_move(second)
        assert (next_move(first), next_move(second)) == ("released", "held")
        assert "Another process" in next_move(first)
        second.kill()
        second.wait()
        assert next_move(first) == "held"


def test_waiting_for_a_folder_ends_when_it_is_free_or_time_is_up(tmp_path):
    start = time.monotonic()
    with storage.claim_folder(tmp_path, "config.json", "run"):
        storage.wait_for_folder(tmp_path, 0.2)
    storage.wait_for_folder(tmp_path, 60)
    assert 0.2 <= time.monotonic() - start < 30


def huge_arrays(path, size):
    """A sparse file, which takes no room on the disk."""
    stamp = json.dumps({"format_version": storage.FORMAT_VERSION, "kind": "agent", "sha256": ""})
    tensor = {"dtype": "U8", "shape": [size], "data_offsets": [0, size]}
    header = json.dumps({"__metadata__": {"headstart": stamp}, "a": tensor}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header)
    os.truncate(path, 8 + len(header) + size)
    return path


@pytest.mark.parametrize("read", [headstart.load, storage.read_text, lambda path: storage.read_document(path, "run")])
def test_a_huge_file_is_refused_unread(tmp_path, read):
    path = huge_arrays(tmp_path / "agent.safetensors", 3_000_000_000)
    tracemalloc.start()
    try:
        with pytest.raises(UsageError, match=r"agent.safetensors: it is larger than the limit of (64|2,000) MB"):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()


def test_arrays_that_do_not_fit_in_memory_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("headstart.machine.usable_memory", lambda: 300_000_000)
    with pytest.raises(UsageError, match=r"needs 0.4 GB of memory, and 0.3 GB"):
        storage.read_arrays(huge_arrays(tmp_path / "state", 200_000_000), "checkpoint")


def test_endless_nesting_is_damage(tmp_path):
    (tmp_path / "config.json").write_text("[" * 200_000)
    with pytest.raises(UsageError, match=r"config\.json is damaged"):
        storage.read_document(tmp_path / "config.json", "run")


def test_a_path_that_is_not_unicode_comes_back(tmp_path):
    document = {"source": b"t\xe4".decode(errors="surrogateescape")}
    storage.write_document(tmp_path / "config.json", "run", document)
    assert storage.read_document(tmp_path / "config.json", "run") == document


def test_arrays_of_any_layout_come_back(tmp_path):
    arrays = {"empty": np.zeros((0, 3)), "scalar": np.array(2.0), "turned": np.arange(6).reshape(2, 3).T}
    storage.write_arrays(tmp_path / "state", "checkpoint", arrays, {})
    np.testing.assert_equal(storage.read_arrays(tmp_path / "state", "checkpoint")[0], arrays)
