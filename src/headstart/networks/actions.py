"""Matching the actions of two tasks: by name, or by position where one has no names."""

from collections.abc import Sequence

from headstart.envs.task import Task
from headstart.errors import UsageError


def matching_actions(theirs: Sequence[str], ours: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs of (our index, their index) for the same action."""
    if by_position(theirs, ours):
        return [(index, index) for index in range(min(len(ours), len(theirs)))]
    return [(index, theirs.index(action)) for index, action in enumerate(ours) if action in theirs]


def by_position(theirs: Sequence[str], ours: Sequence[str]) -> bool:
    """The user's own matching gives a source the task's names, which may be its numbers in another order."""
    return (_unnamed(theirs) and _unnamed(ours)) or (_unnamed(theirs) != _unnamed(ours) and not {*theirs} & {*ours})


def match_actions(name: str, theirs: Sequence[str], task: Task, given: bool = False) -> str:
    """Say how a source's actions meet a task's, or refuse. With `given`, the user's map has renamed them."""
    ours, pairs = task.actions, matching_actions(theirs, task.actions)
    if not pairs:
        raise UsageError(
            f"{name} has the actions {', '.join(theirs)}, and {task.name} has {', '.join(ours)}. They have none in "
            "common. Say which are the same with --set action_map=OURS:THEIRS,..."
        )
    if given or not by_position(theirs, ours):
        how = "as given" if given else "by name"
        return f"matched {how} ({len(pairs)} of {len(ours)}: {', '.join(ours[index] for index, _ in pairs)})"
    if len(theirs) == len(ours):
        return f"matched by index ({len(ours)} actions)"
    return f"matched by position (the first {len(pairs)}; it has {len(theirs)}, and the task has {len(ours)})"


def union_of_actions(tasks: Sequence[Task]) -> tuple[str, ...]:
    """A head that spans several tasks."""
    if any(_unnamed(task.actions) for task in tasks):
        return tuple(map(str, range(max(len(task.actions) for task in tasks))))
    return tuple(dict.fromkeys(action for task in tasks for action in task.actions))


def _unnamed(actions: Sequence[str]) -> bool:
    return all(action == str(index) for index, action in enumerate(actions))
