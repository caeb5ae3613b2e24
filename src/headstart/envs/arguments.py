"""Env arguments as JSON and back, with their types. Plain JSON is stored as it is; any other value gets a tag."""

import datetime
import json
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from headstart.errors import UsageError
from headstart.settings.values import Grouped

TAG = "$type"

_COLLECTIONS = (tuple, set, frozenset)
_TIMES = (datetime.datetime, datetime.date, datetime.time)
_READERS: dict[str, Callable[[Any], Any]] = {
    **{kind.__name__: kind for kind in (*_COLLECTIONS, dict, OrderedDict, float, complex, Path)},
    **{kind.__name__: kind.fromisoformat for kind in _TIMES},
    "bytes": bytes.fromhex,
    "range": lambda ends: range(*ends),
    "ndarray": lambda parts: _array(*parts),
    "scalar": lambda parts: _array(*parts)[()],
}


def stored(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A form that survives JSON, and is equal for equal arguments."""
    result = {}
    for name, value in arguments.items():
        if not isinstance(name, str):
            raise UsageError(f"The name of an env argument must be text, not {name!r}.")
        try:
            result[name] = _written(value)
        except (TypeError, RecursionError) as error:
            raise UsageError(
                f"The env argument {name} cannot be stored with the run ({error}). Give numbers, text, paths, NumPy "
                f"arrays or collections of them, or pass it inside a factory: lambda: gymnasium.make(ID, {name}=...)."
            ) from None
    return result


def restored(arguments: Mapping[str, Any], text: Callable[[str], str] = str) -> dict[str, Any]:
    """New values from their stored form. Each string passes through `text`."""
    return {name: _read(value, text) for name, value in arguments.items()}


def untyped(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """What JSON alone makes of the arguments: a tuple is a list, and a key or a path is text."""
    try:
        return json.loads(json.dumps({key: str(v) if isinstance(v, Path) else v for key, v in arguments.items()}))
    except TypeError:
        return stored(arguments)


def _read(value: Any, text: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_read(each, text) for each in value]
    if isinstance(value, dict):
        return _READERS[value[TAG]](_read(value["value"], text)) if TAG in value else restored(value, text)
    return text(value) if isinstance(value, str) else value


def _written(value: Any) -> Any:
    kind = type(value)
    if kind is np.ndarray or isinstance(value, np.generic):
        dtype = "U" if value.dtype.kind == "U" else value.dtype.name
        parts = [dtype, list(value.shape), _written(value.ravel().tolist())]
        _array(dtype, [0], [])
        return _tagged("ndarray" if kind is np.ndarray else "scalar", parts)
    if value is None or kind in (bool, int):
        return value
    if isinstance(value, str) and (kind is str or kind.__module__.startswith("headstart.")):
        return str(value)
    if kind in (float, Grouped):
        return float(value) if math.isfinite(value) else _tagged("float", repr(value))
    if kind is list:
        return [_written(each) for each in value]
    if kind is dict and TAG not in value and all(type(key) is str for key in value):
        return {key: _written(each) for key, each in value.items()}
    if kind in (dict, OrderedDict):
        return _tagged(kind.__name__, [[_written(key), _written(each)] for key, each in value.items()])
    if kind in _COLLECTIONS:
        items = [_written(each) for each in value]
        return _tagged(kind.__name__, items if kind is tuple else sorted(items, key=repr))
    if kind in _TIMES:
        return _tagged(kind.__name__, value.isoformat())
    if kind is bytes:
        return _tagged("bytes", value.hex())
    if kind is range:
        return _tagged("range", [value.start, value.stop, value.step])
    if kind is complex or isinstance(value, Path):
        return _tagged("complex" if kind is complex else "Path", str(value))
    raise TypeError(f"it holds a value of type {kind.__name__}")


def _tagged(name: str, value: Any) -> dict[str, Any]:
    return {TAG: name, "value": value}


def _array(dtype: str, shape: list[int], items: list[Any]) -> np.ndarray:
    if dtype != "U" and np.dtype(dtype).kind not in "biufc":
        raise TypeError(f"it holds an array of {dtype}")
    return np.array(items, dtype).reshape(shape)
