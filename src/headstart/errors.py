"""Errors whose message is meant for the user."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class HeadstartError(Exception):
    """Something that Headstart can explain in one message."""

    exit_code = 1


class UsageError(HeadstartError, ValueError):
    """Bad input. The message names the cause and the fix."""

    exit_code = 2


class RunError(HeadstartError):
    """A run that cannot go on. Its last checkpoint is intact."""


class EnvError(RunError):
    """The env misbehaved. What it raised, if anything, is the `__cause__`."""


class Stopped(KeyboardInterrupt):
    """A run that saved itself and stopped on a signal."""

    def __init__(self, message: str, signal_number: int = 2) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def unknown(what: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with the nearest one that does."""
    names = list(known)
    message = f"Unknown {what} {name!r}."
    by_lowercase = {each.lower(): each for each in names}
    if nearest := difflib.get_close_matches(name.lower(), by_lowercase, n=1, cutoff=0.5):
        message += f" Did you mean {by_lowercase[nearest[0]]!r}?"
    if len(names) <= 20:
        message += f" Choose from: {', '.join(names)}."
    return UsageError(message)


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UsageError(
            f"This needs {module}, which is not installed. In Headstart's folder, run: pip install '.[{extra}]' "
            f"(the extra is headstart-rl[{extra}])."
        ) from error
