"""The time and memory of a study's plan, runs and report, for 50 short runs and for 500."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

STUDY = """
target = "CartPole-v1"
steps = 400
threshold = 15
variants.short = { method = "dqn", settings = { n_step = 1 } }
variants.plain = { method = "dqn", settings = { dueling = false } }
variants.slow = { method = "dqn", settings = { learning_rate = 1e-4 } }
variants.small = { method = "dqn", settings = { batch_size = 16 } }
"""
LABELS = 5


def measure(folder: str, *arguments: str) -> str:
    started, command = time.perf_counter(), [sys.executable, "-m", "headstart", *arguments]
    process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: headstart {' '.join(arguments)}")
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1024:,.0f} MB"


def main() -> None:
    print("| Runs | Plan | Training | Report |\n|---|---|---|---|")
    for runs in (50, 500):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "study.toml").write_text(STUDY)
            study = ("study", "study.toml", "--out", "out", "--seeds", str(runs // LABELS))
            steps = ((*study, "--dry-run"), (*study, "--no-report"), ("report", "out"))
            print(f"| {runs} | {' | '.join(measure(folder, *each) for each in steps)} |", flush=True)


if __name__ == "__main__":
    main()
