"""The `fast` and `paper` recipes for each kind of task."""

from collections.abc import Mapping
from typing import Any, Literal

from headstart.errors import UsageError, unknown
from headstart.settings.schema import Length, MethodSettings, Settings, marked, validate

Kind = Literal["atari", "maze", "image", "grid", "vector"]
Values = dict[str, Any]

PRESETS = ("fast", "paper")

# What both presets have for a kind of task, where that is not the schema's value.
_SHARED: dict[Kind, Values] = {
    "vector": {},
    "grid": {"encoder": "small", "batch_size": 64},
    "image": {"encoder": "nature", "frame_stack": 4, "batch_size": 32, "target_sync_steps": 512, "replay_size": 50_000},
    "maze": {
        "statistics_samples": 500,
        "gamma": 0.95,
        "adam_epsilon": 1e-4,
        "eval_episodes": 1,
        "iteration_steps": 500,
    },
    "atari": {
        "encoder": "nature",
        "frame_stack": 4,
        "batch_size": 32,
        "max_episode_steps": 27_000,
        "clip_rewards": True,
        "greedy_n_step": False,
        "eval_episodes": 6,
    },
}
_FAST_EVERYWHERE: Values = {"practice_adapts": True, "practice_feeds_rl": True, "warm_column": True}
_FAST: dict[Kind, Values] = {
    "vector": {
        "batch_size": 64,
        "steps_per_update": 2,
        "warmup_steps": 500,
        "target_sync_steps": 32,
        "average_steps": 600,
        "gamma": 0.995,
        "action_gap": 0.9,
        "learning_rate": 2.5e-3,
        "epsilon_end": 0.1,
        "epsilon_steps": 2_000,
        "hold_steps": 32,
        "eval_share": 0.2,
    },
    "grid": {
        "encoder": "shallow",
        "layer_norm": False,
        "double_q": False,
        "prioritized": True,
        "batch_size": 32,
        "warmup_steps": 500,
        "target_sync_steps": 192,
        "average_steps": 1_000,
        "n_step": 3,
        "action_gap": 0.6,
        "epsilon_tail": 0.01,  # a teacher is judged at this value, and more would hide its lead where one slip is fatal
        "epsilon_steps": 5_000,
        "hold_steps": 32,
        "eval_share": 0.2,
    },
    "image": {"learning_rate": 5e-4, "average_steps": 2_000, "eval_share": 0.5},
    "maze": {
        "steps": 8_000,  # for 8x8; see `maze_budget`
        "encoder": "light",
        "dueling": False,
        "double_q": False,
        "prioritized": True,
        "batch_size": 32,
        "steps_per_update": 2,
        "warmup_steps": 128,
        "target_sync_steps": 32,
        "n_step": 1,
        "learning_rate": 4e-4,
        "max_grad_norm": None,
        "epsilon_start": 0.4,
        "epsilon_end": 0.4,
        "epsilon_tail": 0.05,
        "epsilon_steps": 2_000,
        "novelty_bonus": 10.0,
        "practice_samples": 5_000,
        "practice_updates": 1_000,
        "iteration_updates": 20,
        "distill_steps": 2_000,
    },
    "atari": {
        "steps": 1_000_000,
        "num_envs": 8,
        "encoder": "slim",
        "double_q": False,
        "prioritized": True,
        "random_shifts": True,
        "steps_per_update": 2,
        "warmup_steps": 1_600,
        "target_sync_steps": 128,
        "average_steps": 1_000,
        "n_step": 3,
        "horizon_steps": 40_000,
        "huber_delta": 1.0,
        "learning_rate": 3e-4,
        "learning_rate_end_ratio": 0.2,
        "adam_epsilon": 1e-5,
        "weight_decay": 0.1,
        "replay_size": 250_000,
        "epsilon_end": 0.01,
        "epsilon_steps": 5_000,
        "hold_steps": 128,
        "eval_share": 1.0,
        "eval_epsilon": 0.001,
        "practice_samples": 30_000,
        "practice_updates": 4_000,
        "practice_learning_rate": 5e-4,
        "iteration_steps": 20_000,
        "distill_steps": 300_000,
        "distill_batch_size": 128,
        "distill_steps_per_update": 8,
        "distill_epsilon": 0.05,
        "temperature": 0.03,
    },
}

