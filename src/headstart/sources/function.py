"""A source that is a function of the env's own observation: a rule, or another library's model."""

import inspect
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, cast

import numpy as np
from torch import Tensor

from headstart import storage
from headstart.envs import atari
from headstart.envs.actions import Masked
from headstart.envs.batch import EnvBatch, Observed
from headstart.envs.observations import FRAME, Observation
from headstart.envs.task import Task
from headstart.errors import RunError, UsageError
from headstart.learning.device import Compute
from headstart.learning.policies import TEACHER_LOGITS, Decision, Policy
from headstart.networks.network import MISSING_ACTION
from headstart.training.sources import Source

CHOSEN_LOGIT = 8.0  # the others are 0

# From an observation, and its legal actions if it has a mask, to an action or to a score for each.
Function = Callable[[Any, np.ndarray | None], Any]


@dataclass
class FunctionSource(Source):
    name: str
    function: Function
    fingerprint: str
    offers = ("policy",)

    def digest(self) -> str:
        return storage.digest(self.fingerprint, {})

    def policy(self, task: Task, compute: Compute, temperature: float) -> tuple[Policy, str]:
        return FunctionPolicy(self, task), "the task's own"

    def tried_on(self, task: Task) -> Self:
        """Refuse it now, and not in the middle of a run, if it cannot play."""
        policy = FunctionPolicy(self, task)
        with closing(EnvBatch(task, 1, 0, stack=policy.stack, max_steps=1)) as envs:
            envs.start()
            try:
                policy.decide(envs.observed(), 0, np.random.default_rng(0))
            except RunError as error:
                raise UsageError(str(error)) from error.__cause__
        self.task = task
        return self


class FunctionPolicy(Policy):
    """Scores may be values, logits or chances, in any unit, so only the best legal action is taken from them."""

    def __init__(self, source: FunctionSource, task: Task) -> None:
        self._source, self._task, self._actions = source, task, task.action_space
        self.stack, self.extras = atari.STACK if task.kind == "atari" else 1, {TEACHER_LOGITS: len(task.actions)}

    def decide(self, observation: Observation, step: int, rng: np.random.Generator) -> Callable[[], Decision]:
        is_atari = self._task.kind == "atari"
        own = observation[FRAME][:, -atari.STACK :, ..., 0].copy() if is_atari else cast(Observed, observation).own
        logits = np.stack([self._logits(*each) if isinstance(each, Masked) else self._logits(each) for each in own])
        return lambda: Decision(logits.argmax(1), np.zeros(len(logits), bool), {TEACHER_LOGITS: logits})

    def _logits(self, observation: Any, legal: np.ndarray | None = None) -> np.ndarray:
        name, task = self._source.name, self._task
        try:
            answer = self._source.function(observation, legal)
        except Exception as error:
            raise RunError(f"The source {name} failed on an observation of {task.name}: {error!r}") from error
        logits = np.zeros(len(task.actions), np.float32)
        try:
            numbers = np.ravel(answer.detach().cpu() if isinstance(answer, Tensor) else answer).astype(float)
            if len(numbers) == len(logits) != len(self._actions.sizes) and not np.isnan(numbers).any():
                best = int(np.where(True if legal is None else legal, numbers, -np.inf).argmax())
            else:
                best = self._actions.index(numbers)
        except (TypeError, ValueError):
            raise RunError(
                f"The source {name} gave {answer!r:.80}, which is neither an action of {task.name} nor a score for "
                f"each of its {len(logits)} actions."
            ) from None
        logits[best] = CHOSEN_LOGIT
        return logits if legal is None else np.where(legal, logits, np.float32(MISSING_ACTION))


def source_of_code(code: Any, task: Task, name: str | None = None) -> FunctionSource:
    """Of a callable, or of an object with `predict`."""
    plain = code.func if isinstance(code, partial) else code
    described = plain if inspect.isroutine(plain) else type(plain)
    own_name = f"{described.__module__}:{described.__name__}"
    if isinstance(code, type) or not (callable(code) or hasattr(code, "predict")):
        raise UsageError(f"The source {name or code.__name__} is neither a function nor an object with `predict`.")
    text = ""
    with suppress(OSError, TypeError):  # there is none for what was typed at a prompt
        text = inspect.getsource(plain) if plain is described else ""
    function = _predicting(code) if hasattr(code, "predict") else lambda observation, legal: code(observation)
    return FunctionSource(name or own_name, function, f"{described.__name__} {text}").tried_on(task)


def _predicting(model: Any) -> Function:
    if hasattr(model, "n_features_in_"):  # scikit-learn's models take a table
        return lambda observation, legal: model.predict(np.reshape(observation, (1, -1)))
    takes = inspect.signature(model.predict).parameters

    def predict(observation: Any, legal: np.ndarray | None) -> Any:
        options = {"deterministic": True, "action_masks": legal}
        answer = model.predict(observation, **{name: value for name, value in options.items() if name in takes})
        has_state = isinstance(answer, tuple) and len(answer) == 2 and not np.isscalar(answer[1])
        return answer[0] if has_state else answer  # as Stable-Baselines3 gives one

    return predict
