"""Setting a network to a task whose spaces have changed. It stays the same function of what the two share."""

import copy
import re
from collections.abc import Mapping, Sequence

import numpy as np
import torch

from headstart.envs.observations import FRAME, FrameFormat
from headstart.envs.spaces import KeyPath, flat_size
from headstart.envs.task import Task
from headstart.errors import UsageError, unknown
from headstart.networks.actions import by_position, matching_actions
from headstart.networks.network import Network
from headstart.networks.normaliser import Normaliser

Places = dict[int, int]  # for each of the task's features or actions that the source has too, its place there


@torch.no_grad()
def reading_vectors_of(task: Task, network: Network, given: Sequence[str] = ()) -> tuple[Network, str | None]:
    """Also gives a few words on how the features were matched, if they differ in more than the order of their keys."""
    array, known = "vector" if task.frames.is_picture else FRAME, network.tasks[0]
    ours, theirs = task.formats.get(array), known.formats.get(array)
    if given and not (ours and theirs):
        raise UsageError("feature_map matches the entries of vectors, and the task or its source has only pictures.")
    if not ours or known.frames.is_picture != task.frames.is_picture:
        return network, None
    if theirs and list(ours.parts.items()) == list(theirs.parts.items()) and not given:
        return network, None
    places, how = _matching_features(theirs, ours, given) if theirs else ({}, "by name")
    if not (places or task.frames.is_picture):
        return network, None
    if any(column.spec.user_module for column in network.all_columns):
        raise UsageError(
            "An encoder of your own reads a Dict's parts by place, so they must be the same, in one order."
        )
    adapted = Network.from_specs([column.spec.reading(array, ours) for column in network.all_columns])
    adapted.to(network.top.value_scale.device)
    old, our_places, their_places = network.state_dict(), list(places), list(places.values())
    # Whatever has an entry for each feature. A new one's are zeros, and one that is gone counts as being at its mean.
    normalisers = [each for each in adapted.modules() if isinstance(each, Normaliser) and each.frames == ours]
    by_feature = [buffer for each in normalisers for buffer in each.buffers()]
    by_feature += [column.input_layer(array).weight for column in adapted.all_columns]
    for name, tensor in adapted.state_dict(keep_vars=True).items():
        tensor.zero_()
        if name in old and any(tensor is each for each in by_feature):
            rows = tensor.view(-1, *ours.shape)
            rows[:, our_places] = old[name].reshape(len(rows), -1)[:, their_places].to(rows)
        elif name in old:
            tensor.copy_(old[name])
    words = {place for path, span in _spans(ours).items() if ours.parts[path]["type"] == "Text" for place in span}
    added = sorted(set(range(ours.shape[0])) - {*places} - words)
    gone = (theirs.shape[0] if theirs else 0) - len({*their_places})
    for normaliser in normalisers:
        normaliser.unfitted = added
    told = f"matched {how} ({len(places)} shared, {len(added)} new, {gone} gone)"
    return adapted, told if added or gone or how != "by name" else None


def with_actions_of(task: Task, network: Network, given: Sequence[str]) -> Network:
    """A copy whose actions have the names of those of the task that the user matches them to."""
    theirs, ours = network.top.spec.actions, task.actions
    our_names, their_names = ({name: range(i, i + 1) for i, name in enumerate(each)} for each in (ours, theirs))
    places = _given_places("action_map", given, our_names, their_names)
    places = _joined({} if by_position(theirs, ours) else dict(matching_actions(theirs, ours)), places)
    renamed = {name: f"former {name}" for name in theirs} | {theirs[old]: ours[new] for new, old in places.items()}
    *frozen, top = copy.deepcopy(network).all_columns
    if top.spec.laterals == "frozen":
        raise UsageError("action_map cannot be used on an agent with laterals=frozen, which matches actions by name.")
    names = tuple(renamed.values())
    tasks = tuple(each.model_copy(update={"actions": names}) for each in top.spec.tasks)
    top.spec = top.spec.model_copy(update={"actions": names, "tasks": tasks})
    adapted = Network([*frozen, top]).to(top.value_scale.device)
    adapted.normalisers = network.normalisers
    return adapted


