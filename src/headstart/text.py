"""Numbers and names as people read them."""

import logging
import math
import re
from collections.abc import Sequence

# Control characters, line separators, and those that reverse the direction of the text around them.
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str, one_line: bool = False) -> str:
    """Text that is safe to print in a terminal: control characters are spelled out, as in `\\x1b`.

    Line feeds and tabs stay, unless the text is to be `one_line`, as a name in a table is.
    """
    kept = "" if one_line else "\n\t"
    return _CONTROL.sub(lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1], text)


def aligned(rows: Sequence[Sequence[str]], alignments: str) -> list[str]:
    """The lines of a table. `alignments` has a "<" or a ">" for each column."""
    rows = [[printable(cell, one_line=True) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    formats = [f"{alignment}{width}" for alignment, width in zip(alignments, widths, strict=True)]
    return ["  ".join(map(format, row, formats)).rstrip() for row in rows]


def make_printable(record: logging.LogRecord) -> bool:
    """A logging filter, so that no handler gets control characters."""
    record.msg, record.args = printable(record.getMessage()), None
    return True


def format_score(score: float, error: float | None = None) -> str:
    """At least three significant digits, whatever the unit of reward, and the error to the same place."""
    size = max(abs(score), error or 0.0)
    decimals = max(0, 2 - math.floor(math.log10(size))) if size else 0
    return f"{score:,.{decimals}f}" + ("" if error is None else f" +/- {error:,.{decimals}f}")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'s' * (count != 1)}"
