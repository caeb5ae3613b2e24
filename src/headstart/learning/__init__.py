"""Losses, learners and replay. No file I/O, and no update reads a value back from the device."""
