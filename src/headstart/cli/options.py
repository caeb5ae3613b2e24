"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from headstart.methods.registry import BUILT_IN

METHODS = f"{', '.join(BUILT_IN)}, or module:name. dqn by default, or auto with --from."
SOURCES = "A run folder, an agent file, a Stable-Baselines3 zip, an ONNX model, module:function, FILE.npz or minari:ID."

Env = Annotated[str, Argument(help="A Gymnasium id, or module:Id.")]
Method = Annotated[str | None, Option(help=METHODS)]
From = Annotated[list[str] | None, Option("--from", metavar="SOURCE", help=SOURCES)]
Jobs = Annotated[int | None, Option(metavar="N", help="Runs at a time. By default, one for each core.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster: HOST:PORT, or auto.")]
Source = Annotated[Path, Argument(help="A run folder or an agent.safetensors.")]
Out = Annotated[Path, Option(help="The folder to write. Give it again to continue.")]
Preset = Annotated[str | None, Option(help="fast (the default) or paper.")]
Steps = Annotated[str | None, Option(metavar="N", help="RL steps, as 300000, 3e5 or 300k.")]
Seed = Annotated[int | None, Option(help="0 by default.")]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. CUDA where there is one, by default.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.")]
EnvArg = Annotated[list[str] | None, Option("--env-arg", metavar="KEY=VALUE", help="An argument for the env.")]
Wrapper = Annotated[
    list[str] | None,
    Option("--wrapper", metavar="module:Name", help="Wrap the env; the first is innermost. Arguments go in brackets."),
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
