"""Whether a wrapper rescaled a model's observations. The zip does not record wrappers, only traces of them."""

import base64
import logging
import pickletools
import re
from itertools import islice
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from headstart.envs.task import Task
from headstart.interchange.sb3.archive import Model

WRAPPER_ADVICE = "If it was trained behind wrappers, give an env that has them: a registered id, or a factory."
_WITH_STATISTICS = (
    "Pickles are never read, so load both yourself and give a function as the source: "
    "lambda observation: model.predict(statistics.normalize_obs(observation), deterministic=True)[0]"
)
_ROUNDING = 1e-4
_MOST_OPCODES = 200  # an array takes about 70


def check_not_rescaled(model: Model, task: Task, space: Space[Any], places: np.ndarray) -> None:
    """`places` gives the index of each of the model's inputs in a flattened stack of frames."""
    if model.is_actor_critic and model.fields.get("_last_original_obs") and not task.frames.is_image:
        raise model.refusal(f"it was trained under VecNormalize, whose statistics are a pickle. {_WITH_STATISTICS}")
    # The model's last observation, and the same before VecNormalize. Without that wrapper, it is one step older.
    seen, original = (_array_in(model.fields.get(name), places.size) for name in ("_last_obs", "_last_original_obs"))
    if seen is None or original is None or not np.array_equal(seen, original):  # equal if only rewards were scaled
        _check_no_statistics_beside(model)
    if not isinstance(space, spaces.Box):
        return

    def refusal(evidence: str) -> Exception:
        return model.refusal(f"{evidence}, so something like VecNormalize rescaled its observations. {WRAPPER_ADVICE}")

    def is_outside(observations: np.ndarray | None) -> bool:
        if observations is None or task.frames.is_picture:
            return False
        low, high = (bound.ravel()[places.ravel() % bound.size] for bound in (space.low, space.high))
        outside = (observations < low - _ROUNDING) | (observations > high + _ROUNDING)
        return bool((outside & (observations != 0)).any())  # VecFrameStack pads with zeros

    if space.dtype == np.uint8 and model.space.get("dtype", "uint8") != "uint8":
        raise refusal(f"it reads {model.space['dtype']} and {task.name} gives uint8")
    if original is not None and is_outside(seen) and not is_outside(original):
        raise refusal(f"its last observation is outside the bounds of {task.name}")
    if not _lost_its_bounds(model, space):
        return
    if is_outside(seen) or is_outside(original):
        raise refusal(f"it reads unbounded values, and its last ones are outside the bounds of {task.name}")
    if _was_always_unbounded(model, task):
        return
    if seen is None or task.frames.is_picture:
        raise refusal(f"it reads unbounded values and {task.name} gives bounded ones")
    logging.getLogger("headstart").warning(
        f"{model.path} declares no bounds for its observations, and {task.name} does. Its last observations are within "
        "them, so it is taken to read them unscaled. Check its score with `headstart evaluate`."
    )


def _lost_its_bounds(model: Model, space: spaces.Box) -> bool:
    """Gymnasium's NormalizeObservation removes them, but an older release of the env may have had none."""
    has_some = re.search(r"True|\.\.\.", str(model.space.get("bounded_below", True)))
    return bool(space.bounded_below.any()) and not has_some


def _was_always_unbounded(model: Model, task: Task) -> bool:
    """The old Gym's wrapper never removed bounds. Its LunarLander had none, even in models that were saved again."""
    return "'gym.spaces." in str(model.space.get(":type:")) or task.env.startswith("LunarLander-")


def _check_no_statistics_beside(model: Model) -> None:
    """VecNormalize's statistics are saved beside the model, or by RL Zoo in a subfolder."""
    for file in (*model.path.parent.glob("*.pkl"), *model.path.parent.glob("*/vecnormalize.pkl")):
        if "vecnorm" in file.name.lower().replace("_", ""):
            raise model.refusal(
                f"{file} suggests that it was trained under VecNormalize, whose statistics are a pickle. If its "
                f"observations were not normalised, copy the zip to another folder. {_WITH_STATISTICS}"
            )


def _array_in(field: Any, width: int) -> np.ndarray | None:
    """The rows of a pickled array of floats, if that is what the field holds. Its opcodes are only listed."""
    try:
        opcodes = pickletools.genops(base64.b64decode(field[":serialized:"]))
        arguments = [argument for _, argument, _ in islice(opcodes, _MOST_OPCODES)]
        (dtype,) = {each for each in arguments if each in ("f4", "f8")}
        content = max((each for each in arguments if isinstance(each, bytes | bytearray)), key=len)
        return np.frombuffer(content, dtype).reshape(-1, width)
    except (TypeError, KeyError, ValueError):
        return None
