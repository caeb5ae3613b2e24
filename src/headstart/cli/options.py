"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Source = Annotated[Path, Argument(help="A run folder or an agent.safetensors.", show_default=False)]
Out = Annotated[Path, Option(help="The folder to write. Give it again to continue.", show_default=False)]
Preset = Annotated[str | None, Option(help="fast (the default) or paper.", show_default=False)]
Steps = Annotated[str | None, Option(metavar="N", help="RL steps, as 300000, 3e5 or 300k.", show_default=False)]
Seed = Annotated[int | None, Option(help="0 by default.", show_default=False)]
Device = Annotated[str | None, Option(help="cpu, cuda or cuda:N. CUDA where there is one, by default.")]
Set = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a setting.", show_default=False)]
EnvArg = Annotated[
    list[str] | None, Option("--env-arg", metavar="KEY=VALUE", help="An argument for the env.", show_default=False)
]
Json = Annotated[bool, Option("--json", help="Print the result as one JSON object.")]
