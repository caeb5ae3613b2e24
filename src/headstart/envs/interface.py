"""What Headstart needs of an env, and what to do about one that lacks it."""

import inspect
from typing import Any

import gymnasium as gym
from gymnasium import spaces

from headstart.envs.actions import MOST_ACTIONS, MOST_JOINT_ACTIONS, ActionSpace
from headstart.envs.spaces import describe_space
from headstart.errors import UsageError

_NEW_API = (
    "reset(self, *, seed=None, options=None) must return (observation, info), and step(self, action) must return "
    "(observation, reward, terminated, truncated, info)."
)
OLD_GYM_CLASS = f"is an env of the old Gym package. Port it with `import gymnasium as gym`. There, {_NEW_API}"


def check_is_env(env: object) -> None:
    if any(kind.__module__ == "gym.core" for kind in type(env).__mro__):
        raise UsageError(f"{type(env).__name__} {OLD_GYM_CLASS}")
    if not isinstance(env, gym.Env):
        raise UsageError(f"The env factory must return a gymnasium.Env, not {type(env).__name__}.")


def explain_old_api(name: str, env: gym.Env[Any, Any], action: Any) -> None:
    """After a failure, raise if the env follows the old Gym API, which wrappers hide behind an unpacking error."""
    try:
        sign = _sign_of_old_api(env.unwrapped, action)
    except UsageError:
        raise
    except Exception:  # some other fault, which the first error describes
        return
    if sign:
        raise UsageError(f"{name} follows the old Gym API: its {sign}. In Gymnasium, {_NEW_API}") from None


def is_reset_result(result: Any) -> bool:
    return isinstance(result, tuple | list) and len(result) == 2 and isinstance(result[1], dict | None)


def action_space(name: str, env: gym.Env[Any, Any]) -> ActionSpace:
    if (space := ActionSpace.of(env.action_space)) is None:
        raise UsageError(
            f"{name} has actions of {env.action_space}, and DQN picks one of a fixed list. Make them Discrete, "
            + _discretising(env.action_space)
        )
    if space.count > (most := MOST_ACTIONS if space.shape is None else MOST_JOINT_ACTIONS):
        raise UsageError(
            f"{name} has {space.count:,} actions, and the limit is {most:,}, as DQN learns a value for each. Split a "
            f"choice over several steps, or offer fewer {_discretising(env.action_space)}"
        )
    return space


def action_names(env: gym.Env[Any, Any], space: ActionSpace) -> tuple[str, ...]:
    meanings = env.get_wrapper_attr("get_action_meanings")() if env.has_wrapper_attr("get_action_meanings") else ()
    return tuple(map(str, meanings)) if len(set(meanings)) == len(meanings) == space.count else space.names


def check_parts_can_be_read(space: gym.Space[Any]) -> None:
    """If only some keys of a Dict space can be read, name the wrapper that drops the rest."""
    if not isinstance(space, spaces.Dict):
        describe_space(space)
        return
    readable = [key for key, part in space.items() if _can_be_read(part)]
    try:
        describe_space(space)
    except UsageError as error:
        if readable:
            wrapper = f'--wrapper "gymnasium.wrappers:FilterObservation({readable})"'
            raise UsageError(f"{error} Give:\n  {wrapper}") from None
        raise


def time_limit(env: gym.Env[Any, Any]) -> int | None:
    """The env's limit on an episode's steps. If it has several TimeLimit wrappers, the shortest limit."""
    layers = [env]
    while isinstance(layers[-1], gym.Wrapper):
        layers.append(layers[-1].env)
    return min((int(limit) for each in layers if (limit := getattr(each, "_max_episode_steps", None))), default=None)


def _can_be_read(space: gym.Space[Any]) -> bool:
    try:
        return bool(describe_space(space))
    except UsageError:
        return False


def _sign_of_old_api(bare: Any, action: Any) -> str | None:
    try:
        inspect.signature(bare.reset).bind(seed=0)
    except TypeError:
        return "reset takes no seed"
    if not is_reset_result(bare.reset(seed=0)):
        return "reset returns no info"
    return "step returns four values" if len(bare.step(action)) == 4 else None


def _discretising(space: gym.Space[Any]) -> str:
    if isinstance(space, spaces.Box) and space.is_bounded() and 3**space.low.size <= MOST_ACTIONS:
        return f'with:\n  --wrapper "gymnasium.wrappers:DiscretizeAction(bins={7 if space.low.size <= 2 else 3})"'
    transform = "gymnasium.wrappers.TransformAction(env, lambda a: choices[a], gymnasium.spaces.Discrete(len(choices)))"
    return f"in a factory, with a list `choices` of the actions to offer:\n  {transform}"
