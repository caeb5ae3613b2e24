"""How long a study's runs are."""

from typing import Any

from headstart.envs.task import Task
from headstart.settings.presets import scaled_down
from headstart.settings.schema import Settings

FEWEST_STEPS = 10
SHORTEST_GAME_CAP = 100


def shortened(settings: Settings, task: Task, steps: int) -> dict[str, Any]:
    """The settings to give for a run of fewer steps, with its phases, memory and evaluation cut down to match."""
    steps = max(steps, min(FEWEST_STEPS, settings.steps))
    values = scaled_down(settings, steps)
    # Episodes do not get shorter with the run, so without these two, evaluation would be nearly all of the work.
    shortest_period = 10_000 if task.kind == "atari" else 100
    values["eval_every"] = max(values["eval_every"], min(settings.eval_every, shortest_period))
    values["max_episode_steps"] = min(settings.max_episode_steps, max(steps, task.time_limit or SHORTEST_GAME_CAP))
    # Room for every step and for the first frame of every episode, so that nothing more is evicted.
    for name, played in (("replay_size", steps), ("distill_replay_size", values["distill_steps"])):
        values[name] = min(getattr(settings, name), 2 * played + smallest_replay(settings))
    return values


def smallest_replay(settings: Settings) -> int:
    return max(settings.batch_size, settings.num_envs * (settings.n_step + settings.frame_stack))
