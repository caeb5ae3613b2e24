"""Gymnasium spaces as JSON, so that an agent can read observations with no env at hand."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from headstart.errors import UsageError


def describe_space(space: Space[Any], where: str = "The observation") -> dict[str, Any]:
    """Just enough to flatten an observation: bounds are left out."""
    match space:
        case spaces.Box() | spaces.MultiBinary():
            return {"type": "Box", "shape": list(space.shape)}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [describe_space(part, f"{where}[{i}]") for i, part in enumerate(space)]}
        case spaces.Dict():
            parts = [[key, describe_space(part, f"{where}[{key!r}]")] for key, part in space.items()]
            return {"type": "Dict", "parts": parts}
    raise UsageError(
        f"{where} is a {type(space).__name__} space, which has no fixed size that a network could read. Drop or "
        "convert it with gymnasium.wrappers.FilterObservation or TransformObservation."
    )


def rebuild_space(description: dict[str, Any]) -> Space[Any]:
    match description["type"]:
        case "Box":
            return spaces.Box(-np.inf, np.inf, tuple(description["shape"]), np.float32)
        case "Discrete":
            return spaces.Discrete(description["n"], start=description["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(description["n"], start=description["start"])
        case "Tuple":
            return spaces.Tuple(map(rebuild_space, description["parts"]))
        case _:
            return spaces.Dict([(key, rebuild_space(part)) for key, part in description["parts"]])
