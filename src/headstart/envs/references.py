"""`module:Name(arguments)`: how a wrapper or an encoder of the user's is written, stored and found again."""

import ast
import inspect
import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from headstart.envs import modules
from headstart.errors import UsageError

_REFERENCE = re.compile(r"\s*([\w.-]+):(\w+(?:\.\w+)*)\s*(\(.*\))?\s*", re.DOTALL)
_WORDS = {"true": True, "false": False, "none": None, "null": None}

# By `module:Name`: what this process has been given or has found. Another could not import one from a notebook.
KNOWN: dict[str, Callable[..., Any]] = {}


def as_reference(given: Any) -> str:
    """From text, a class, a function, or a partial of one."""
    if isinstance(given, str):
        name, arguments, keywords = _parse(given)
    else:
        target, arguments, keywords = (
            (given.func, list(given.args), given.keywords) if isinstance(given, partial) else (given, [], {})
        )
        if not (callable(target) and getattr(target, "__name__", "").isidentifier()):
            raise UsageError(
                f"{given!r} has no name to be stored by. Give a class, a function, or text as module:Name."
            )
        KNOWN[name := f"{target.__module__}:{target.__name__}"] = target
    listed = ", ".join([*map(repr, arguments), *(f"{key}={keywords[key]!r}" for key in sorted(keywords))])
    _parse(text := f"{name}({listed})" if listed else name)
    return modules.Stored(text) if isinstance(given, modules.Stored) else text


def bound(reference: str, base: type) -> Callable[..., Any]:
    """A function that calls what is named, with the reference's arguments after its own."""
    name, arguments, keywords = _parse(reference)
    is_stored = isinstance(reference, modules.Stored)
    modules.check_arguments(modules.as_read({"arguments": [*arguments, *keywords.values()]}, is_stored))
    if name not in KNOWN:
        target = modules.object_named(modules.Stored(name) if is_stored else name)
        # A stranger's file must not get to call any function of a module that happens to be imported.
        if not (isinstance(target, type) and issubclass(target, base)) and (
            not callable(target) or (is_stored and not _is_own_function(target))
        ):
            raise UsageError(f"{name} is not a {base.__name__} class, nor a function of your own.")
        KNOWN[name] = target
    return lambda *first: KNOWN[name](*first, *arguments, **keywords)


def _is_own_function(target: Any) -> bool:
    if not inspect.isfunction(target) or target.__module__.partition(".")[0] in (*sys.stdlib_module_names, "headstart"):
        return False
    return "-packages" not in target.__code__.co_filename


def _parse(text: str) -> tuple[str, list[Any], dict[str, Any]]:
    try:
        if (match := _REFERENCE.fullmatch(text)) and isinstance(
            call := ast.parse(f"f{match[3] or '()'}", mode="eval").body, ast.Call
        ):
            keywords = {str(each.arg): _literal(each.value) for each in call.keywords}
            return f"{match[1]}:{match[2]}", list(map(_literal, call.args)), keywords
    except (SyntaxError, ValueError, TypeError, RecursionError):
        pass
    raise UsageError(
        f"Cannot read {text!r}. Write module:Name, or with arguments that are plain values, as in "
        "'gymnasium.wrappers:TimeLimit(max_episode_steps=50)'. For other arguments, write a class that passes them."
    )


def _literal(node: ast.expr) -> Any:
    return _WORDS[node.id] if isinstance(node, ast.Name) and node.id in _WORDS else ast.literal_eval(node)
