"""`load`, `evaluate` and `record`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any, Self

from headstart.api.outputs import replacing
from headstart.envs.batch import EnvBatch
from headstart.envs.task import EnvLike, Task, find_spec, open_task
from headstart.errors import UsageError
from headstart.interchange.video import ENCODINGS, SIGNATURE, filmed_env
from headstart.learning.device import Compute, choose_device
from headstart.learning.policies import Greedy, Policy
from headstart.methods.configure import task_settings
from headstart.methods.registry import find_method
from headstart.networks.actions import match_actions
from headstart.networks.adapting import reading_vectors_of
from headstart.networks.agent import Agent, Origin
from headstart.networks.transfer import check_can_see, for_task
from headstart.seeding import derive_seed
from headstart.settings.schema import validate
from headstart.sources import recording
from headstart.sources.opening import SourceLike, needs_a_task, open_source
from headstart.storage import PathLike
from headstart.training import evaluation
from headstart.training.progress import OnProgress, Progress
from headstart.training.sources import AgentLike, open_agent


@dataclass(frozen=True)
class Evaluation:
    env: str
    mean: float
    error: float | None  # the standard error of the mean
    scores: list[float]  # raw, of whole episodes
    lengths: list[int]
    cut_short: int  # how many episodes were stopped at `max_episode_steps`, or on Atari at its cap or on stalling
    max_episode_steps: int
    epsilon: float
    info: dict[str, float]  # the means of the numbers in each episode's last `info`
    video: str | None = None  # the file that shows the first episode

    def as_dict(self) -> dict[str, Any]:
        return asdict(self)


def load(
    source: AgentLike,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
) -> Agent:
    """The agent of a run folder or an agent file, on the CPU. With `env`, it is set to play that task.

    The env gets the agent's own wrappers, unless others are given.
    """
    agent = open_agent(source)
    if env is None and not env_args and wrappers is None:
        return agent
    if env is None:
        env, env_args = agent.task.factory or agent.task.env, {**agent.task.env_args, **(env_args or {})}
    task = _task_like(agent, env, env_args, wrappers)
    # The agent goes on reading observations as it did: an imported one, for instance, takes pictures unshrunk.
    task = reduce(Task.read_like, reversed(agent.network.tasks), task)
    agent.network, features = reading_vectors_of(task, agent.network)
    check_can_see(agent.name, agent.task, task)
    actions = match_actions(agent.name, agent.network.top.spec.actions, task)
    for what, how in (("features", features), ("actions", "position" in actions and actions)):
        if how:
            logging.getLogger("headstart").warning(f"The {what} of {agent.name} are {how}.")
    top = agent.network.top
    origin = agent.origin.model_copy(
        update={"max_episode_steps": max(agent.origin.max_episode_steps, task.time_limit or 0)}
    )
    for index, known in enumerate(top.spec.tasks):
        if (known.identity, known.frames, known.actions) == (task.identity, task.frames, task.actions):
            top.spec = top.spec.model_copy(
                update={"tasks": (*top.spec.tasks[:index], task, *top.spec.tasks[index + 1 :])}
            )
            return Agent(agent.network, origin, agent.name, index)
    return Agent(for_task(agent.network, task), origin, agent.name)


def evaluate(
    source: SourceLike,
    env: EnvLike | None = None,
    *,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
    episodes: int = 10,
    seed: int = 0,
    device: str = "auto",
    video: PathLike | None = None,
    progress: OnProgress | None = None,
) -> Evaluation:
    """Play whole episodes: greedily, except on Atari, where epsilon is 0.001 (0.05 for the `paper` preset).

    `video` is an .mp4 or .gif file for the first episode. The scores are the same with it as without.
    """
    player = _Player.of(source, env, env_args, wrappers, episodes, seed, device)
    player = replace(player, task=player.task.for_evaluation)
    envs, file = player.envs(EnvBatch), None if video is None else Path(video).expanduser()
    with ExitStack() as filming, closing(envs):
        if file:
            partial = filming.enter_context(replacing(file, list(ENCODINGS), SIGNATURE))
            envs.adopt(filming.enter_context(filmed_env(player.task, partial, file.suffix.lower())))
        return replace(player.play(envs, progress), video=str(file) if file else None)


def record(
    source: SourceLike,
    env: EnvLike | None = None,
    *,
    out: PathLike,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
    episodes: int = 10,
    seed: int = 0,
    device: str = "auto",
    progress: OnProgress | None = None,
) -> Evaluation:
    """Play the episodes that `evaluate` would, and write their steps to the npz file `out`."""
    player = _Player.of(source, env, env_args, wrappers, episodes, seed, device)
    envs = player.envs(recording.RecordedEnvs)
    with replacing(Path(out).expanduser(), [".npz"], recording.SIGNATURE) as partial, closing(envs):
        result = player.play(envs, progress)
        envs.save(partial)
    return result


@dataclass(frozen=True)
class _Player:
    """A source's policy, the task that it is to play, and the rules of its evaluation."""

    policy: Policy
    task: Task
    origin: Origin
    compute: Compute
    episodes: int
    seed: int

    @classmethod
    def of(
        cls,
        source: SourceLike,
        env: EnvLike | None,
        env_args: Mapping[str, Any] | None,
        wrappers: Sequence[Any] | None,
        episodes: int,
        seed: int,
        device: str,
    ) -> Self:
        given = validate({"eval_episodes": episodes, "seed": seed})
        if not given.eval_episodes:
            raise UsageError("--episodes must be at least 1.")
        compute = Compute(choose_device(device), graphs=True)
        if needs_a_task(source):
            source = open_source(source, None if env is None else open_task(env, env_args, wrappers=wrappers or ()))
        else:
            source = load(source, env, env_args, wrappers)
        task = source.task
        task.check_can_make()
        if isinstance(source, Agent):
            policy, origin = Greedy(source.network, compute, source.task_index), source.origin
        else:
            usual = task_settings(task, "fast", {}, find_method("dqn"))
            policy, _ = source.fitted_to(task, usual).policy(task, compute, usual.temperature)
            origin = Origin(
                method=source.name, eval_epsilon=usual.eval_epsilon, max_episode_steps=usual.max_episode_steps
            )
        return cls(policy, task, origin, compute, given.eval_episodes, given.seed)

    def envs[Envs: EnvBatch](self, kind: type[Envs]) -> Envs:
        task, count, cap = self.task, min(self.episodes, evaluation.MOST_ENVS), self.origin.max_episode_steps
        return kind(
            task, count, 0, stack=self.policy.stack, max_steps=cap, in_workers=task.is_slow, preset=self.origin.preset
        )

    def play(self, envs: EnvBatch, progress: OnProgress | None) -> Evaluation:
        def tick(done: int = 0) -> None:
            if progress:
                progress(Progress("evaluation", done, self.episodes, "episodes"))

        protocol = evaluation.Protocol(self.episodes, self.origin.eval_epsilon)
        with self.compute.in_use(self.compute.threads_for(self.task)):
            self.policy.prepare(tick)
            played = evaluation.play(envs, self.policy, protocol, derive_seed(self.seed, "evaluate"), tick)
        return Evaluation(
            env=self.task.name,
            mean=evaluation.mean_score(played),
            error=evaluation.standard_error(played),
            scores=[episode.score for episode in played],
            lengths=[episode.length for episode in played],
            cut_short=sum(episode.cut_short for episode in played),
            max_episode_steps=self.origin.max_episode_steps,
            epsilon=protocol.epsilon,
            info=evaluation.mean_info(played),
        )


def _task_like(agent: Agent, env: EnvLike, env_args: Mapping[str, Any] | None, wrappers: Sequence[Any] | None) -> Task:
    """An id alone means the agent's own task of that id, arguments and all, if it has just one."""
    own = [task for task in agent.network.tasks if task.env == env and not task.from_factory]
    if own and not env_args and wrappers is None and all(task.env_args or task.wrappers for task in own):
        if len({task.identity for task in own}) > 1:
            names = "; ".join(task.name for task in own)
            raise UsageError(f"{agent.name} plays several tasks of that id: {names}. Choose one with --env-arg.")
        find_spec(env)  # type: ignore[arg-type]  # if the user gave it, this names its module
        return own[0]
    wrappers = (own or [agent.task])[0].wrappers if wrappers is None else wrappers
    return open_task(env, env_args, agent.origin.settings.get("image_layout", "auto"), wrappers)
