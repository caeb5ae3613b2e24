"""Intervals and tests over seeds, as pure functions."""
