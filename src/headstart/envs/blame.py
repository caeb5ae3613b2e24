"""Telling a fault of the user's code from one of Headstart's."""

from collections.abc import Iterator
from contextlib import contextmanager

import gymnasium as gym

from headstart.errors import EnvError, HeadstartError, UsageError


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Mark what goes wrong inside as a fault of the user's code, whose traceback they will want."""
    try:
        yield
    except HeadstartError:
        raise
    except gym.error.DependencyNotInstalled as error:
        raise UsageError(f"{name} needs a package that is missing. {error}") from None
    except Exception as error:
        raise EnvError(f"{name} failed with {type(error).__name__}: {error}") from error
