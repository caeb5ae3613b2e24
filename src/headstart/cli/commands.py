"""The `headstart` command."""

import atexit
import functools
import gc
import io
import sys
import traceback
from collections.abc import Callable
from typing import NoReturn

import typer

from headstart.cli import studies, tools, training
from headstart.errors import EnvError, HeadstartError, Stopped
from headstart.text import printable

app = typer.Typer(
    help="Make a deep RL agent learn a new task sooner by reusing what is at hand, and measure whether that helped.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _add(name: str, command: Callable[..., None]) -> None:
    @functools.wraps(command)
    def explaining_errors(**arguments: object) -> None:
        try:
            command(**arguments)
        except Stopped as stop:
            _exit(str(stop), stop.exit_code)
        except HeadstartError as error:
            cause = error.__cause__ if isinstance(error, EnvError) else None
            _exit(f"{''.join(traceback.format_exception(cause)) if cause else ''}Error: {error}", error.exit_code)
        except OSError as error:
            _exit(f"Error: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}.", 1)

    app.command(name)(explaining_errors)


def _exit(message: str, code: int) -> NoReturn:
    print(printable(message), file=sys.stderr)
    raise typer.Exit(code) from None


_add("train", training.train)
_add("distill", training.distill)
_add("evaluate", training.evaluate)
_add("record", training.record)
_add("study", studies.study)
_add("tune", studies.tune)
_add("studies", studies.list_or_copy)
_add("report", studies.report)
_add("inspect", tools.inspect)
_add("import", tools.import_sb3)
_add("export", tools.export)


def _skip_last_collection() -> None:
    if "triton" not in sys.modules:  # it would print a page about each of its objects that is left
        gc.freeze()


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as stderr does, for what the locale cannot show
    # Importing torch makes a million objects that last. Searching them for garbage takes a fifth of a short run.
    gc.set_threshold(200_000)
    atexit.register(_skip_last_collection)
    app(prog_name="headstart")
