"""SBX, which is Stable-Baselines3 in JAX. It cannot clip gradients, so it has a little less to do than the others."""

import time

from sbx import DQN
from stable_baselines3.common.logger import Logger

from benchmarks import trial as work
from benchmarks.contenders.with_sb3 import shared_arguments
from benchmarks.trial import Timing, Trial


def measure(trial: Trial) -> Timing:
    model = DQN(**shared_arguments(trial))
    model.set_logger(Logger(None, []))
    model.learn(work.FILL_STEPS + work.UNTIMED_STEPS + 2 * trial.steps_per_round, log_interval=None)
    steps, updates, started = model.num_timesteps, model._n_updates, time.perf_counter()
    model.learn(trial.steps, reset_num_timesteps=False, log_interval=None)
    return Timing(model.num_timesteps - steps, model._n_updates - updates, time.perf_counter() - started)
