"""The tensors of a PyTorch state dict, read without an unpickler.

The file is a zip of raw storages and a pickle that says how to view them. The pickle's opcodes are only listed, and
a name or a call among them becomes a record. Nothing is imported or called.
"""

import pickletools
from typing import Any, NamedTuple
from zipfile import ZipFile

import torch
from torch import Tensor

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


def read_tensors(archive: ZipFile) -> dict[str, Tensor]:
    """Raises ValueError if the pickle describes anything but a dictionary of tensors."""
    (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
    tensors = {}
    for name, view in _described_by(archive.read(index)).items():
        _, kind, file, *_ = view.storage
        content = bytearray(archive.read(f"{index.removesuffix('.pkl')}/{file}"))
        storage = torch.frombuffer(content, dtype=_STORAGES[kind])
        if torch.Size(view.shape).numel() > len(storage):
            raise ValueError(f"{name} is larger than its storage")
        tensors[str(name)] = storage.as_strided(view.shape, view.strides, view.offset).float()
    return tensors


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
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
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
