"""A short record of how an env behaves under fixed seeds and actions, which tells a changed task from the same one."""

import base64
import copy
import itertools
import math
import statistics
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np
from pydantic import field_validator

from headstart.envs import interface
from headstart.envs.actions import mask_of
from headstart.envs.generators import seeded_globals
from headstart.envs.spaces import is_text, text_features
from headstart.storage import Frozen

MOST_STEPS = 1024
FEWEST_STEPS = 3
MOST_SECONDS = 0.3
SLOW_STEP_SECONDS = 0.001
OBSERVED_STEPS = np.array([*range(32), *range(32, MOST_STEPS, 7)])
SAMPLED_EPISODES, SAMPLED_STEPS = 16, 8
WALK_STEPS, CONFIRMATIONS = 50, 40  # of each episode; and the repeats that show that one frame suffices
SUMS = 8  # an observation of more numbers is kept as this many weighted sums

# Another machine rounds differently, and chaotic dynamics make that grow. Errors are shares of a value's range.
ROUNDING = 3e-5
JUMP = 1e-2  # more than rounding grows to between two observed steps
STEPS_BEFORE_ROUNDING_GROWS = 4

_ENDINGS = ("went on", "terminated", "was truncated")


class Trace(NamedTuple):
    """One rollout of the probe's fixed seeds and actions."""

    first_observation: Any
    observations: np.ndarray  # [observed step, sum], before each action
    rewards: np.ndarray
    endings: np.ndarray  # indices of _ENDINGS
    step_seconds: float
    masked: bool

    def unknown(self) -> Self:
        """This trace with NaN for every value, for an env that declares itself nondeterministic."""
        blank = {name: getattr(self, name) * np.nan for name in ("observations", "rewards", "endings")}
        return self._replace(**blank)


class Probe(Frozen):
    """Packed float32 values. A value that varied between rollouts is NaN, and is never compared."""

    observations: str
    rewards: str
    endings: str
    slow: bool  # whether a step takes long enough to be worth a worker process

    @field_validator("observations", "rewards", "endings")
    @classmethod
    def _can_be_unpacked(cls, packed: str) -> str:
        _unpacked(packed)
        return packed

    @classmethod
    def of(cls, traces: Sequence[Trace]) -> Self:
        return cls(
            observations=_packed(_steady([trace.observations for trace in traces])),
            rewards=_packed(_steady([trace.rewards for trace in traces])),
            endings=_packed(_steady([trace.endings for trace in traces])),
            slow=min(trace.step_seconds for trace in traces) > SLOW_STEP_SECONDS,
        )

    def without_noise_of(self, other: "Probe") -> Self:
        """This probe, with NaN also for the values that varied between the other probe's rollouts."""
        update = {}
        for name, width in (("observations", SUMS), ("rewards", 1), ("endings", 1)):
            ours, theirs = (_unpacked(getattr(each, name)).reshape(-1, width) for each in (self, other))
            update[name] = _packed(np.where(np.isnan(theirs).any(axis=0), np.nan, ours))
        return self.model_copy(update=update)

    def difference_from(self, earlier: "Probe") -> str | None:
        """The first thing that went differently, as a clause for a message."""
        now, then = _common(self.observations, earlier.observations, SUMS)
        ranges = np.maximum(abs(now), abs(then)).max(axis=0, initial=0)
        errors = (abs(now - then) / np.maximum(ranges, 0.01 * min(ranges.max(), 1) or 1)).max(axis=1)
        end, parting = MOST_STEPS, None
        if len(apart := np.flatnonzero(errors > ROUNDING)):
            row, end = apart[0], OBSERVED_STEPS[apart[0]]
            if end <= STEPS_BEFORE_ROUNDING_GROWS or errors[row] > JUMP or not errors[:row].any():
                parting = f"what it shows after step {end} has changed" if end else "its first observation has changed"
            else:
                end = OBSERVED_STEPS[row - 1]

        paid, was_paid = (each[:end, 0] for each in _common(self.rewards, earlier.rewards))
        sizes = np.maximum(abs(paid), abs(was_paid))
        tolerance = (JUMP if errors.any() else ROUNDING) * np.maximum(sizes, np.median(sizes) if len(sizes) else 0)
        changes = [
            (step, "rewards", f"step {step + 1} paid {was_paid[step]:.6g}, and now pays {paid[step]:.6g}")
            for step in np.flatnonzero(abs(paid - was_paid) > tolerance)[:1]
        ]
        ending, was = (each[:end, 0].astype(int) % 3 for each in _common(self.endings, earlier.endings))
        for step in np.flatnonzero(ending != was)[:1]:
            before, after = _ENDINGS[was[step]], _ENDINGS[ending[step]]
            changes.append((step, "endings", f"at step {step + 1} the episode {before}, and now it {after}"))
        _, what, change = min(changes, default=(end, "observations", parting))
        return change and f"its {what} differ: with the same seeds and actions, {change}"


