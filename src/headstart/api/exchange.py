"""`import_sb3` and `export`."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gymnasium import Space

from headstart import storage
from headstart.api.agents import load
from headstart.api.outputs import replacing
from headstart.envs import atari
from headstart.envs.observations import frame_format
from headstart.envs.task import EnvLike, Task, blaming, open_task
from headstart.errors import UsageError, import_extra
from headstart.interchange import onnx
from headstart.interchange.sb3.archive import Model, read_model
from headstart.interchange.sb3.convert import convert
from headstart.methods.configure import task_settings
from headstart.methods.registry import find_method
from headstart.networks.agent import AGENT_FILE, Agent, Origin
from headstart.settings.layers import describe_encoder
from headstart.training.sources import AgentLike

IMPORTED = "import"
ONNX_SIGNATURE = "headstart-rl/export"
_SB3_SETTINGS = ("gamma", "learning_rate", "batch_size", "buffer_size", "target_update_interval", "seed")


@dataclass(frozen=True)
class Imported:
    """It can stand wherever its folder can."""

    out: Path
    env: str
    encoder: str
    activation: str
    frame_stack: int
    parameters: int
    steps: int

    def __fspath__(self) -> str:
        return str(self.out)

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"out": str(self.out)}


@dataclass(frozen=True)
class Exported:
    file: Path
    env: str
    inputs: dict[str, dict[str, Any]]  # the dtype and the shape of each
    outputs: tuple[str, ...]
    action_names: tuple[str, ...]

    def __fspath__(self) -> str:
        return str(self.file)

    def as_dict(self) -> dict[str, Any]:
        return vars(self) | {"file": str(self.file)}


def import_sb3(
    model: storage.PathLike,
    env: EnvLike,
    out: storage.PathLike,
    *,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] = (),
) -> Imported:
    """Make a source of a Stable-Baselines3 DQN zip that was trained on `env`. Nothing in the zip is ever run."""
    folder = Path(out).expanduser()
    storage.check_free_or_ours(folder, AGENT_FILE, "import")
    theirs, task = read_model(Path(model).expanduser()), _open_task(env, env_args, wrappers)
    space = _space_of_a_frame(task)
    if task.other_frames:  # the model read all of it, flattened
        task = task.model_copy(update={"frames": frame_format(space), "other_frames": {}, "kind": "vector"})
    agent = Agent(convert(theirs, task, space), _origin(theirs, task))
    if not _holds_already(folder, agent):
        with storage.claim_folder(folder, AGENT_FILE, "import"):
            if not _holds_already(folder, agent):
                agent.save(folder / AGENT_FILE)
    agent.remember_factories()
    if agent.task.frames.shape != task.frames.shape:
        logging.getLogger("headstart").warning(
            f"This agent plays from {agent.task.frames}. A run on {task.name} keeps {task.frames}, so as a source "
            "it will see those, enlarged again."
        )
    spec, parameters = agent.network.top.spec, agent.network.parameter_count
    encoder = describe_encoder(spec.layers)
    return Imported(folder, task.name, encoder, spec.activation, spec.stack, parameters, agent.origin.steps)


def export(
    source: AgentLike,
    file: storage.PathLike,
    *,
    env: EnvLike | None = None,
    env_args: Mapping[str, Any] | None = None,
    wrappers: Sequence[Any] | None = None,
) -> Exported:
    """Write an agent as an ONNX model that takes a batch of unscaled observations. `env` picks a student's task."""
    import_extra("onnxscript", "onnx")
    path, agent = Path(file).expanduser(), load(source, env, env_args, wrappers)
    if env is None and not env_args and len(agent.network.tasks) > 1:
        names = "; ".join(task.name for task in agent.network.tasks)
        raise UsageError(f"{agent.name} plays several tasks, and a model holds one. Choose with --env from: {names}.")
    with replacing(path, [".onnx"], ONNX_SIGNATURE) as partial:
        partial.write_bytes(onnx.to_onnx(agent, ONNX_SIGNATURE))
    inputs = {
        each.name: {"dtype": str(each.dtype).removeprefix("torch."), "shape": ["batch", *each.shape]}
        for each in onnx.inputs_of(agent)
    }
    return Exported(path, agent.task.name, inputs, onnx.OUTPUTS, agent.action_names)


def _open_task(env: EnvLike, env_args: Mapping[str, Any] | None, wrappers: Sequence[Any]) -> Task:
    try:
        return open_task(env, env_args, wrappers=wrappers)
    except UsageError:
        # If the channels' axis is unclear, either will do, since the weights are reordered to suit.
        return open_task(env, env_args, "hwc", wrappers)


def _space_of_a_frame(task: Task) -> Space[Any]:
    if task.kind == "atari":
        return atari.FRAME_SPACE
    with blaming(task.env), closing(task.make_env()) as env:
        return env.observation_space


def _origin(model: Model, task: Task) -> Origin:
    usual = task_settings(task, "fast", {}, find_method("dqn"))
    numbers = {name: value for name, value in model.fields.items() if isinstance(value, int | float)}
    layout = {"image_layout": task.frames.layout} if task.frames.layout in ("hwc", "chw") else {}
    return Origin(
        method=IMPORTED,
        steps=int(numbers.get("num_timesteps", 0)),
        eval_epsilon=usual.eval_epsilon,
        max_episode_steps=usual.max_episode_steps,
        settings={f"sb3_{name}": numbers[name] for name in _SB3_SETTINGS if name in numbers} | layout,
    )


def _holds_already(folder: Path, agent: Agent) -> bool:
    """Whether this same import is there. Any other agent is refused."""
    if not (folder / AGENT_FILE).exists():
        return False
    present = Agent.load(folder)
    if _fingerprint(present) != _fingerprint(agent):
        raise UsageError(f"{folder} holds another agent ({present.task.name}). Give --out a new or empty folder.")
    return True


def _fingerprint(agent: Agent) -> tuple[object, ...]:
    return agent.origin.method, agent.digest(), agent.network.top.spec.model_dump(mode="json")
