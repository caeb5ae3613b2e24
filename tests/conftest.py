import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="headstart-tests-")  # for the record of named modules


class Command:
    """`headstart`, in a process of its own, run from a scratch folder that can import tests/probes.py."""

    def __init__(self, folder):
        paths = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        self.folder = folder
        self._options = {"cwd": folder, "text": True, "env": os.environ | {"PYTHONPATH": os.pathsep.join(paths)}}

    def start(self, *arguments):
        line = [sys.executable, "-m", "headstart", *map(str, arguments)]
        return subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **self._options)

    def __call__(self, *arguments):
        process = self.start(*arguments)
        stdout, stderr = process.communicate(timeout=300)
        return subprocess.CompletedProcess(arguments, process.returncode, stdout, stderr)


@pytest.fixture
def command(tmp_path):
    return Command(tmp_path)
