"""From a Gymnasium id to its spec, and to an env."""

import difflib
import re
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from headstart.envs import modules
from headstart.envs.blame import blaming
from headstart.envs.interface import OLD_GYM_CLASS
from headstart.errors import UsageError

# Packages whose ids do not begin with their own name.
_MODULE_OF_FIRST_WORD = {
    **dict.fromkeys(("minigrid", "babyai"), "minigrid"),
    **dict.fromkeys(("highway", "merge", "roundabout", "intersection", "racetrack"), "highway_env"),
    "minatar": "minatar",
}


def find_spec(env_id: str) -> EnvSpec:
    name = modules.import_module_of(env_id)
    if name not in gym.registry:
        _call_plugins(env_id.removesuffix(name).rstrip(":").partition(".")[0])
    if name in gym.registry:
        return gym.registry[name]
    if versions := [spec for spec in gym.registry.values() if spec.id == f"{name}-v{spec.version}"]:
        return max(versions, key=lambda spec: spec.version or 0)
    raise UsageError(f"Unknown env {name!r}. {_advice(env_id.removesuffix(name), name)}")


def make(spec: EnvSpec, arguments: Mapping[str, Any], **extra: Any) -> gym.Env[Any, Any]:
    try:
        return gym.make(spec, **{"disable_env_checker": True, **modules.as_given(arguments), **extra})
    except TypeError as error:
        for name in (*arguments, *extra):
            if f"unexpected keyword argument {name!r}" in str(error):
                raise UsageError(f"{spec.id} takes no env argument {name!r}.") from None
        if "Gym is incompatible with Gymnasium" in str(error):
            raise UsageError(f"{spec.id} {OLD_GYM_CLASS}") from None
        raise


@cache
def _call_plugins(package: str) -> None:
    """Gymnasium no longer calls these itself, and some packages, such as MinAtar, register ids in no other way."""
    for plugin in entry_points(group="gymnasium.envs"):
        if plugin.module.partition(".")[0] == package and plugin.attr:
            with blaming(package):
                plugin.load()()


def _advice(prefix: str, name: str) -> str:
    module = _MODULE_OF_FIRST_WORD.get(re.split(r"[-/]", name)[0].lower())
    if module and not prefix:
        install = "" if modules.source_files(module) else f"run `pip install {module.replace('_', '-')}`, and "
        return f"The package {module} registers such ids when it is imported: {install}give the env as {module}:{name}"
    namespace = name.rpartition("/")[0] or None
    best_last = sorted(gym.registry.values(), key=lambda spec: (spec.namespace == namespace, spec.version or 0))
    by_stem = {_stem(spec.id): spec.id for spec in best_last}
    nearest = difflib.get_close_matches(_stem(name), by_stem, n=1, cutoff=0.8)
    guess = f"Did you mean {prefix + by_stem[nearest[0]]!r}? " if nearest else ""
    if prefix:
        return f"{guess}Importing {prefix[:-1]} does not register that id."
    return f"{guess}If a package or a file of yours registers it, name that module too: MODULE:{name}"


def _stem(env_id: str) -> str:
    """Without the namespace and the version, which make unrelated ids look alike."""
    return re.sub(r"^.*/|-v\d+$", "", env_id).lower()
