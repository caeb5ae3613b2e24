"""The commands `train`, `distill`, `evaluate` and `record`."""

from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import headstart
from headstart.cli import options
from headstart.cli.display import print_result, working
from headstart.settings.values import parse_assignments
from headstart.text import counted, format_score

if TYPE_CHECKING:
    from headstart.api.agents import Evaluation
    from headstart.api.results import RunResult


def train(
    env: options.Env,
    out: options.Out,
    method: options.Method = None,
    sources: options.From = None,
    stored: Annotated[
        Path | None, Option("--settings", metavar="DIR", help="Start from the settings of a search or of a run.")
    ] = None,
    preset: options.Preset = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    device: options.Device = None,
    settings: options.Set = None,
    env_args: options.EnvArg = None,
    wrappers: options.Wrapper = None,
    as_json: options.Json = False,
) -> None:
    """Train an agent, with or without a head start."""
    with working() as progress:
        given = parse_assignments("--set", settings)
        if stored:
            from headstart.studies.stored_settings import read_settings

            base = read_settings(stored)
            given = {name: value for name, value in base.items() if name != "steps" or steps is None} | given
        result = headstart.train(
            env,
            out,
            method=method,
            sources=sources or (),
            preset=preset,
            env_args=parse_assignments("--env-arg", env_args),
            wrappers=wrappers or (),
            settings=given,
            progress=progress,
            steps=steps,
            seed=seed,
            device=device,
        )
    print_result(as_json, result.as_dict(), _describe(result))


def distill(
    sources: Annotated[list[str], Argument(help=f"The teachers. {options.SOURCES}")],
    out: options.Out,
    env: Annotated[str | None, Option(help="The task of any source that is no agent.")] = None,
    env_args: options.EnvArg = None,
    wrappers: options.Wrapper = None,
    preset: options.Preset = None,
    steps: Annotated[str | None, Option(metavar="N", help="Steps on each task.")] = None,
    seed: options.Seed = None,
    device: options.Device = None,
    settings: options.Set = None,
    as_json: options.Json = False,
) -> None:
    """Train one student to play the tasks of several sources."""
    with working() as progress:
        given = parse_assignments("--set", settings)
        result = headstart.distill(
            sources,
            out,
            env=env,
            env_args=parse_assignments("--env-arg", env_args),
            wrappers=wrappers or (),
            preset=preset,
            settings=given,
            progress=progress,
            steps=steps,
            seed=seed,
            device=device,
        )
    print_result(as_json, result.as_dict(), _describe(result))


def evaluate(
    source: Annotated[str, Argument(help=options.SOURCES)],
    env: Annotated[
        str | None, Option(help="The task, if the source is no agent. Or another task to play, or one of a student's.")
    ] = None,
    env_args: options.EnvArg = None,
    wrappers: options.Wrapper = None,
    episodes: Annotated[int, Option(help="Episodes to play.")] = 10,
    seed: int = 0,
    video: Annotated[Path | None, Option(metavar="FILE", help="Film the first episode, as .mp4 or .gif.")] = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Score a source over whole episodes."""
    with working() as progress:
        result = headstart.evaluate(
            source,
            env,
            env_args=parse_assignments("--env-arg", env_args),
            wrappers=wrappers or None,
            episodes=episodes,
            seed=seed,
            device=device or "auto",
            video=video,
            progress=progress,
        )
    text = _describe_scores(result)
    if result.video:
        text += f"\nThe first episode, which scored {format_score(result.scores[0])}, is in {result.video}"
    print_result(as_json, result.as_dict(), text)


def record(
    source: Annotated[str, Argument(help=options.SOURCES)],
    out: Annotated[Path, Option(metavar="FILE.npz", help="The file to write.")],
    env: Annotated[str | None, Option(help="The task, if the source is no agent. Or another task to play.")] = None,
    env_args: options.EnvArg = None,
    wrappers: options.Wrapper = None,
    episodes: Annotated[int, Option(help="Episodes to play.")] = 10,
    seed: int = 0,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Write a source's episodes to a file, which can be a source in its turn."""
    with working() as progress:
        result = headstart.record(
            source,
            env,
            out=out,
            env_args=parse_assignments("--env-arg", env_args),
            wrappers=wrappers or None,
            episodes=episodes,
            seed=seed,
            device=device or "auto",
            progress=progress,
        )
    text = f"{_describe_scores(result)}\nTheir {sum(result.lengths):,} steps are in {out}"
    print_result(as_json, result.as_dict() | {"out": str(out)}, text)


def _describe_scores(result: "Evaluation") -> str:
    scores = result.scores
    text = (
        f"{result.env}: mean {format_score(result.mean, result.error)} over {counted(len(scores), 'episode')}, "
        f"from {format_score(min(scores))} to {format_score(max(scores))}."
    )
    if result.cut_short:
        text += f" {result.cut_short} were cut short, at a cap of {result.max_episode_steps:,} steps."
    return text


def _describe(result: "RunResult") -> str:
    lines = [f"{result.method}: {result.steps:,} steps and {result.updates:,} updates in {result.seconds:,.0f} s."]
    if result.samples:
        lines.append(f"Samples beside those: {', '.join(f'{n:,} for {use}' for use, n in result.samples.items())}.")
    if result.practice_error is not None:
        lines.append(f"Practice's held-out error is {result.practice_error:.2f} times that of predicting no change.")
    if result.score is not None:
        last = format_score(result.score, result.score_error)
        last += f" over {counted(result.score_episodes, 'episode')}" if result.score_episodes else ""
        others = {"best": result.best_score, "random": fmean(result.random_scores) if result.random_scores else None}
        beside = ", ".join(f"{name} {format_score(score)}" for name, score in others.items() if score is not None)
        lines.append(f"Last evaluation: {last} ({beside}).")
    return "\n".join([*lines, f"Saved in {result.out}"])