def _matching_features(theirs: FrameFormat, ours: FrameFormat, given: Sequence[str]) -> tuple[Places, str]:
    their_spans, our_spans = _spans(theirs), _spans(ours)
    by_name, by_place = Places(), Places()
    for path in (path for path in ours.parts if path in theirs.parts):
        found = by_name if path and ours.parts[path] == theirs.parts[path] else by_place
        found.update(_within_part(theirs, ours, path))
    if given:
        our_names, their_names = (
            {".".join(map(str, path)): span for path, span in spans.items() if path} | {"all": range(each.shape[0])}
            for spans, each in ((our_spans, ours), (their_spans, theirs))
        )
        return _joined(by_name, _given_places("feature_map", given, our_names, their_names)), "as given"
    if not (by_name or by_place) and all(
        part["type"] == "Box" for each in (ours, theirs) for part in each.parts.values()
    ):
        by_place = {place: place for place in range(min(ours.shape[0], theirs.shape[0]))}
    return by_name | by_place, " and ".join(["by name"] * bool(by_name) + ["by position"] * bool(by_place))


def _within_part(theirs: FrameFormat, ours: FrameFormat, path: KeyPath) -> Places:
    """Entries match by their index along each axis, and the one-hots of a discrete part by the value that they mean."""
    if theirs.parts[path]["type"] != ours.parts[path]["type"]:
        return {}

    def meanings(frames: FrameFormat) -> dict[tuple[int, ...], int]:
        part, span = frames.parts[path], _spans(frames)[path]
        if "n" not in part:
            return dict(
                zip(
                    np.ndindex(*[side for side in part.get("shape", [len(span)]) if side > 1] or [1]), span, strict=True
                )
            )
        entries = enumerate(zip(np.ravel(part["start"]), np.ravel(part["n"]), strict=True))
        return dict(zip([(entry, start + i) for entry, (start, n) in entries for i in range(n)], span, strict=True))

    known = meanings(theirs)
    return {place: known[meaning] for meaning, place in meanings(ours).items() if meaning in known}


def _spans(frames: FrameFormat) -> dict[KeyPath, range]:
    """Where each part lies in the vector."""
    spans, end = {}, 0
    for path, part in frames.parts.items():
        spans[path] = range(end, end := end + flat_size(part))
    return spans


def _given_places(setting: str, pairs: Sequence[str], ours: Mapping[str, range], theirs: Mapping[str, range]) -> Places:
    """Each of `pairs` is OURS:THEIRS, and each side a name, an index or a range such as 2-9."""

    def span(text: str, names: Mapping[str, range], whose: str) -> range:
        if not (numbers := re.fullmatch(r"(\d+)(?:-(\d+))?", text)):
            if text not in names:
                raise unknown(f"name in {setting}, for the {whose}:", text, names)
            return names[text]
        found, count = (
            range(int(numbers[1]), int(numbers[2] or numbers[1]) + 1),
            max(each.stop for each in names.values()),
        )
        if not found or found.stop > count:
            raise UsageError(f"{setting} has {text}, and the {whose}'s places run from 0 to {count - 1}.")
        return found

    places: list[tuple[int, int]] = []
    for pair in pairs:
        if len(sides := [side.strip() for side in pair.split(":")]) != 2:
            raise UsageError(
                f"{setting} has {pair!r}. Write each pair as OURS:THEIRS, such as 4:2, 2-9:0-7 or speed:v."
            )
        new, old = span(sides[0], ours, "task"), span(sides[1], theirs, "source")
        if len(new) != len(old):
            raise UsageError(f"{setting} has {pair}, which matches {len(new)} places to {len(old)}.")
        places += zip(new, old, strict=True)
    if any(len(set(side)) < len(places) for side in zip(*places, strict=True)):
        raise UsageError(f"{setting} matches a place twice.")
    return dict(places)


def _joined(by_name: Places, given: Places) -> Places:
    taken = set(given.values())
    return {new: old for new, old in by_name.items() if old not in taken} | given