# In a grid world many actions change nothing. Under a gamma of 0.99 they are within 1% of the best, which is less than
# the noise of learning, and a greedy agent stands still. Rewards there are rare and frames recur, so novelty pays.
# A network that has been paid for only some colours of key can learn that the others are worthless. Decay resists that.
FOR_CATEGORIES: dict[str, Values] = {
    "fast": {
        "encoder": "cells",
        "gamma": 0.95,
        "weight_decay": 0.5,
        "epsilon_tail": None,
        "hold_steps": 0,
        "novelty_bonus": 0.1,
        "novelty_steps": 50_000,
    },
    "paper": {"encoder": "tiles"},
}

# A few discrete states recur, so they can be counted. Chance usually decides where an action leads, so the updates are
# noisy: long returns add to that noise, and a wide gap would lock in its first mistakes.
MOST_STATES = 10_000
FOR_FEW_STATES: Values = {"n_step": 1, "gamma": 0.99, "action_gap": 0.6, "novelty_bonus": 0.3, "novelty_steps": 30_000}

# Small images are mostly drawn, in flat colours, and the Nature CNN shrinks them to a single position.
LARGEST_SMALL_IMAGE = 64  # pixels a side
FOR_SMALL_IMAGES: Values = {
    "encoder": "light",
    "prioritized": True,
    "n_step": 3,
    "action_gap": 0.6,
    "learning_rate": 1e-3,
    "weight_decay": 0.1,
    "epsilon_end": 0.5,  # an agent that cannot yet see goes in circles, and its replay shows little else
    "epsilon_tail": 0.05,
    "epsilon_steps": 5_000,
    "practice_samples": 30_000,
    "practice_updates": 8_000,
}
# Where one frame suffices, older ones are only more to memorise, and a move that is repeated is wasted.
FOR_STILL_SCENES: Values = {"frame_stack": 1, "break_loops": True, "epsilon_end": 0.1}
HORIZONS_IN_AN_EPISODE, LEAST_GAMMA = 2.5, 0.9

EARLY_EVALUATIONS: Values = {"eval_growth": 0.35}

_PLAIN_DQN: Values = {
    "n_step": 1,
    "double_q": False,
    "dueling": False,
    "layer_norm": False,
    "prioritized": False,
    "huber_delta": 1.0,
    "optimizer": "rmsprop",
    "learning_rate_end_ratio": 1.0,
    "max_grad_norm": None,
    "scaling": "unit",
    "scale_rewards": False,
    "epsilon_start": 1.0,
    "epsilon_end": 0.1,
    "epsilon_tail": None,
    "novelty_bonus": 0.0,
    "laterals": "frozen",
    "temperature": 1.0,
    "distill_batch_size": None,
    "distill_steps_per_update": None,
    "distill_epsilon": 0.1,
    "precision": "float32",
}
_PAPER: dict[Kind, Values] = {
    "vector": {"scaling": "none", "learning_rate": 2.5e-4},
    "grid": {"learning_rate": 2.5e-4},
    "image": {"learning_rate": 2.5e-4},
    "maze": {
        "steps": 150_000,
        "max_episodes": 300,
        "encoder": "nature",
        "batch_size": 50,
        "num_envs": 1,
        "steps_per_update": 2,
        "learning_rate": 1e-3,
        "warmup_steps": 1_000,
        "target_sync_steps": 500,
        "epsilon_steps": 20_000,
        "practice_samples": 10_000,
        "practice_updates": 10_000,
        "practice_learning_rate": 2.5e-4,
        "iterations": 20,
        "iteration_episodes": 20,
        "iteration_updates": 1_000,
        "distill_steps": 10_000,
    },
    "atari": {
        "steps": 10_000_000,
        "learning_rate": 2.5e-4,
        "replay_size": 1_000_000,
        "warmup_steps": 50_000,
        "target_sync_steps": 10_000,
        "epsilon_steps": 1_000_000,
        "eval_every": 250_000,
        "eval_steps": 125_000,
        "eval_epsilon": 0.05,
        "test_episodes": 10,
        "practice_samples": 100_000,
        "practice_updates": 1_000_000,
        "practice_learning_rate": 2.5e-4,
        "iterations": 70,
        "iteration_steps": 300_000,
        "iteration_updates": 100,
        "distill_steps": 4_000_000,
        "distill_learning_rate": 2.5e-4,
    },
}
# Where the practice paper departs from the Nature one, for every method that it compares.
PRACTICE_PAPER_ATARI: Values = {"steps": 20_000_000, "batch_size": 64, "epsilon_tail": 0.01}
_PAPER_BY_PRACTICE: dict[tuple[Kind, str], Values] = {
    ("atari", "once"): PRACTICE_PAPER_ATARI | {"epsilon_steps": 600_000},
    ("atari", "iterative"): PRACTICE_PAPER_ATARI | {"epsilon_steps": 500_000},
    ("maze", "iterative"): {"lock_practised": True},
}

