"""`import_sb3` and `export`."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from headstart import storage
from headstart.api.agents import load
from headstart.api.outputs import replacing
from headstart.envs.task import EnvLike, Task, open_task
from headstart.errors import UsageError, import_extra
from headstart.interchange import onnx
from headstart.interchange.sb3.agent import agent_of
from headstart.networks.agent import AGENT_FILE, Agent
from headstart.settings.layers import describe_encoder
from headstart.training.sources import AgentLike

ONNX_SIGNATURE = "headstart-rl/export"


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
    """Make an agent of a Stable-Baselines3 zip that was trained on `env`. Nothing in the zip is ever run."""
    folder = Path(out).expanduser()
    storage.check_free_or_ours(folder, AGENT_FILE, "import")
    task = _open_task(env, env_args, wrappers)
    agent = agent_of(Path(model).expanduser(), task)
    if not _holds_already(folder, agent):
        with storage.claim_folder(folder, AGENT_FILE, "import"):
            if not _holds_already(folder, agent):
                agent.save(folder / AGENT_FILE)
    agent.remember_factories()
    if agent.task.frames.is_picture and agent.task.frames.shape != task.frames.shape:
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