def play(name: str, env: gym.Env[Any, Any]) -> Trace:
    """An env that fails after its first reset gives a shorter trace. The run will meet that fault, and report it."""
    space = interface.action_space(name, env)
    masks: list[Any] = []
    firsts: list[Any] = []
    observed: list[np.ndarray] = []
    steps: list[tuple[float, int, float]] = []
    wanted = set(OBSERVED_STEPS.tolist())

    def play_episodes() -> None:
        deadline = time.perf_counter() + MOST_SECONDS
        for seed, actions in enumerate(_episodes(space.count)):
            if not interface.is_reset_result(result := env.reset(seed=seed)):
                raise ValueError("reset must return (observation, info)")
            observation, info = result
            firsts.extend([] if firsts else [copy.deepcopy(observation)])
            for action in actions:
                if len(steps) in wanted:
                    observed.append(_sums(_numbers(env.observation_space, observation)))
                masks.append(mask := mask_of(env, info))
                legal = range(space.count) if mask is None else np.flatnonzero(space.legal(mask))
                began = time.perf_counter()
                observation, reward, terminated, truncated, info = env.step(
                    space.action(int(legal[action % len(legal)]))
                )
                now = time.perf_counter()
                steps.append((np.asarray(reward, float).item(), 1 if terminated else 2 * bool(truncated), now - began))
                if len(steps) == MOST_STEPS or (len(steps) >= FEWEST_STEPS and now > deadline):
                    return
                if terminated or truncated:
                    break

    with seeded_globals():
        try:
            play_episodes()
        except Exception as error:
            if not steps and isinstance(error, TypeError | ValueError):
                interface.explain_old_api(name, env, space.action(0))
            if not firsts:
                raise
    rewards, endings, seconds = np.reshape(steps, (-1, 3)).T
    step_seconds = statistics.median(seconds) if steps else 0.0
    return Trace(
        firsts[0],
        np.reshape(observed, (-1, SUMS)),
        rewards,
        endings,
        step_seconds,
        any(mask is not None for mask in masks),
    )


def sample_observations(name: str, env: gym.Env[Any, Any]) -> list[Any]:
    """From the first steps of several episodes. Unlike a trace, they do not depend on how quick the env is."""
    with seeded_globals():
        return [copy.deepcopy(each) for _, each in _random_play(name, env, SAMPLED_EPISODES, SAMPLED_STEPS)]


