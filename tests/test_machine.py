import subprocess
import sys

import pytest

from headstart import machine

VERSION_1 = "4:memory:/pod/job\n", "memory/pod/", "memory.limit_in_bytes", "memory.usage_in_bytes"
VERSION_2 = "0::/pod/job\n", "pod/", "memory.max", "memory.current"


@pytest.mark.parametrize(
    ("names", "usage", "statistics", "room"),
    [
        (VERSION_2, 900, "anon 500\nfile 400\nshmem 100\nactive_file 120\ninactive_file 180\n", 400),
        (VERSION_1, 900, "active_file 1\ntotal_cache 400\ntotal_active_file 120\ntotal_inactive_file 180\n", 400),
        (VERSION_2, 1100, "anon 1100\n", 0),
    ],
)
def test_what_a_container_uses_is_not_free_but_its_page_cache_is(tmp_path, monkeypatch, names, usage, statistics, room):
    own, group, limit_file, usage_file = names
    files = {limit_file: 1000, usage_file: usage, "memory.stat": statistics}
    files |= {f"job/{limit_file}": 800, f"job/{usage_file}": 100}  # a lower limit, with more room
    (tmp_path / group / "job").mkdir(parents=True)
    for name, content in files.items():
        (tmp_path / group / name).write_text(f"{content}\n")
    (tmp_path / "own").write_text(own)
    monkeypatch.setattr(machine, "CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(machine, "OWN_CGROUPS", tmp_path / "own")
    assert machine.usable_memory() == room


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces it")
@pytest.mark.parametrize("option", ["-v", "-d"])
def test_the_room_under_ulimit_is_what_can_be_allocated(option):
    script = """
from headstart.machine import usable_memory

room = usable_memory()
bytes(room - 10_000_000)
try:
    bytes(room + 10_000_000)
except MemoryError:
    print("full")
"""
    line = ["sh", "-c", f'ulimit {option} 900000 && "$0" -c "$1"', sys.executable, script]
    assert subprocess.run(line, capture_output=True, text=True, check=True).stdout == "full\n"
