"""Values as people type them."""

import ast
import json
import math
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from headstart.errors import UsageError

_WORDS = {"true": True, "false": False, "none": None, "null": None, "inf": math.inf, "nan": math.nan}
_SUFFIXES = {"k": 1e3, "m": 1e6}


class Grouped(float):
    """A number written like 250.000, which is 250 in some countries and 250,000 in others."""


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_WORDS[node.id.lower()]) if node.id.lower() in _WORDS else node


def parse_float(text: str) -> float:
    """For JSON and TOML readers, so that `as_count` can still see how a number was written."""
    return Grouped(text) if re.fullmatch(r"\+?[1-9]\d{0,2}\.\d{3}", text) else float(text)


def parse_value(text: str) -> Any:
    """JSON, a Python literal or, failing those, the text itself."""
    text = text.strip()
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_float=parse_float)
    try:
        return ast.literal_eval(_Words().visit(ast.parse(text, mode="eval")))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def parse_assignments(option: str, assignments: Iterable[str] | None) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for assignment in assignments or ():
        key, equals, text = assignment.partition("=")
        if not (equals and key.strip()):
            raise UsageError(f"{option} takes KEY=VALUE, not {assignment!r}.")
        if (value := parse_value(text)) == text.strip() and re.fullmatch(r"\[?\{.*:.*", value, re.DOTALL):
            raise UsageError(
                f"{option} {key} looks like JSON, but is not: {text!r}. Put keys and text in double quotes, and the "
                f"""whole in single quotes for the shell: '{key}={{"name": "text"}}'."""
            )
        if (earlier := parsed.setdefault(key.strip(), value)) is not value and earlier != value:
            raise UsageError(f"{option} gives {key} two different values. Keep one.")
    return parsed


def as_count(value: Any) -> Any:
    """Read 1e6, 250_000, 300k and 1.5M as numbers, and leave the rest for the validator to refuse."""
    if isinstance(value, str):
        if match := re.fullmatch(r"(\d+(?:\.\d+)?)([km])", value.strip().lower()):
            return round(float(match[1]) * _SUFFIXES[match[2]], 6)
        value = parse_value(value)
    if isinstance(value, bool):
        raise ValueError("it should be a whole number")
    if isinstance(value, Grouped):
        raise ValueError(f"{value:.3f} could be {value:g} or {value * 1000:.0f}, so write it without the point")
    return value