def one_frame_suffices(name: str, env: gym.Env[Any, Any]) -> bool:
    """Whether a frame and an action always lead to the same next frame, however play came to that frame."""
    outcomes: dict[int, dict[int, tuple[int, int]]] = {}  # by frame and action: the frame before, and the one after

    def confirmations_in_episodes_of(steps: int) -> Iterator[float]:
        """The count so far, after each step. One contradiction outweighs them all."""
        before = now = count = 0
        for action, observation in itertools.islice(_random_play(name, env, MOST_STEPS, steps), MOST_STEPS):
            after = zlib.crc32(_numbers(env.observation_space, observation))
            if action is not None:
                known = outcomes.setdefault(now, {})
                first_before, first_after = known.setdefault(action, (before, after))
                if first_after != after:
                    yield -math.inf
                    return
                # Where no action makes a difference, as in a game's opening scene, play has yet to begin.
                count += first_before != before and any(other != after for _, other in known.values())
            yield count
            before, now = after if action is None else now, after

    with seeded_globals():
        for step, count in enumerate(confirmations_in_episodes_of(WALK_STEPS)):
            if count == CONFIRMATIONS:
                return min(confirmations_in_episodes_of(MOST_STEPS)) >= 0  # things may begin to move only later
            if not count and step > 2 * WALK_STEPS:
                break
    return False


def _random_play(name: str, env: gym.Env[Any, Any], episodes: int, steps: int) -> Iterator[tuple[int | None, Any]]:
    """Each observation of the start of several episodes, with the action that led to it."""
    space, rng = interface.action_space(name, env), np.random.RandomState(0)
    for seed in range(episodes):
        observation, info = env.reset(seed=seed)
        yield None, observation
        with suppress(Exception):  # the run will meet that fault, and report it
            for _ in range(steps):
                action = int(rng.choice(np.flatnonzero(space.legal(mask_of(env, info)))))
                observation, _, terminated, truncated, info = env.step(space.action(action))
                yield action, observation
                if terminated or truncated:
                    break


def _episodes(action_count: int) -> Iterator[list[int]]:
    """Each episode's actions: random, then one action throughout, then repeated ones, which reach distant rewards."""
    rng = np.random.RandomState(0)  # unlike Generator's, its stream is the same in every NumPy
    yield rng.randint(action_count, size=512).tolist()
    for action in range(min(action_count, 6)):
        yield [action] * 64
    for held in itertools.cycle((4, 1)):
        yield rng.randint(action_count, size=256 // held).repeat(held).tolist()


def _numbers(space: gym.Space[Any], observation: Any) -> np.ndarray:
    if isinstance(space, gym.spaces.Dict):
        return np.concatenate([_numbers(space[key], observation[key]) for key in sorted(space.keys(), key=str)])
    if isinstance(space, gym.spaces.Tuple):
        return np.concatenate([_numbers(*pair) for pair in zip(space, observation, strict=True)])
    return text_features(observation) if is_text(space) else np.array(observation, float).ravel()


def _sums(numbers: np.ndarray) -> np.ndarray:
    rows = np.concatenate([numbers, np.zeros(-len(numbers) % SUMS)]).reshape(-1, SUMS)
    with np.errstate(all="ignore"):
        return (np.cos(np.arange(len(rows)) ** 1.5)[:, None] * rows).sum(axis=0)


def _steady(rollouts: Sequence[np.ndarray]) -> np.ndarray:
    """The rollouts' common values. A column that differs anywhere is all NaN, as the rest may agree by chance."""
    common = np.stack([each[: min(map(len, rollouts))] for each in rollouts])
    return np.where((common == common[0]).all(axis=(0, 1)), common[0], np.nan)


def _common(first: str, second: str, width: int = 1) -> np.ndarray:
    """The steps that both records have, with 0 for what either does not know."""
    records = [_unpacked(each).reshape(-1, width) for each in (first, second)]
    both = np.stack([each[: min(map(len, records))] for each in records]).astype(float)
    return np.where(np.isfinite(both).all(axis=0), both, 0)


def _packed(values: np.ndarray) -> str:
    with np.errstate(over="ignore"):
        return base64.b64encode(zlib.compress(values.astype("<f4").tobytes())).decode()


def _unpacked(packed: str) -> np.ndarray:
    with suppress(zlib.error):
        most_bytes = 4 * SUMS * len(OBSERVED_STEPS)
        return np.frombuffer(zlib.decompressobj().decompress(base64.b64decode(packed), most_bytes), "<f4")
    raise ValueError("the task's probe is damaged")
