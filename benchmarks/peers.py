"""Headstart beside Stable-Baselines3, SBX, TorchRL and Tianshou, on equal work, in alternating repeats."""

import argparse
import json
import subprocess
import sys
from dataclasses import asdict, replace
from statistics import median

from benchmarks.trial import Trial
from headstart.machine import usable_cores

PEERS = ("sb3", "torchrl", "tianshou")


def pong_trials(device: str, steps: int) -> dict[str, Trial]:
    threads = min(usable_cores(), 8) if device == "cpu" else 1
    our_steps = steps * (2 if device == "cpu" else 10)
    trials = {
        "headstart": Trial("headstart", our_steps, threads, device, envs=16),
        "headstart, float32": Trial("headstart", our_steps // 2, threads, device, envs=16, precision="float32"),
    }
    for peer in PEERS:
        trials[f"{peer}, as documented"] = Trial(peer, steps, threads, device)
        trials[f"{peer}, tuned"] = Trial(peer, steps, threads, device, envs=16, tuned=True)
        trials[f"{peer}, compiled"] = Trial(peer, steps, threads, device, envs=16, tuned=True, compile=True)
        for name in (f"{peer}, tuned", f"{peer}, compiled"):
            trials[f"{name}, bfloat16"] = replace(trials[name], precision="bfloat16")
    return trials | {"sbx": Trial("sbx", steps // 10, threads, device, envs=16, tuned=True)}


def cartpole_trials(device: str, steps: int) -> dict[str, Trial]:
    return {
        "headstart": Trial("headstart", 30 * steps, 1, device, "CartPole-v1", envs=16),
        "headstart, 64 envs": Trial("headstart", 30 * steps, 1, device, "CartPole-v1", envs=64),
        "sbx": Trial("sbx", 10 * steps, 1, device, "CartPole-v1", envs=16),
        "sbx, 16 updates at once": Trial("sbx", 20 * steps, 1, device, "CartPole-v1", envs=16, updates_at_once=16),
        "sbx, 64 envs": Trial("sbx", 20 * steps, 1, device, "CartPole-v1", envs=64),
        "sb3, as documented": Trial("sb3", 3 * steps, 1, device, "CartPole-v1"),
        "sb3, tuned": Trial("sb3", 10 * steps, 1, device, "CartPole-v1", envs=16, tuned=True),
    }


def steps_per_second(trial: Trial, peers_python: str) -> float:
    python = sys.executable if trial.library == "headstart" else peers_python
    done = subprocess.run([python, "-m", "benchmarks.trial", json.dumps(asdict(trial))], capture_output=True, text=True)
    if done.returncode:
        print(f"{trial} failed:\n{done.stderr[-1500:]}", file=sys.stderr)
        return 0.0
    timing = json.loads(done.stdout.splitlines()[-1])
    return timing["steps"] / timing["seconds"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", choices=("pong", "cartpole"), default="pong")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=3_000, help="timed steps of a peer on Pong; others get more")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", nargs="+", default=[""], help="keep the rows whose name holds one of these")
    parser.add_argument("--peers-python", default=sys.executable, help="an interpreter that has the peers")
    arguments = parser.parse_args()
    trials = (pong_trials if arguments.work == "pong" else cartpole_trials)(arguments.device, arguments.steps)
    speeds: dict[str, list[float]] = {name: [] for name in trials if any(part in name for part in arguments.only)}
    for _ in range(arguments.repeats):
        for name, each in speeds.items():
            each.append(steps_per_second(trials[name], arguments.peers_python))
            print(f"{name}: {each[-1]:,.0f} steps/s", file=sys.stderr, flush=True)
    fastest = max((name for name in speeds if "headstart" not in name), key=lambda name: median(speeds[name]))
    print(f"| | Steps/s | Against {fastest} (lowest to highest repeat) |\n|---|---|---|")
    for name, each in speeds.items():
        ratios = [ours / theirs for ours, theirs in zip(each, speeds[fastest], strict=True)]
        row = f"{median(each):,.0f} | {median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {name} | {row if all(each) else 'failed | '} |")


if __name__ == "__main__":
    main()
