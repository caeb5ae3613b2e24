"""An actor plays one task into one replay."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any, Protocol

import numpy as np

from headstart.envs.batch import EnvBatch, Episode
from headstart.envs.observations import Observation
from headstart.envs.task import Task
from headstart.learning.policies import Decision, Policy
from headstart.learning.replay import Replay, ReplaySpec, Transition
from headstart.learning.state import Stateful
from headstart.training.run import Run


class Observer(Protocol):
    def see(self, observation: Observation, rewards: np.ndarray) -> None: ...


def make_envs(run: Run, task: Task, purpose: str, count: int, stack: int = 1) -> EnvBatch:
    """Envs that open when they are first played, and close with the run."""
    settings, preset = run.settings, run.config.preset
    workers = task.is_slow if settings.env_workers is None else settings.env_workers
    envs = EnvBatch(
        task,
        count,
        run.seed(purpose),
        stack=stack,
        max_steps=settings.max_episode_steps,
        in_workers=workers,
        preset=preset,
    )
    return run.resources.enter_context(closing(envs))


class Actor(Stateful):
    saved_attributes = ("replay", "rng", "decision")

    def __init__(
        self,
        run: Run,
        task: Task,
        purpose: str,
        policy: Policy,
        stack: int,
        size_setting: str,
        novelty_bonus: float = 0,
    ) -> None:
        """Its replay holds stacks that are `stack` deep, and as many as the setting named."""
        self._settings, self._preset, self._warn = run.settings, run.config.preset, run.ledger.warn
        count = run.settings.num_envs
        spec = ReplaySpec(
            max(getattr(run.settings, size_setting), count), count, stack, task.stored_formats, policy.extras
        )
        device = run.compute.replay_device(spec.bytes)
        run.resources.reserve(spec.bytes, device, f"{size_setting}={spec.size:,}")
        self.replay = Replay(spec, device, novelty_bonus)
        self.envs = make_envs(run, task, purpose, count, max(stack, policy.stack))
        self.policy = policy
        self.observers: list[Observer] = []
        self.rng = run.rng(purpose, "actions")
        self.decision: dict[str, Any] = {}  # the actions that are chosen and not yet played

    def begin(self, step: int) -> None:
        self.envs.start()
        for index in range(self.envs.count):
            self._begin_episode(index)
        self.decide(step)()

    def decide(self, step: int) -> Callable[[], None]:
        """Choose the next actions with the weights of now. The function returned waits for a GPU's answer."""
        answer = self.policy.decide(self.envs.observed(), step, self.rng)
        return lambda: self.decision.update(answer()._asdict())

    def play(self, indices: range) -> list[Episode]:
        settings, (actions, exploratory, extras) = self._settings, Decision(**self.decision)
        rows = slice(indices.start, indices.stop)
        step = self.envs.step(indices, actions[rows].tolist())
        transition = Transition(
            action=np.array(step.actions),
            reward=step.rewards.clip(-1, 1) if settings.clip_rewards else step.rewards,
            discount=np.where(step.terminal, 0, settings.gamma),
            next_frames=step.frames,
            off_policy=exploratory[rows] & settings.greedy_n_step,
            extras={name: each[rows] for name, each in extras.items()},
        )
        self.replay.add(transition)
        for observer in self.observers:
            observer.see(step.frames, transition.reward)
        for episode in step.finished:
            self.envs.restart(episode.env_index)
            self._begin_episode(episode.env_index)
            self.policy.episode_ended(episode, self.replay.links.written - indices.stop + self.envs.count)
        return step.finished

    @contextmanager
    def lending_envs(self, count: int, stack: int, max_steps: int) -> Iterator[EnvBatch]:
        """For other play between two steps. The user may be able to open no more envs than these."""
        envs = self.envs
        borrower = EnvBatch(envs.task, min(count, envs.count), 0, stack=stack, max_steps=max_steps, preset=self._preset)
        if envs.task.kind == "atari":  # a new emulator costs less than bringing one back
            with closing(borrower):
                yield borrower
            return
        state = self.state_dict()["envs"]
        envs.share_with(borrower)
        yield borrower
        if state and not envs.restore(state):
            self.begin(self.replay.links.written)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"envs": self.envs.state_dict() if self.envs.has_started else None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state["envs"] and not self.envs.restore(state["envs"]):
            self._warn(
                f"{self.envs.task.name} is not deterministic: the same seeds and actions led somewhere else. The run "
                "goes on with new episodes and keeps everything else, so it will differ from an unbroken one."
            )
            self.begin(self.replay.links.written)

    def _begin_episode(self, index: int) -> None:
        self.replay.begin_episode(index, self.envs.newest_frames(index))
        for observer in self.observers:
            observer.see(self.envs.newest_frames(slice(index, index + 1)), _NO_REWARDS)


_NO_REWARDS = np.zeros(0, np.float32)
