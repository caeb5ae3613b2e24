"""From stored format version 1 to the current one. Nothing else knows what version 1 looked like."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

Document = dict[str, Any]
Arrays = dict[str, np.ndarray]


def from_version_1(path: Path, kind: str, document: Document, arrays: Arrays) -> None:
    """Change a file's content, as it was read, in place."""
    if kind == "run":
        document["settings"]["scale_rewards"] = False
        for task in document["tasks"]:
            task["frames"]["covers_padding"] = True
    elif kind == "agent":
        _add_normalisers(arrays, "", document["columns"])
        for index in range(len(document["columns"])):
            arrays[f"columns.{index}.value_scale"] = np.ones((), np.float32)
            arrays[f"columns.{index}.reward_size"] = np.zeros((), np.float32)
        arrays |= {_fitted(name): array for name, array in arrays.items() if name.endswith(".gain")}
    elif kind == "checkpoint":
        _checkpoint(path.parent.parent, document["state"], arrays)


def _checkpoint(run: Path, state: Document, arrays: Arrays) -> None:
    config = json.loads((run / "config.json").read_text(encoding="utf-8-sig"))
    components = state["components"] = state.pop("parts")
    training = components["training"]
    state["phase"] = _phase_label(config, components, state["phase"])
    training["evaluator"] = training.pop("judge") | dict.fromkeys(("score_error", "score_episodes", "episodes"))
    training["recent_infos"] = []
    # A checkpoint does not describe its networks, but the agent file beside it does.
    for name, network in (("training.network", training["network"]), ("teacher", components.get("teacher"))):
        if network:
            is_described = name != "teacher" and (run / "agent.safetensors").exists()
            count = len({key.split(".")[1] for key in network})
            columns = _columns_in(run / "agent.safetensors") if is_described else [{"tasks": []}] * count
            added = _add_normalisers(arrays, f"parts.{name}.", columns)
            network |= {key: {"$array": f"parts.{name}.{key}"} for key in added}
    for loop in filter(None, (training["loop"], components.get("practice_data"), components.get("distillation"))):
        regressors = (loop["learner"] or {}).get("regressors", {})
        for task, actor in enumerate(loop["actors"]):
            _actor(actor, arrays, len(arrays[regressors[f"{task}.bias"]["$array"]]) if regressors else 0)
        if loop["learner"]:
            _learner(loop["learner"], len(loop["actors"]))
    if "practice" in components:
        _learner(components["practice"], 1)
    _add_fitted_gains(components)


def _actor(actor: Document, arrays: Arrays, feature_count: int) -> None:
    """Its `notes` were a teacher's logits and then its features, and an observation was one array."""
    notes, replay = actor.pop("notes")["$array"], actor["replay"]
    parts = np.split(arrays[notes], [arrays[notes].shape[1] - feature_count], axis=1)
    extras = {name: part for name, part in zip(("teacher_logits", "teacher_features"), parts, strict=True) if part.size}
    arrays |= {f"{notes}.{name}": part for name, part in extras.items()}
    references = {name: {"$array": f"{notes}.{name}"} for name in extras}
    actor["decision"] = {"actions": actor["actions"], "exploratory": actor["exploring"], "extras": references}
    replay |= {"frames": {"frame": replay["frames"]}, "episode_begins": replay.pop("game_begins")}
    replay["novelty"] = replay.get("novelty") and replay["novelty"] | {"rewards_found": 0, "search_steps": 0}
    actor["envs"] = actor["games"] and actor["games"] | {"stacks": {"frame": actor["games"]["stacks"]}}


def _learner(learner: Document, tasks: int) -> None:
    """There was a learner for each loss."""
    learner["means"] = {}
    learner["samplers"] = [learner.pop("priorities", None) or {} for _ in range(tasks)]
    if "target" in learner:
        learner["terms"] = {"td": {"target": learner["target"], "syncs": learner["syncs"], "reward_scale": None}}
    elif "model" in learner:
        learner["terms"] = {"dynamics": {"model": learner["model"]}}
    else:
        learner["terms"] = {"features": {"regressors": learner["regressors"]}} if learner["regressors"] else {}


def _phase_label(config: Document, components: Document, index: int) -> str | None:
    """A phase was stored by its place in its method's list. None starts the list again."""
    settings, method = config["settings"], config["method"]
    distil = ["fit_student_normalisers", "distil", "save_student", "release_distillation"] * ("student" in components)
    nested = distil + ["freeze_student"] * (bool(distil) and not settings["random_columns"])
    starts = {"finetune": ["copy_weights"], "actor-mimic": [*distil, "copy_weights"], "nested": nested}
    starts |= {name: [] for name in ("dqn", "practice", "iterative-practice", "progressive", "kickstart", "distill")}
    if method not in starts:  # a user's own, whose first phases are unknown
        if not components["training"]["loop"]["steps"]:
            return None
        if "practice" not in components:
            return "training"
        done = (components["practice"]["updates"] - settings["practice_updates"]) // settings["iteration_updates"]
        return f"iteration {min(done + 1, settings['iterations'])}".removesuffix(" 1")
    labels = [*starts[method], "fit_normalisers", *["sync_target"] * (method != "distill")]
    if settings["practice"] != "none" and method != "distill":
        labels += ["take_over"] if config["practice_from"] else ["collect", "to_practice", "practice"]
        labels += ["review_practice", "end"][: 1 + config["practice_only"]]
        if not config["practice_only"]:
            labels += ["from_practice", *["lock_encoder"] * settings["lock_practised"]]
            iterations = settings["iterations"] * (settings["practice"] == "iterative")
            labels += [*["iteration", "to_practice", "practice", "from_practice"] * iterations, "release_practice"]
    label = [*labels, "training"][index]
    return f"{label} {labels[:index].count(label) + 1}".removesuffix(" 1")


def _add_fitted_gains(state: Document) -> None:
    for name, part in list(state.items()):
        if name.endswith(".gain"):
            state[_fitted(name)] = part
        elif isinstance(part, dict):
            _add_fitted_gains(part)


def _fitted(name: str) -> str:
    return f"{name.removesuffix('gain')}fitted_gain"


def _add_normalisers(arrays: Arrays, prefix: str, columns: list[Document]) -> list[str]:
    """A frozen column used its own statistics on a task that it was trained on, and otherwise the top column's."""
    *frozen, top = columns
    target, added = [(task["identity"], task["frames"]) for task in top["tasks"]], []
    for index, column in enumerate(frozen):
        tasks = enumerate(column["tasks"])
        own = [i for i, task in tasks if (task["identity"], task["frames"]) in target and column["scaling"] == "centre"]
        used = f"columns.{index}.statistics.{own[0]}" if own else f"columns.{len(frozen)}.statistics.0"
        for name in ("mean", "gain"):
            added.append(f"normalisers.{index}.{name}")
            arrays[prefix + added[-1]] = arrays[f"{prefix}{used}.{name}"]
    return added


def _columns_in(agent_file: Path) -> list[Document]:
    with safetensors.safe_open(agent_file, "numpy") as file:
        return json.loads(file.metadata()["headstart"])["columns"]
