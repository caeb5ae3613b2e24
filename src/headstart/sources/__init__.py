"""Sources that Headstart did not make, and the one place where any source is opened."""
