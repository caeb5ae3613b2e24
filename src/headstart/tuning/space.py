"""The settings to search. Ranges lie around the task's own defaults, so that no search needs configuring."""

from collections.abc import Container, Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from headstart.envs.task import Task
from headstart.errors import UsageError, unknown
from headstart.methods.registry import Method
from headstart.settings.schema import MACHINE_SETTINGS, Settings, all_fields, validate
from headstart.settings.values import as_count

Space = dict[str, BaseDistribution]

FACTORS = {"learning_rate": 8, "target_sync_steps": 16, "novelty_bonus": 8}  # each way from the default
PRACTICE_FACTORS = {"practice_learning_rate": 4, "practice_updates": 2}
STUDENT_FACTORS = {"distill_learning_rate": 4, "temperature": 4}
OWN_FACTOR = 4  # for each number that a method declares
CHOICES: dict[str, tuple[Any, ...]] = {
    "gamma": (0.9, 0.95, 0.98, 0.99, 0.995, 0.999),
    "n_step": (1, 3, 5, 10, 20),
    "action_gap": (0.0, 0.5, 0.9),
    "epsilon_end": (0.01, 0.05, 0.1, 0.2),
    "prioritized": (False, True),
}
LEAST_RATIO_FOR_LOG = 10
NEVER_SEARCHED = ("steps", "seed", "max_episodes", "stop_score", "max_episode_steps", *MACHINE_SETTINGS)


def usual_space(defaults: Settings, task: Task, method: Method, fixed: Container[str]) -> Space:
    values = defaults.as_dict()
    factors = FACTORS | dict.fromkeys(method.settings.model_fields, OWN_FACTOR)
    factors |= (PRACTICE_FACTORS if defaults.practice != "none" else {}) | (STUDENT_FACTORS if method.distils else {})
    space: Space = {
        name: _range(values[name], values[name] / factor, values[name] * factor, log=True)
        for name, factor in factors.items()
        if type(values[name]) in (int, float) and values[name] > 0
    }
    # Fewer and larger updates suit noisy tasks. A step's cost grows little, so that no winner is merely slower.
    spans = {
        "epsilon_steps": (defaults.epsilon_steps / 4, max(defaults.epsilon_steps, defaults.steps / 2)),
        "steps_per_update": (defaults.steps_per_update / 2, defaults.steps_per_update * 8),
        "batch_size": (defaults.batch_size / 2, defaults.batch_size * (2 if task.frames.is_image else 8)),
    }
    space |= {name: _range(values[name], *span, log=True) for name, span in spans.items()}
    # Giving gamma or n_step would end their annealing, and a gap misleads where actions are masked.
    unfit = [*(("gamma", "n_step") if defaults.horizon_steps else ()), *(("action_gap",) if task.masked else ())]
    space |= {name: CategoricalDistribution(sorted({*each, values[name]})) for name, each in CHOICES.items()}
    return {name: each for name, each in space.items() if name not in fixed and name not in unfit}


def given_space(search: Mapping[str, Any], defaults: Settings, fixed: Container[str]) -> Space:
    """Each entry is the text `LOW:HIGH`, or a list of values."""
    space: Space = {}
    for name, given in search.items():
        if name not in all_fields():
            raise unknown("setting", name, all_fields())
        if name in NEVER_SEARCHED or name.startswith("eval_"):
            raise UsageError(f"{name} is part of how trials are measured, so it cannot be searched. Set it instead.")
        if name in fixed:
            raise UsageError(f"{name} is both set and searched. Keep one.")
        is_range = isinstance(given, str) and given.count(":") == 1 and "," not in given
        entries = given.split(":" if is_range else ",") if isinstance(given, str) else given
        if not isinstance(entries, list | tuple) or len(entries) < 2:
            raise UsageError(f"The search of {name} should be LOW:HIGH, or two values or more, not {given!r}.")
        read = [as_count(each) if isinstance(each, str) and is_range else each for each in entries]
        values = [validate({name: each}, defaults.as_dict()).as_dict()[name] for each in read]
        if is_range:
            low, high = values
            if not (type(low) in (int, float) and type(high) in (int, float) and low < high):
                raise UsageError(f"The search of {name} should go from a number to a higher one, not {given!r}.")
            space[name] = _range(low, low, high, log=low > 0 and high >= LEAST_RATIO_FOR_LOG * low)
        else:
            space[name] = CategoricalDistribution(
                [",".join(each) if isinstance(each, list) else each for each in values]
            )
    return space


def _range(like: float, low: float, high: float, log: bool) -> BaseDistribution:
    if isinstance(like, int):
        return IntDistribution(max(int(low), log), int(high), log=log)
    return FloatDistribution(low, high, log=log)
