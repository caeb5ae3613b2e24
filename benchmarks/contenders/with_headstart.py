import tempfile
import time

import headstart
from benchmarks import trial as work
from benchmarks.trial import Timing, Trial
from headstart.training.progress import Progress

SETTINGS = {
    "n_step": 1,
    "double_q": False,
    "dueling": False,
    "prioritized": False,
    "layer_norm": False,
    "average_steps": 0,
    "action_gap": 0,
    "weight_decay": 0,
    "random_shifts": False,
    "eval_episodes": 0,
    "batch_size": work.BATCH_SIZE,
    "steps_per_update": work.STEPS_PER_UPDATE,
    "replay_size": work.REPLAY_SIZE,
    "warmup_steps": work.FILL_STEPS,
    "target_sync_steps": work.TARGET_SYNC_STEPS,
    "learning_rate": work.LEARNING_RATE,
    "gamma": work.GAMMA,
    "max_grad_norm": work.MAX_GRAD_NORM,
    "epsilon_start": work.EPSILON,
    "epsilon_end": work.EPSILON,
}


def measure(trial: Trial) -> Timing:
    """Through the public API, timed from its progress reports."""
    untimed = work.FILL_STEPS + work.UNTIMED_STEPS
    marks: list[tuple[int, float]] = []

    def mark(progress: Progress) -> None:
        if progress.phase == "training" and progress.done >= untimed:
            marks.append((progress.done, time.perf_counter()))

    encoder = "nature" if trial.env == work.GAME else [f"dense:{units}" for units in work.CARTPOLE_LAYERS]
    with tempfile.TemporaryDirectory() as folder:
        result = headstart.train(
            trial.env,
            folder,
            settings=SETTINGS,
            steps=untimed + trial.steps,
            encoder=encoder,
            num_envs=trial.envs,
            threads=trial.threads,
            device=trial.device,
            precision=trial.precision,
            progress=mark,
        )
    (first, started), (last, ended) = marks[0], marks[-1]
    updates = round(result.updates * (last - first) / (result.steps - work.FILL_STEPS))
    return Timing(last - first, updates, ended - started)
