"""The command `report`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import headstart
from headstart.cli import options
from headstart.cli.display import print_result

OUT_HELP = "Where to write. By default the folder given, or ./headstart-report for several."


def report(
    folders: Annotated[list[Path], Argument(help="Runs, studies or folders of runs.", show_default=False)],
    out: Annotated[Path | None, Option(help=OUT_HELP, show_default=False)] = None,
    as_json: options.Json = False,
) -> None:
    """Say whether each head start helped, from runs that are finished or not."""
    result = headstart.report(folders, out)
    print_result(as_json, result.as_dict(), f"{result.text}\n\nReport: {result.page}")


COMMANDS: dict[str, Callable[..., None]] = {"report": report}
