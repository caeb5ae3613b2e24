"""The `headstart` command."""

import functools
import sys
import traceback
from collections.abc import Callable

import typer

from headstart.cli import reports, studies, tools, training
from headstart.errors import EnvError, HeadstartError, Stopped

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
        except (HeadstartError, Stopped) as error:
            if isinstance(error, EnvError) and error.__cause__:
                traceback.print_exception(error.__cause__)
            print(error if isinstance(error, Stopped) else f"Error: {error}", file=sys.stderr)
            raise typer.Exit(error.exit_code) from None

    app.command(name)(explaining_errors)


for _module in (training, studies, reports, tools):
    for _name, _command in _module.COMMANDS.items():
        _add(_name, _command)


def main() -> None:
    app(prog_name="headstart")
