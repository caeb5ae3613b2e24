"""`headstart tune` beside RL Zoo's search of DQN, for the same time on every core, and both results on fresh seeds."""

import argparse
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import fmean

import optuna

import headstart
from headstart.machine import usable_cores

SEEDS, EPISODES = tuple(range(8)), 300
# The Zoo's defaults are one evaluation of five episodes, which could neither prune nor rank trials here.
ZOO_EVALUATION = ("--n-evaluations", "3", "--eval-episodes", "50", "--n-eval-envs", "10")


class Zoo:
    def __init__(self, python: str, env: str, steps: int, out: Path) -> None:
        self._env, self._out, self._journal = env, out, out / "trials.log"
        self._train = [python, "-m", "rl_zoo3.train", "--algo", "dqn", "--env", env, "-n", str(steps)]
        self._train += ["--num-threads", "1", "--verbose", "0", "--storage", str(self._journal), "--study-name", "zoo"]

    def search(self, minutes: float) -> optuna.Study:
        if not self._out.exists():
            self._out.mkdir(parents=True)
            command = [*self._train, "-optimize", "--n-trials", "100000", "-f", str(self._out), *ZOO_EVALUATION]
            workers = [subprocess.Popen([*command, "--seed", str(1000 + core)]) for core in range(usable_cores())]
            time.sleep(60 * minutes)
            for worker in workers:
                worker.kill()
        storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(str(self._journal)))
        return optuna.load_study(study_name="zoo", storage=storage)

    def train(self, trial: int, seed: int) -> Path:
        assert trial, "The Zoo takes trial 0 for none, and would train with its defaults."
        if not (folder := self._out / f"seed-{seed}").exists():
            command = [
                *self._train,
                "--trial-id",
                str(trial),
                "--seed",
                str(seed),
                "--eval-freq",
                "-1",
                "-f",
                str(folder),
            ]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return next(folder.rglob(f"{self._env}.zip"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--env", default="FrozenLake8x8-v1")
    parser.add_argument("--steps", type=int, default=50_000)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--only", choices=("zoo", "headstart"))
    parser.add_argument("--out", type=Path, default=Path("runs/search"), help="a search that it holds is kept")
    parser.add_argument("--peers-python", default=sys.executable, help="an interpreter that has the peers")
    arguments = parser.parse_args()
    env, steps, out = arguments.env, arguments.steps, arguments.out

    def show(name: str, agents: list[Path]) -> None:
        scores = sorted(round(headstart.evaluate(agent, env, episodes=EPISODES).mean, 3) for agent in agents)
        print(f"{name}: {fmean(scores):.3g}, from {scores}", flush=True)

    if arguments.only != "headstart":
        zoo = Zoo(arguments.peers_python, env, steps, out / "zoo")
        search = zoo.search(arguments.minutes)
        with ThreadPoolExecutor(usable_cores()) as pool:
            agents = list(pool.map(partial(zoo.train, search.best_trial.number), SEEDS))
        show(f"RL Zoo, {len(search.trials)} trials", agents)
    if arguments.only != "zoo":
        started = time.perf_counter()
        found = headstart.tune(env, out / "tune", steps=steps, minutes=arguments.minutes)
        print(f"{found.text}\nThat took {(time.perf_counter() - started) / 60:.1f} minutes.", flush=True)
        variants = {"tuned": {"method": "dqn", "settings": found}} if found.is_better else {}
        print(headstart.study({"target": env, "steps": steps, "variants": variants}, out / "fresh", seeds=SEEDS).text)
        for label in ("dqn", *variants):
            show(f"Headstart, {label}", sorted((out / "fresh/runs").glob(f"*_{label}_seed*")))


if __name__ == "__main__":
    main()
