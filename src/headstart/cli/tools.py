"""The commands `inspect`, `import` and `export`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import headstart
from headstart.cli import options
from headstart.cli.display import print_result, working
from headstart.settings.values import parse_assignments

OtherEnv = Annotated[str | None, Option(help="One of a student's tasks, or another task.", show_default=False)]


def inspect(
    source: options.Source,
    against: Annotated[
        Path | None, Option(help="An agent to compare with. By default, the run's own network after practice.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="The page. By default, beside the agent.")] = None,
    env: OtherEnv = None,
    env_args: options.EnvArg = None,
    as_json: options.Json = False,
) -> None:
    """Show what a network is, what it learned and what it reused."""
    with working():
        result = headstart.inspect(source, against, out=out, env=env, env_args=parse_assignments("--env-arg", env_args))
    print_result(as_json, result.as_dict(), str(result))


def import_sb3(
    model: Annotated[Path, Argument(help="The zip that Stable-Baselines3's DQN.save wrote.", show_default=False)],
    env: Annotated[str, Option(help="The Gymnasium id that it was trained on.", show_default=False)],
    out: Annotated[Path, Option(help="A new or empty folder.", show_default=False)],
    env_args: options.EnvArg = None,
    as_json: options.Json = False,
) -> None:
    """Make a source of a Stable-Baselines3 DQN."""
    with working():
        result = headstart.import_sb3(model, env, out, env_args=parse_assignments("--env-arg", env_args))
    text = (
        f"{result.env}: {result.encoder} with {result.activation}, a stack of {result.frame_stack}, "
        f"{result.parameters:,} parameters.\nSaved in {result.out}\n"
        "A zip does not record the env's wrappers, so check the score with `headstart evaluate`."
    )
    print_result(as_json, result.as_dict(), text)


def export(
    source: options.Source,
    file: Annotated[Path, Argument(help="The .onnx file to write.", show_default=False)],
    env: OtherEnv = None,
    env_args: options.EnvArg = None,
    as_json: options.Json = False,
) -> None:
    """Write an agent as an ONNX model, with its input scaling inside."""
    with working():
        result = headstart.export(source, file, env=env, env_args=parse_assignments("--env-arg", env_args))
    lines = [
        *(
            f"Input {name}: {each['dtype']} [{', '.join(map(str, each['shape']))}]"
            for name, each in result.inputs.items()
        ),
        f"Outputs: {', '.join(result.outputs)}. Actions: {', '.join(result.action_names)}.",
        f"Saved in {result.file}",
    ]
    print_result(as_json, result.as_dict(), "\n".join(lines))


COMMANDS: dict[str, Callable[..., None]] = {"inspect": inspect, "import": import_sb3, "export": export}
