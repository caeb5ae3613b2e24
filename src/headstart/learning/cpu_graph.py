"""The CPU's counterpart of a CUDA graph: record the kernels of one call, and from then on run only those.

A replay skips the Python of modules and losses, and all of autograd. It needs no compiler. It is only an accelerator:
where recording fails, or a replay differs from the call, the function itself is called.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

# The first call fills caches. The second is recorded, and the third checks that recording on other inputs.
RECORDED_CALL, CHECKED_CALL = 2, 3


class CpuGraph:
    def __init__(self) -> None:
        self.replay: Callable[[], Any] | None = None
        self._calls = 0
        self._unchecked: Callable[[], Any] | None = None
        self._state: list[Tensor] = []  # as bytes
        self._uses_onednn = False

    def call(self, function: Callable[..., Any], inputs: list[Tensor]) -> Any:
        """Call the function while there is no `replay`. A trial replay is undone, so the effects happen only once."""
        from headstart.learning.cpu_recorder import Recorder  # this import may fail in another release of torch

        self._calls += 1
        if self._calls > CHECKED_CALL and not self._uses_onednn:
            return function(*inputs)
        replayed = self._try_replay()
        # Every call goes through a recorder, so that a resumed run has the same kernels throughout.
        recorder = Recorder(recording=self._calls in (RECORDED_CALL, CHECKED_CALL))
        output = recorder.call(function, inputs)
        self._uses_onednn |= recorder.used_onednn
        unchecked, self._unchecked = self._unchecked, None
        if recorder.recording and (output is None or isinstance(output, Tensor)):
            with suppress(Exception):
                if self._calls == RECORDED_CALL:
                    self._unchecked, self._state = recorder.program(output), recorder.state()
                elif replayed is not None and _are_equal(replayed, [*_as_bytes(output), *self._state]):
                    self.replay = unchecked
        return output

    def _try_replay(self) -> list[Tensor] | None:
        """Run the unchecked recording, and return its output and state as bytes. The state is then restored."""
        if self._unchecked is None:
            return None
        before = [each.clone() for each in self._state]
        try:
            return [each.clone() for each in (*_as_bytes(self._unchecked()), *self._state)]
        except Exception:
            return None
        finally:
            for each, content in zip(self._state, before, strict=True):
                if not torch.equal(each, content):  # memory that the call only reads may be read-only
                    each.numpy()[:] = content.numpy()


@cache
def cpu_graphs_work() -> bool:
    """Whether this release of torch records and replays a small update rightly. It takes a few milliseconds."""
    graph = CpuGraph()

    def recorded(update: Callable[..., Tensor], inputs: list[Tensor]) -> Tensor:
        return graph.replay() if graph.replay else graph.call(update, inputs)

    try:
        with torch.inference_mode(False), torch.enable_grad():
            ours, plain = _small_updates(recorded), _small_updates(lambda update, inputs: update(*inputs))
        return graph.replay is not None and torch.allclose(ours, plain, rtol=1e-3, atol=1e-4)
    except Exception:
        return False


def _small_updates(call: Callable[[Callable[..., Tensor], list[Tensor]], Tensor]) -> Tensor:
    """Updates that use each of the recorder's special cases: large products, views, gradients and in-place writes."""
    random = torch.Generator().manual_seed(0)
    rows, weight = torch.randn(2, 128, 128, generator=random, dtype=torch.float32, device="cpu").unbind()
    weight, bias = weight.clone().requires_grad_(), rows[0].clone()

    def update(rows: Tensor) -> Tensor:
        left, right = F.linear(rows, weight, bias).chunk(2, dim=1)
        (gradient,) = torch.autograd.grad((left * right).mean(), weight)
        weight.detach()[1:].sub_(gradient[1:])
        return left.detach().mean(0)

    outputs = [call(update, [rows.add_(0.1)]) for _ in range(CHECKED_CALL + 1)]
    return torch.cat([*outputs, weight.detach().ravel()])


def _as_bytes(output: Tensor | None) -> list[Tensor]:
    return [] if output is None else [output.detach().ravel().contiguous().view(torch.uint8)]


def _are_equal(ours: list[Tensor], theirs: list[Tensor]) -> bool:
    return len(ours) == len(theirs) and all(map(torch.equal, ours, theirs))
