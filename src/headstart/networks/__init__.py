"""Columns, heads and laterals; the agent and its file."""