# A setting that is given should hold, so it turns off those of the preset that would override it.
_RIVALS: dict[str, Values] = {
    "steps": {"max_episodes": None},
    "eval_episodes": {"eval_steps": 0, "eval_share": None},
    "n_step": {"horizon_steps": 0},
    "gamma": {"horizon_steps": 0},
    "practice_samples": {"practice_adapts": False},
    "practice_updates": {"practice_adapts": False},
    "iteration_steps": {"iteration_episodes": None},
}


def resolve(
    kind: Kind,
    preset: str,
    given: Mapping[str, Any],
    defaults: Mapping[str, Any] | None = None,
    own: type[MethodSettings] = MethodSettings,
    for_parts: Mapping[str, Any] | None = None,
) -> Settings:
    """The preset, as `for_parts` refines it, and the method's `own` settings; its `defaults`; what the user gave."""
    chosen = {**(defaults or {}), **given}
    if defaults and "practice" in defaults and str(chosen["practice"]).lower() != defaults["practice"]:
        raise UsageError(
            f"This method means practice={defaults['practice']}, and you gave practice={given['practice']}."
        )
    values = _preset(kind, preset, chosen.get("practice")) | dict(for_parts or {})
    steps = _steps(chosen.get("steps", values["steps"]))
    values["schedule_steps"] = steps
    values.setdefault("eval_every", max(steps // 10, 10_000) if kind == "atari" else max(steps // 20, 100))
    for name in _RIVALS.keys() & chosen.keys():
        values |= _RIVALS[name]
    values = Settings().as_dict() | values | own.model_validate(own.presets.get((preset, kind), {})).model_dump()
    if preset == "fast":
        for name, length in marked(Length).items():
            if length.share and values.get(name):
                values[name] = min(values[name], max(int(steps * length.share), length.least))
        values["warmup_steps"] = min(values["warmup_steps"], steps - 1)
        values["replay_size"] = max(values["replay_size"], min(steps // 4, 1_000_000))
    for earlier, later in (("epsilon_start", "epsilon_end"), ("epsilon_end", "epsilon_tail")):
        bound = (values | chosen)[earlier]
        if isinstance(bound, int | float) and values[later] is not None:  # no default makes epsilon rise
            values[later] = min(values[later], max(bound, 0))
    return validate(values | chosen)


def maze_budget(picture_side: int) -> int:
    """The default steps of `fast`: 8k for an 8x8 maze, which is 40 pixels wide, and 32k for a 16x16, which is 64."""
    return round(_FAST["maze"]["steps"] * (picture_side / 40) ** 3 / 4_000) * 4_000


def gamma_within(time_limit: int) -> float:
    """For images. Where episodes are short, a gamma of 0.99 leaves a step too little to cost, beside the noise."""
    return round(min(max(1 - HORIZONS_IN_AN_EPISODE / time_limit, LEAST_GAMMA), Settings().gamma), 3)


def scaled_down(settings: Settings, steps: int) -> Values:
    """The settings to give so that a run of `steps` keeps the proportions of a longer one."""
    ratio = min(1.0, steps / settings.steps)
    values = settings.as_dict()
    scaled = {
        name: max(int(values[name] * ratio), each.least) for name, each in marked(Length).items() if values.get(name)
    }
    return scaled | {"steps": steps, "schedule_steps": max(1, settings.schedule_steps * steps // settings.steps)}


def _preset(kind: Kind, preset: str, practice: Any) -> Values:
    if preset not in PRESETS:
        raise unknown("preset", preset, PRESETS)
    values = {"steps": Settings().steps} | _SHARED[kind]
    if preset == "fast":
        return values | _FAST_EVERYWHERE | _FAST[kind]
    return values | _PLAIN_DQN | _PAPER[kind] | _PAPER_BY_PRACTICE.get((kind, str(practice)), {})


def _steps(value: Any) -> int:
    return validate({"steps": value, "warmup_steps": 0}).steps
