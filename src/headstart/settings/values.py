"""Values as people type them."""

import ast
import re
from collections.abc import Iterable
from typing import Any

from headstart.errors import UsageError

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_SUFFIXES = {"k": 1e3, "m": 1e6}


def parse_value(text: str) -> Any:
    """A number, a truth value, a list or, failing those, the text itself."""
    text = text.strip()
    if text.lower() in _WORDS:
        return _WORDS[text.lower()]
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError):
        return text


def parse_assignments(option: str, assignments: Iterable[str] | None) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not (equals and key.strip()):
            raise UsageError(f"{option} takes KEY=VALUE, not {assignment!r}.")
        if parsed.setdefault(key.strip(), value := parse_value(text)) != value:
            raise UsageError(f"{option} gives {key} two different values. Keep one.")
    return parsed


def as_count(value: Any) -> Any:
    """Read 1e6, 250_000, 300k and 1.5M as numbers, and leave the rest for the validator to refuse."""
    if isinstance(value, bool):
        raise ValueError("it should be a whole number")
    if not isinstance(value, str):
        return value
    if match := re.fullmatch(r"(\d+(?:\.\d+)?)([km])", value.strip().lower()):
        return round(float(match[1]) * _SUFFIXES[match[2]], 6)
    return parse_value(value)
