"""The one loop (act, store, update), evaluation, the run folder and checkpoints."""
