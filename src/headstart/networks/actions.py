"""Matching the actions of two tasks: by name, or by index where one has no names and the counts are equal."""

from collections.abc import Sequence

from headstart.envs.task import Task
from headstart.errors import UsageError


def matching_actions(theirs: Sequence[str], ours: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of (our index, their index) for the same action."""
    if _unnamed(theirs) or _unnamed(ours):
        return [(index, index) for index in range(len(ours))] if len(theirs) == len(ours) else []
    return [(index, theirs.index(action)) for index, action in enumerate(ours) if action in theirs]


def match_actions(name: str, theirs: Sequence[str], task: Task) -> str:
    """Say how a source's actions meet a task's, or refuse."""
    ours = task.actions
    both_sides = f"{name} has the actions {', '.join(theirs)}, and {task.name} has {', '.join(ours)}"
    if _unnamed(theirs) or _unnamed(ours):
        if len(theirs) != len(ours):
            raise UsageError(f"{both_sides}. Actions without names match by index, so their counts must be equal.")
        return f"matched by index ({len(ours)} actions)"
    shared = [action for action in ours if action in theirs]
    if not shared:
        raise UsageError(f"{both_sides}. They have none in common.")
    return f"matched by name ({len(shared)} of {len(ours)}: {', '.join(shared)})"


def union_of_actions(tasks: Sequence[Task]) -> tuple[str, ...]:
    """A head that spans several tasks."""
    if any(_unnamed(task.actions) for task in tasks):
        for task in tasks:
            match_actions(tasks[0].name, tasks[0].actions, task)
        return tuple(map(str, range(len(tasks[0].actions))))
    return tuple(dict.fromkeys(action for task in tasks for action in task.actions))


def _unnamed(actions: Sequence[str]) -> bool:
    return actions[0] == "0"
