"""What a long run costs: a full Atari replay on disk, the time to resume it, and memory once replay is full."""

import argparse
import tempfile
import time
from pathlib import Path

import psutil

import headstart
from headstart.training.progress import Progress

PONG = "PongNoFrameskip-v4"


def full_replay(folder: Path, size: int, source: Path | None) -> None:
    """Updates are rare, to fill the replay sooner. With a trained `source`, its frames are those of real rallies."""
    play = {"method": "finetune", "sources": [source], "learning_rate": 0, "epsilon_start": 0.01} if source else {}
    settings = {"replay_size": size, "steps_per_update": 10_000, "eval_episodes": 0, "device": "cpu", **play}
    result = headstart.train(PONG, folder, steps=size, **settings)
    stored = sum(path.stat().st_size for path in folder.rglob("*"))
    print(f"{size:,} steps: {stored / 1e6:.0f} MB on disk, written in {result.seconds_by_phase['checkpoints']:.1f} s")
    started = time.perf_counter()
    result = headstart.train(PONG, folder, steps=size + 16, device="cpu")
    print(
        f"Resumed at {result.resumed_from:,}, stepped and saved in {time.perf_counter() - started:.0f} s {result.notes}"
    )


def memory(folder: Path, size: int) -> None:
    resident: dict[int, int] = {}

    def note(progress: Progress) -> None:
        resident.setdefault(progress.done // size, psutil.Process().memory_info().rss)

    settings = {"replay_size": size, "eval_every": size, "eval_episodes": 1, "steps_per_update": 16, "device": "cpu"}
    headstart.train(PONG, folder, steps=10 * size, checkpoint_seconds=10, progress=note, **settings)
    print("MB resident after each multiple of the replay's size:", *(rss // 10**6 for k, rss in resident.items() if k))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("replay", "memory"))
    parser.add_argument("--size", type=int, help="of the replay")
    parser.add_argument("--source", type=Path, help="a Pong agent to fill the replay with")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if arguments.what == "replay":
            full_replay(Path(scratch), arguments.size or 1_000_000, arguments.source)
        else:
            memory(Path(scratch), arguments.size or 10_000)
