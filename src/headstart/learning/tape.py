"""The CPU's counterpart of a CUDA graph: note the kernels of one call, then call only those.

A replay skips the Python of modules and losses, and all of autograd. It needs no compiler.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

aten = torch.ops.aten

# From this many multiplications on, oneDNN's float32 product beats the default one, which is half as fast on AMD.
LARGE_PRODUCT = 2_000_000
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class _Line(NamedTuple):
    results: list[str]  # none for a kernel that works in place
    call: str
    operands: list[str]


class Tape(TorchDispatchMode):
    """Inside `with`, notes each kernel. Tensors that it did not see made, such as weights, are kept by reference."""

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[_Line] = []
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._bases: dict[str, tuple[str, tuple[Any, ...]]] = {}  # of each tensor made: whose view it is, and its shape
        self._seen: list[Any] = []  # kept alive, so that no id is used twice

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # the marking would import it, which takes a second

    def __torch_dispatch__(self, func: OpOverload, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_large_product(func, args, kwargs):
            *bias, left, right = args
            weight = self.__torch_dispatch__(aten.t.default, types, (right,))
            func, args = torch.ops.mkldnn._linear_pointwise.default, (left, weight, *(bias or [None]), "none", [], "")
        outputs = func(*args, **kwargs)
        results = tree_leaves(outputs)
        if not all(result is None or isinstance(result, Tensor) for result in results):
            raise RuntimeError(f"Only with cpu_graphs=false can an update read a tensor's value, as {func} does.")
        writes = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
        if not writes and args and all(_is_view(result, args[0]) for result in results):
            for view in results:
                self._note_view(view, self._name(args[0]))
        else:
            self._note_kernel(func, args, kwargs, () if writes else outputs)
        return outputs

    def program(self, output: Tensor | None) -> Callable[[], Any]:
        """The kernels as one straight function. It frees each tensor after its last use, to keep the cache warm."""
        needed, body = {self._name(output)}, [f"return {self._name(output)}"]
        for results, call, operands in reversed(self._lines):
            if results and needed.isdisjoint(results):
                continue
            if spent := {*operands, *results} - needed - self._constants.keys():
                body.append(f"del {', '.join(spent)}")
            body.append(f"{', '.join(results)} = {call}" if results else call)
            needed.update(operands)
        scope = dict(self._constants)
        exec("\n    ".join(["def replay():", *reversed(body)]), scope)
        return torch.inference_mode()(scope["replay"])

    def _note_kernel(self, func: OpOverload, args: Any, kwargs: Any, outputs: Any) -> None:
        operands = [self._name(each) for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        listed = [*map(self._name, args), *(f"{key}={self._name(each)}" for key, each in kwargs.items())]
        call = f"{self._name(func._op)}({', '.join(listed)})"
        results = [self._note_result(each) for each in tree_leaves(outputs)]
        is_list_of_one = len(results) == 1 and isinstance(outputs, list)
        self._lines.append(_Line(results, f"{call}[0]" if is_list_of_one else call, operands))

    def _note_view(self, view: Tensor, of: str) -> None:
        """A chain of views becomes one call, or none. A view of a constant is a constant."""
        if of in self._constants:
            return
        base, base_geometry = self._bases[of]
        if _geometry(view) == base_geometry:
            self._bind(view, base)
            return
        name = self._bind(view)
        self._bases[name] = self._bases[of]
        self._lines.append(_Line([name], f"{base}.as_strided{_geometry(view)}", [base]))

    def _note_result(self, result: Tensor | None) -> str:
        if result is None:
            return "_"
        name = self._bind(result)
        self._bases[name] = name, _geometry(result)
        return name

    def _name(self, value: Any) -> str:
        if isinstance(value, list | tuple) and any(isinstance(each, Tensor) for each in value):
            return f"[{', '.join(map(self._name, value))}]"
        if id(value) not in self._names:
            self._constants[self._bind(value)] = value
        return self._names[id(value)]

    def _bind(self, value: Any, name: str | None = None) -> str:
        self._seen.append(value)
        self._names[id(value)] = name = name or f"v{len(self._seen)}"
        return name


def _is_view(result: Tensor | None, of: Any) -> bool:
    alike = result is not None and isinstance(of, Tensor) and result.dtype == of.dtype
    return alike and result.untyped_storage() is of.untyped_storage()  # type: ignore[union-attr]


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def _is_large_product(func: OpOverload, args: Any, kwargs: Any) -> bool:
    if not (func is aten.mm.default or (func is aten.addmm.default and args[0].ndim == 1 and not kwargs)):
        return False
    left, right = args[-2:]
    return HAS_ONEDNN and left.dtype == torch.float32 and left.numel() * right.shape[1] >= LARGE_PRODUCT
