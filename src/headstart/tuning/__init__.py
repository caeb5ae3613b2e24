"""Searching for a method's settings with Optuna, and confirming the best on fresh seeds."""
