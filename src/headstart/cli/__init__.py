"""Parse, call the API, show progress."""
