"""The one loop: act, store, update. Collecting, distilling and RL differ only in what they give it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from headstart.envs.batch import EnvBatch, Episode
from headstart.learning.learner import Learner
from headstart.learning.policies import Player, Teacher, explore
from headstart.learning.replay import Replay
from headstart.learning.scales import InputRange, RewardScale
from headstart.learning.state import Stateful
from headstart.settings.schema import Settings
from headstart.training.stalls import lanes_to_serve


@dataclass
class Behaviour:
    """How an actor chooses its actions. By default, at random."""

    player: Player | None = None
    epsilon: Callable[[int], float] = field(default=lambda step: 1.0)
    teacher: Teacher | None = None  # asked once about each step; the replay keeps what it said
    guidance: Callable[[int], float] = field(default=lambda step: 0.0)  # the teacher's share of the exploration


class Actor(Stateful):
    """Plays one task into one replay."""

    saved_attributes = ("replay", "rng", "actions", "exploring", "notes", "serving")

    def __init__(
        self,
        games: EnvBatch,
        replay: Replay,
        behaviour: Behaviour,
        rng: np.random.Generator,
        settings: Settings,
        warn: Callable[[str], None],
        serve: int | None = None,
    ) -> None:
        """`serve` is the action that follows a lost life, if one must."""
        self.games = games
        self.replay = replay
        self.behaviour = behaviour
        self.rng = rng
        self.actions = np.zeros(games.count, np.int64)  # chosen, and not yet played
        self.exploring = np.zeros(games.count, bool)
        self.notes = np.zeros((games.count, 0), np.float32)
        self.serving: list[int] = []  # the lanes that must serve
        self.input_range: InputRange | None = None
        self.reward_scale: RewardScale | None = None
        self._serve = serve
        self._settings = settings
        self._warn = warn

    def begin(self, step: int) -> None:
        self.games.start()
        for lane, stack in enumerate(self.games.stacks):
            self.replay.begin_game(lane, stack[-1])
        if self.input_range:
            self.input_range.see(self.games.stacks[:, -1])
        self.serving = [] if self._serve is None else list(range(self.games.count))
        with self.choosing(step):
            pass

    @contextmanager
    def choosing(self, step: int) -> Iterator[None]:
        """Choose the next actions with the weights of now. A GPU's answer is awaited only on leaving the block."""
        player, teacher, stacks = self.behaviour.player, self.behaviour.teacher, self.games.stacks
        action_count, epsilon = len(self.games.task.actions), self.behaviour.epsilon(step) if player else 1
        self.actions, self.exploring = explore(len(stacks), action_count, epsilon, self.rng)
        values = player.ask(stacks) if player and not self.exploring.all() else None
        notes = teacher.ask(stacks) if teacher else None
        yield
        if values:
            self.actions = np.where(self.exploring, self.actions, values().argmax(1))
        if notes:
            self.notes = notes()
            guided = self.exploring & (self.rng.random(len(stacks)) < self.behaviour.guidance(step))
            self.actions = np.where(guided, self.notes[:, :action_count].argmax(1), self.actions)
        if self._serve is not None:
            self.actions[self.serving], self.serving = self._serve, []

    def play(self, lanes: range) -> list[Episode]:
        part = slice(lanes.start, lanes.stop)
        actions, notes = self.actions[part], self.notes[part]
        off_policy = self.exploring[part] & self._settings.greedy_n_step
        step = self.games.step(lanes, actions.tolist())
        rewards = step.rewards.clip(-1, 1) if self._settings.clip_rewards else step.rewards
        discounts = np.where(step.terminal, 0, self._settings.gamma)
        self.replay.add(actions, rewards, discounts, step.frames, notes, off_policy)
        for game in step.finished:
            self.games.restart(game.lane)
            self.replay.begin_game(game.lane, self.games.stacks[game.lane, -1])
        if self._serve is not None:
            self.serving += lanes_to_serve(lanes, step)
        if self.reward_scale:
            self.reward_scale.see(rewards)
        if self.input_range:
            self.input_range.see(
                np.concatenate([step.frames, self.games.stacks[part, -1]]) if step.finished else step.frames
            )
        return step.finished

    @contextmanager
    def lending_envs(self, count: int, stack: int, max_steps: int) -> Iterator[EnvBatch]:
        """For other play between two steps. The user may be able to open no more envs than these."""
        borrower = EnvBatch(self.games.task, min(count, self.games.count), 0, stack=stack, max_steps=max_steps)
        if self.games.task.kind == "atari":  # a new emulator costs less than bringing one back
            with closing(borrower):
                yield borrower
            return
        state = copy.deepcopy(self.games.state_dict()) if self.games.is_open else None
        self.games.share_with(borrower)
        yield borrower
        if state and not self.games.catch_up(state):
            self.begin(self.replay.links.written)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"games": self.games.state_dict() if self.games.is_open else None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        if state["games"] and not self.games.catch_up(state["games"]):
            self._warn(
                f"{self.games.task.name} is not deterministic: the same seeds and actions led somewhere else. The run "
                "goes on with new episodes and keeps everything else, so it will differ from an unbroken one."
            )
            self.begin(self.replay.links.written)


class Loop(Stateful):
    """Steps are counted for each actor, and a round is one step in every lane.

    After a round the next actions are chosen before the updates are made. A GPU then learns while the envs step,
    and acting lags learning by exactly one round on every device.
    """

    saved_attributes = ("steps", "actors", "learner")

    def __init__(self, actors: Sequence[Actor], learner: Learner | None = None) -> None:
        self.actors = list(actors)
        self.learner = learner
        self.steps = 0
        self.lanes = actors[0].games.count

    @property
    def between_rounds(self) -> bool:
        return self.steps % self.lanes == 0

    def advance(self, limit: int) -> list[list[Episode]]:
        """Play the rest of this round, or as much as keeps `steps` within `limit`. Gives each actor's ended games."""
        if self.steps == 0:
            for actor in self.actors:
                actor.begin(0)
        first = self.steps % self.lanes
        lanes = range(first, min(self.lanes, first + limit - self.steps))
        finished = [actor.play(lanes) for actor in self.actors]
        self.steps += len(lanes)
        if self.between_rounds:
            with ExitStack() as choices:
                for actor in self.actors:
                    choices.enter_context(actor.choosing(self.steps))
                if self.learner:
                    self.learner.catch_up(self.steps)
        return finished

    def close(self) -> None:
        for actor in self.actors:
            actor.games.close()
