"""The tensors of a PyTorch state dict, read without an unpickler.

The file is a zip of raw storages and a pickle that says how to view them. The pickle's opcodes are only listed, and
a name or a call among them becomes a record. Nothing is imported or called.
"""

import math
import pickletools
from typing import Any, NamedTuple
from zipfile import ZipFile

import torch
from torch import Tensor

from headstart.interchange.sb3.members import MOST_WEIGHT_BYTES, check_fits, read_member

MOST_INDEX_BYTES = 1_000_000
_DICTIONARY = "collections OrderedDict"
_TENSOR = "torch._utils _rebuild_tensor_v2"
_STORAGES = {"torch FloatStorage": torch.float32, "torch DoubleStorage": torch.float64, "torch LongStorage": torch.long}
_VALUES = ("BINUNICODE", "BININT", "BININT1", "BININT2", "LONG1")
_CONSTANTS = {"NEWTRUE": True, "NEWFALSE": False, "NONE": None, "EMPTY_TUPLE": ()}


class _View(NamedTuple):
    storage: tuple[Any, ...]  # "storage", its type, its file, its device, its length
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def read_tensors(archive: ZipFile, prefix: str) -> dict[str, Tensor]:
    """The tensors under `prefix`, named without it. Raises ValueError if the pickle describes a non-tensor."""
    (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
    described = _described_by(read_member(archive, index, MOST_INDEX_BYTES))
    views = {name.removeprefix(prefix): view for name, view in described.items() if name.startswith(prefix)}
    files = {name: f"{index.removesuffix('.pkl')}/{_text(view.storage[2])}" for name, view in views.items()}
    # Views may share a storage, or repeat its numbers, so each is counted in full.
    sizes = (max(archive.getinfo(files[name]).file_size, 4 * _count(view)) for name, view in views.items())
    check_fits(f"the network in {archive.filename}", sum(sizes), MOST_WEIGHT_BYTES // 2)
    tensors = {}
    for name, view in views.items():
        content = bytearray(read_member(archive, files[name], MOST_WEIGHT_BYTES))
        storage = torch.frombuffer(content, dtype=_STORAGES[_text(view.storage[1])])
        if _count(view) > len(storage):
            raise ValueError(f"{name} is larger than its storage")
        tensors[name] = storage.as_strided(view.shape, view.strides, view.offset).float()
    return tensors


def _count(view: _View) -> int:
    if len(view.shape) > 4 or not all(isinstance(side, int) and side > 0 for side in view.shape):
        raise ValueError("a tensor has a shape that no layer has")
    return math.prod(view.shape)


def _text(value: Any) -> str:
    """A few opcodes can nest tuples so that hashing or printing them would never end."""
    if not isinstance(value, str):
        raise ValueError("a name among its weights is not text")
    return value


def _described_by(pickle: bytes) -> dict[str, _View]:
    stack: list[Any] = []
    marks: list[int] = []
    memo: dict[Any, Any] = {}

    def take(count: int) -> tuple[Any, ...]:
        return tuple(reversed([stack.pop() for _ in range(count)]))

    for opcode, argument, _ in pickletools.genops(pickle):
        match opcode.name:
            case "PROTO" | "STOP" | "BINPERSID":
                pass
            case name if name in _VALUES or name in _CONSTANTS:
                stack.append(_CONSTANTS.get(name, argument))
            case "GLOBAL" if argument in (_DICTIONARY, _TENSOR, *_STORAGES):
                stack.append(argument)
            case "EMPTY_DICT":
                stack.append({})
            case "MARK":
                marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT":
                memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(take(len(stack) - marks.pop() if opcode.name == "TUPLE" else int(opcode.name[-1])))
            case "SETITEM" | "SETITEMS":
                items = take(2 if opcode.name == "SETITEM" else len(stack) - marks.pop())
                stack[-1].update(zip(map(_text, items[::2]), items[1::2], strict=True))
            case "REDUCE":
                function, arguments = take(2)
                stack.append(_View(*arguments[:4]) if function == _TENSOR else {})
            case "BUILD":  # the versions of the modules
                stack.pop()
            case name:
                raise ValueError(
                    f"its weights hold something other than tensors, which was not run: {argument or name}"
                )
    return stack.pop()
