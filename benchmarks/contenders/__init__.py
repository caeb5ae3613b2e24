"""One module for each library, with a function `measure(trial)` that times it on the same work."""
