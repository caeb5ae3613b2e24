"""The commands `inspect`, `import` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import headstart
from headstart.cli import options
from headstart.cli.display import print_result, working
from headstart.settings.values import parse_assignments

OtherEnv = Annotated[str | None, Option(help="One of a student's tasks, or another task.")]


def inspect(
    source: options.Source,
    against: Annotated[
        Path | None, Option(help="An agent to compare with. By default, the run's own network after practice.")
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE.html", help="The page. By default, beside the agent.")] = None,
    env: OtherEnv = None,
    env_args: options.EnvArg = None,
    wrappers: options.Wrapper = None,
    as_json: options.Json = False,
) -> None:
    """Show what a network is, what it learned and what it reused."""
    with working():
        result = headstart.inspect(
            source,
            against,
            out=out,
            env=env,
            env_args=parse_assignments("--env-arg", env_args),
            wrappers=wrappers or None,
        )
    print_result(as_json, result.as_dict(), str(result))


def import_sb3(
    model: Annotated[Path, Argument(help="The zip that Stable-Baselines3's save wrote.")],
    env: Annotated[str, Option(help="The Gymnasium id that it was trained on.")],
    out: Annotated[Path, Option(help="A new or empty folder.")],
    env_args: options.EnvArg = None,
    wrappers: options.Wrapper = None,
    as_json: options.Json = False,
) -> None:
    """Make an agent of a Stable-Baselines3 DQN, QR-DQN, PPO or A2C."""
    with working():
        result = headstart.import_sb3(
            model, env, out, env_args=parse_assignments("--env-arg", env_args), wrappers=wrappers or ()
        )
    text = (
        f"{result.env}: {result.encoder} with {result.activation}, a stack of {result.frame_stack}, "
        f"{result.parameters:,} parameters.\nSaved in {result.out}\n"
        "A zip does not record the env's wrappers, so check the score with `headstart evaluate`."
    )
    print_result(as_json, result.as_dict(), text)


def export(
    source: options.Source,
    file: Annotated[Path, Argument(help="The .onnx file to write.")],
    env: OtherEnv = None,
    env_args: options.EnvArg = None,
    wrappers: options.Wrapper = None,
    as_json: options.Json = False,
) -> None:
    """Write an agent as an ONNX model, with its input scaling inside."""
    with working():
        result = headstart.export(
            source, file, env=env, env_args=parse_assignments("--env-arg", env_args), wrappers=wrappers or None
        )
    inputs = [f"Input {name}: {x['dtype']} [{', '.join(map(str, x['shape']))}]" for name, x in result.inputs.items()]
    outputs = f"Outputs: {', '.join(result.outputs)}. Actions: {', '.join(result.action_names)}."
    print_result(as_json, result.as_dict(), "\n".join([*inputs, outputs, f"Saved in {result.file}"]))
