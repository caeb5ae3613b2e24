"""Importing the module of a `module:Name`. One that only a stored file names is not imported, as that runs its code."""

import importlib
import importlib.util
import operator
import os
import re
import sys
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator

from headstart.envs.arguments import restored, stored
from headstart.envs.blame import blaming
from headstart.errors import UsageError
from headstart.storage import digest

VARIABLE = "HEADSTART_IMPORT"

_MODULE = r"[\w-]+(?:\.[\w-]+)*"
_named: set[str] = set()


class Stored(str):
    """Text that was read from a run or an agent file, which someone else may have written."""

    __slots__ = ()


StoredName = Annotated[str, AfterValidator(Stored)]


def import_module_of(name: str) -> str:
    """Import the module of `module:Name`, looking in the current folder too, and give the Name."""
    module, _, rest = name.rpartition(":")
    if not module:
        return rest
    if not re.fullmatch(_MODULE, module):
        raise UsageError(f"{module!r} is not the name of a module. Write it as for `import`: package.module:{rest}.")
    if isinstance(name, Stored):
        _check_named(module, name)
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with blaming(module):
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise UsageError(f"No module {module!r} is installed or in the current folder.") from None
    allow(module)
    return rest


def object_named(name: str) -> Any:
    """What `module:Name` stands for. The error says which file was read, as an installed namesake comes first."""
    path, module = import_module_of(name), name.rpartition(":")[0]
    try:
        return operator.attrgetter(path)(sys.modules[module])
    except AttributeError:
        read, own = source_files(module)[-1:], Path(f"{module}.py")
        is_hidden = own.is_file() and os.path.realpath(own) not in read
        advice = f" Your {own} is hidden by that module: rename it." if is_hidden else ""
        raise UsageError(f"The module {module}{f' ({read[0]})' if read else ''} has no {path}.{advice}") from None


def check_arguments(arguments: Mapping[str, Any]) -> None:
    """An env may import what an argument names, as highway-env does with `package.module.Class`."""
    for text in _texts(list(arguments.values())):
        match = re.fullmatch(rf"({_MODULE})(?::[\w./-]+|\.\w+)", text)
        if match and source_files(match[1]):
            if isinstance(text, Stored):
                _check_named(match[1], text)
            allow(match[1])


def as_given(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A checked copy of the arguments, which one env may keep or change."""
    check_arguments(arguments)
    return as_read(arguments, from_a_file=False)


def as_read(arguments: Mapping[str, Any], from_a_file: bool) -> dict[str, Any]:
    return restored(stored(arguments), Stored if from_a_file else str)


def allow(*modules: str) -> None:
    """Remember that this user has named these modules, for later processes too."""
    for module in modules:
        _named.add(module)
        try:
            if not (record := _record(module)).exists():
                record.parent.mkdir(parents=True, exist_ok=True)
                record.write_bytes(os.fsencode("\n".join([module, *source_files(module), ""])))
        except OSError:  # with a read-only home, a study's processes must still know
            os.environ[VARIABLE] = ",".join(dict.fromkeys([*_in_variable(), module]))


def named() -> tuple[str, ...]:
    """The modules that this process has been allowed, for `allow` on another machine."""
    return tuple(sorted(_named.union(_in_variable())))


def source_files(module: str) -> list[str]:
    """The files that importing a module would run, found without running any."""
    top, *parts = module.split(".")
    spec = getattr(sys.modules[top], "__spec__", None) if top in sys.modules else importlib.util.find_spec(top)
    spec = spec or PathFinder.find_spec(top, [str(Path.cwd())])
    files = []
    while spec:
        files += [os.path.realpath(spec.origin)] if spec.has_location and spec.origin else []
        folders = list(spec.submodule_search_locations or ())
        spec = PathFinder.find_spec(parts.pop(0), folders) if parts and folders else None
    return files


def _check_named(module: str, text: str) -> None:
    if module in sys.modules or module in _named or module in _in_variable() or os.path.exists(_record(module)):  # noqa: PTH110 (never raises)
        return
    files = source_files(module)
    raise UsageError(
        f"A stored file names {text!r}, and importing {module} would run its code"
        f"{f' ({files[-1]!r})' if files else ''}. If you trust it, name it once: put {VARIABLE}={module} before the "
        f"same command, or in Python run `import {module}` first."
    )


def _record(module: str) -> Path:
    """The file that marks a module as trusted. It depends on the module's paths, so a namesake is not trusted too."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111 (never raises)
    # With no home the path is relative, and a record in the current folder could be a stranger's.
    folder = Path(state if Path(state).is_absolute() else os.devnull)
    return folder / "headstart" / "modules" / digest(ascii([module, source_files(module)]), {})[:32]


def _in_variable() -> list[str]:
    return os.environ.get(VARIABLE, "").replace(",", " ").split()


def _texts(value: Any) -> list[str]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        return [text for each in value for text in _texts(each)]
    return [value] if isinstance(value, str) else []
