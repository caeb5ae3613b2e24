"""Atari, the mazes and any Gymnasium env, behind one batched interface."""
