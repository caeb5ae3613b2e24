"""Progress and messages on stderr, results on stdout."""

import json
import logging
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TaskID, TextColumn
from rich.progress import Progress as Bars

from headstart.errors import RunError
from headstart.text import printable
from headstart.training.progress import Progress

SECONDS_BETWEEN_LINES = 15
SECONDS_BETWEEN_REDRAWS = 0.2


class Display(logging.Handler):
    """Shows log messages and progress. A terminal gets a bar, and a log file gets a line now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), TextColumn("{task.fields[text]}"))
        self.bars = Bars(*columns, console=self._console, auto_refresh=False, disable=not self._console.is_terminal)
        self._bar_of: dict[tuple[str, str], TaskID] = {}
        self._shown_at = time.monotonic()

    def emit(self, record: logging.LogRecord) -> None:
        style = "yellow" if record.levelno >= logging.WARNING else None
        self._console.print(printable(record.getMessage()), style=style)

    def show(self, progress: Progress) -> None:
        key = (progress.phase, progress.unit)
        if key not in self._bar_of:
            self._bar_of[key] = self.bars.add_task(progress.phase, completed=progress.done, text="")
        for other in self._bar_of.values():
            self.bars.update(other, visible=other == self._bar_of[key])
        self.bars.update(self._bar_of[key], completed=progress.done, total=progress.total)
        bar = next(task for task in self.bars.tasks if task.id == self._bar_of[key])
        bar.fields["text"] = text = progress.describe(bar.speed)
        period = SECONDS_BETWEEN_REDRAWS if self._console.is_terminal else SECONDS_BETWEEN_LINES
        if time.monotonic() - self._shown_at >= period:
            self._shown_at = time.monotonic()
            self.bars.refresh() if self._console.is_terminal else self._console.print(f"{progress.phase}: {text}")


@contextmanager
def working() -> Iterator[Callable[[Progress], None]]:
    """Gives the progress callback. Meanwhile, whatever an env prints goes to stderr, to keep stdout for the result."""
    display, logger = Display(), logging.getLogger("headstart")
    display.bars.live.transient = True
    logger.addHandler(display)
    logger.setLevel(logging.INFO)
    try:
        with redirect_stdout(sys.stderr), display.bars:
            yield display.show
    finally:
        logger.removeHandler(display)


def print_result(as_json: bool, result: Mapping[str, Any], text: str) -> None:
    try:
        print(json.dumps(result) if as_json else printable(text), flush=True)
    except OSError as error:
        with suppress(OSError):
            sys.stdout.close()  # or Python would try again as it exits, and complain
        if not isinstance(error, BrokenPipeError):
            raise RunError(f"Cannot print the result: {error.strerror}.") from error
