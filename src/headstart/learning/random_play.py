"""Telling a log of random play from one that has something to imitate, without a step in the env."""

import math

import numpy as np

from headstart.learning.cloning import Demonstrations

FEWEST_STEPS, MOST_STEPS = 2_500, 10_000  # with fewer, a real pattern could hide in the noise
MOST_INPUTS, FEATURES = 2_048, 64
CLEAR = 4  # standard deviations


def is_random_play(log: Demonstrations, action_count: int) -> bool:
    """Whether the actions worth cloning are all as likely, whatever the observation and the action before.

    They are regressed on that action and on random features of the observation, which is a chi-squared test.
    """
    rng = np.random.default_rng(0)
    rows = rng.permutation(log.rows_worth_cloning())[:MOST_STEPS]
    if len(rows) < FEWEST_STEPS:
        return False
    inputs = np.hstack([_varying_columns(frames[rows], rng) for frames in log.observations.values()])
    features = np.maximum(inputs @ rng.standard_normal((inputs.shape[1], FEATURES), np.float32), 0)
    one_hots = np.eye(action_count)
    predictors = np.hstack([features, one_hots[log.actions[rows - 1]]])
    weights, _, rank, _ = np.linalg.lstsq(predictors, one_hots[log.actions[rows]] - 1 / action_count)
    explained, by_chance = action_count * np.square(predictors @ weights).sum(), rank * (action_count - 1)
    return bool(explained < by_chance + CLEAR * math.sqrt(2 * by_chance))


def _varying_columns(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each with a mean of 0 and a spread of 1."""
    flat = frames.reshape(len(frames), -1)
    varying = flat[:, rng.permutation(np.flatnonzero(flat.min(0) != flat.max(0)))[:MOST_INPUTS]]
    centred = varying - varying.mean(0)
    return (centred / centred.std(0)).astype(np.float32)
