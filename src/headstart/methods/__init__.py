"""One short file a method: which network to build, and which phases to run on it."""
