"""Expand a study into a graph of runs, and execute it locally or on Ray."""
