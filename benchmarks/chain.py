"""Time per step, parameters and file size along a chain of five mazes: nested beside plain progressive."""

import tempfile
from pathlib import Path
from statistics import median

import headstart

CHAIN = [f"headstart/Maze8{name}-v0" for name in ("", "Goal", "Walls", "FarGoal", "Colours")]
# Cost does not depend on what has been learned, so these runs are short.
SETTINGS = {"steps": 800, "distill_steps": 16, "eval_episodes": 0, "threads": 1, "device": "cpu"}
REPEATS = 3

if __name__ == "__main__":
    print("| Method | Task | ms a step | Parameters | File, MB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        first = headstart.train(CHAIN[0], Path(scratch, "first"), **SETTINGS)
        for method in ("nested", "progressive"):
            source = first
            for number, env in enumerate(CHAIN[1:], 2):
                folders = [Path(scratch, f"{method} {number} {repeat}") for repeat in range(REPEATS)]
                runs = [headstart.train(env, out, method=method, sources=[source], **SETTINGS) for out in folders]
                source = runs[0]
                milliseconds = median(1e3 * run.seconds_by_phase["training"] / run.steps for run in runs)
                megabytes = (source.out / "agent.safetensors").stat().st_size / 1e6
                print(f"| {method} | {number} | {milliseconds:.2f} | {source.parameters:,} | {megabytes:.2f} |")
