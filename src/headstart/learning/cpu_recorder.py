"""Records the kernels of one call, for a CPU graph. It uses private APIs of torch, so its caller checks the result."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

aten = torch.ops.aten

# From this many multiplications on, oneDNN's float32 product beats the default one, which is half as fast on AMD.
LARGE_PRODUCT = 2_000_000
HAS_ONEDNN = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")

SMALL_BYTES = 1 << 20
# These hand a tensor's values to Python without calling a kernel.
_READS = ("tolist", "numpy", "__array__", "__dlpack__")


class _Line(NamedTuple):
    results: list[str]  # none for a kernel that works in place
    call: str
    operands: list[str]


class Recorder(TorchDispatchMode):
    """Tensors that were made outside the call, such as weights, are kept by reference."""

    def __init__(self, recording: bool) -> None:
        super().__init__()
        self.recording = recording  # turned off by the first thing that a replay could not repeat
        self.used_onednn = False
        self._outside: dict[int, torch.UntypedStorage] = {}  # the memory that the call did not allocate, by address
        self._written: set[int] = set()
        self._lines: list[_Line] = []
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._bases: dict[str, tuple[str, tuple[Any, ...]]] = {}  # each tensor's base tensor, and that base's geometry
        self._seen: list[Any] = []  # kept alive, so that no id is used twice

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # True would import torch._dynamo, which takes a second

    def call(self, function: Callable[..., Any], inputs: list[Tensor]) -> Any:
        with self, _StopOnReads(self):
            return function(*inputs)

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _is_large_product(func, args, kwargs):
            self.used_onednn = True
            *bias, left, right = args
            weight = self.__torch_dispatch__(aten.t.default, types, (right,))
            func, args = torch.ops.mkldnn._linear_pointwise.default, (left, weight, *(bias or [None]), "none", [], "")
        outputs = func(*args, **kwargs)
        if self.recording:
            try:
                self._record(func, args, kwargs, outputs)
            except Exception:  # the call must go on even if recording fails, or an update would be left half done
                self.recording = False
        return outputs

    def state(self) -> list[Tensor]:
        """As bytes, the memory that a replay may change. Batch norm, for one, does not declare all that it writes."""
        return [
            torch.empty(0, dtype=torch.uint8).set_(memory)
            for address, memory in self._outside.items()
            if address in self._written or memory.nbytes() <= SMALL_BYTES
        ]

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
        return torch.inference_mode()(scope.pop("replay"))  # or the function and its globals would hold each other

    def _record(self, func: Any, args: Any, kwargs: Any, outputs: Any) -> None:
        results = list(_leaves(outputs))
        writes = func._schema.is_mutable and torch.Tag.inplace_view not in func.tags
        if not _can_be_repeated(func, args, results):
            self.recording = False
        elif not writes and args and all(_is_view(result, args[0]) for result in results):
            for view in results:
                self._record_view(view, self._name(args[0]))
        else:
            self._record_kernel(func, args, kwargs, () if writes else outputs)
        if writes:
            self._written.update(each.untyped_storage().data_ptr() for each in _tensors(args, kwargs))

    def _record_kernel(self, func: Any, args: Any, kwargs: Any, outputs: Any) -> None:
        operands = [self._name(each) for each in _tensors(args, kwargs)]
        listed = [*map(self._name, args), *(f"{key}={self._name(each)}" for key, each in kwargs.items())]
        call = f"{self._name(func._op)}({', '.join(listed)})"
        results = [self._record_result(each) for each in _leaves(outputs)]
        is_list_of_one = len(results) == 1 and isinstance(outputs, list)
        self._lines.append(_Line(results, f"{call}[0]" if is_list_of_one else call, operands))

    def _record_view(self, view: Tensor, of: str) -> None:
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

    def _record_result(self, result: Tensor | None) -> str:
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
            if isinstance(value, Tensor):
                self._outside[value.untyped_storage().data_ptr()] = value.untyped_storage()
        return self._names[id(value)]

    def _bind(self, value: Any, name: str | None = None) -> str:
        self._seen.append(value)
        self._names[id(value)] = name = name or f"v{len(self._seen)}"
        return name


class _StopOnReads(TorchFunctionMode):
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", None) in _READS:
            self._recorder.recording = False
        return func(*args, **kwargs or {})


def _can_be_repeated(func: Any, args: Any, results: list[Any]) -> bool:
    """False if the kernel returns a Python value, is random, or has a data-dependent shape, as masking does."""
    if torch.Tag.nondeterministic_seeded in func.tags:
        return False
    if func is aten.index.Tensor:
        return all(index.dtype not in (torch.bool, torch.uint8) for index in _tensors(args[1], {}))
    are_tensors = all(result is None or isinstance(result, Tensor) for result in results)
    return are_tensors and torch.Tag.dynamic_output_shape not in func.tags


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple):
        for each in value:
            yield from _leaves(each)
    else:
        yield value


def _tensors(args: Any, kwargs: Any) -> list[Tensor]:
    return [each for each in _leaves((args, *kwargs.values())) if isinstance(each, Tensor)]


def _is_view(result: Tensor | None, of: Any) -> bool:
    alike = result is not None and isinstance(of, Tensor) and result.dtype == of.dtype
    return alike and result.untyped_storage() is of.untyped_storage()  # type: ignore[union-attr]


def _geometry(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(tensor.shape), tensor.stride(), tensor.storage_offset()


def _is_large_product(func: Any, args: Any, kwargs: Any) -> bool:
    if not (func is aten.mm.default or (func is aten.addmm.default and args[0].ndim == 1 and not kwargs)):
        return False
    left, right = args[-2:]
    return HAS_ONEDNN and left.dtype == torch.float32 and left.numel() * right.shape[1] >= LARGE_PRODUCT
