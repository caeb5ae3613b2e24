"""Intervals and tests over seeds, as pure functions."""

FEWEST_SEEDS = 3  # for a verdict
