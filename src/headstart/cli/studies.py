"""The commands `study`, `tune`, `studies` and `report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import headstart
from headstart.cli import options
from headstart.cli.display import print_result, working
from headstart.errors import RunError, UsageError
from headstart.settings.values import parse_assignments
from headstart.text import aligned


def study(
    name: Annotated[str, Argument(metavar="NAME|FILE.toml", help="A bundled study, or a study file.")],
    out: options.Out,
    seeds: Annotated[str | None, Option(metavar="N", help="How many seeds.")] = None,
    steps: Annotated[str | None, Option(metavar="N", help="RL steps of each run. Fewer scale all phases down.")] = None,
    until_clear: Annotated[bool, Option("--until-clear", help="Add seeds to each open comparison, in rounds.")] = False,
    max_seeds: Annotated[int | None, Option(metavar="N", help="Where --until-clear stops. 40 by default.")] = None,
    margin: Annotated[float | None, Option(help="The least speed-up that matters. 1.5 by default.")] = None,
    tune: Annotated[int | None, Option(metavar="TRIALS", help="First tune every method, dqn too.")] = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the study and list its runs; write nothing.")] = False,
    device: options.Device = None,
    report: Annotated[bool, Option(help="Write the report at the end.")] = True,
    as_json: options.Json = False,
) -> None:
    """Compare methods over seeds, and say which helped."""
    with working() as progress:
        result = headstart.study(
            name,
            out,
            seeds=seeds,
            steps=steps,
            until_clear=until_clear or None,
            max_seeds=max_seeds,
            margin=margin,
            tune=tune,
            jobs=jobs,
            ray=ray,
            dry_run=dry_run,
            device=device,
            report=report,
            progress=progress,
        )
    text = f"{result.text}\nReport: {result.report.page}" if result.report else result.text or f"Saved in {result.out}"
    print_result(as_json, result.as_dict(), text)
    if result.errors:
        raise RunError(
            f"{len(result.errors)} of {len(result.runs)} runs failed or could not start; {result.out / 'study.json'} "
            "gives each cause. Mend it, and run the same command again."
        )


def tune(
    env: options.Env,
    out: options.Out,
    trials: Annotated[int | None, Option(metavar="N", help="Settings to try. 32 by default.")] = None,
    minutes: Annotated[float | None, Option(help="Stop trying in time to finish within about this long.")] = None,
    steps: options.Steps = None,
    method: options.Method = None,
    sources: options.From = None,
    search: Annotated[
        list[str] | None, Option(metavar="KEY=LOW:HIGH|A,B", help="Search a setting over this range, or these values.")
    ] = None,
    settings: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Fix a setting.")] = None,
    metric: Annotated[
        str | None, Option(help="A key of the env's last info to judge by, in place of the score.")
    ] = None,
    preset: options.Preset = None,
    seed: options.Seed = None,
    env_args: options.EnvArg = None,
    wrappers: options.Wrapper = None,
    jobs: options.Jobs = None,
    ray: options.Ray = None,
    device: options.Device = None,
    as_json: options.Json = False,
) -> None:
    """Search for better settings, and confirm them on fresh seeds."""
    with working() as progress:
        result = headstart.tune(
            env,
            out,
            trials=trials,
            minutes=minutes,
            steps=steps,
            method=method,
            sources=sources or (),
            search=parse_assignments("--search", search),
            settings=parse_assignments("--set", settings),
            metric=metric,
            preset=preset,
            seed=seed or 0,
            env_args=parse_assignments("--env-arg", env_args),
            wrappers=wrappers or (),
            jobs=jobs,
            ray=ray,
            device=device,
            progress=progress,
        )
    print_result(as_json, result.as_dict(), result.text)


def list_or_copy(
    copy: Annotated[str | None, Option(metavar="NAME", help="Copy this study to a file, for editing.")] = None,
    out: Annotated[Path | None, Option(help="The file to copy it to. NAME.toml by default.")] = None,
    as_json: options.Json = False,
) -> None:
    """List the bundled studies, or copy one out."""
    if copy:
        path = headstart.copy_study(copy, out)
        print_result(as_json, {"file": str(path)}, f"Wrote {path}")
    elif out:
        raise UsageError("--out goes with --copy NAME.")
    else:
        bundled = headstart.bundled_studies()
        print_result(as_json, {"studies": bundled}, "\n".join(aligned(list(bundled.items()), "<<")))


def report(
    folders: Annotated[list[Path], Argument(help="Runs, studies or folders of runs.")],
    out: Annotated[
        Path | None, Option(help="Where to write. By default the folder given, or ./headstart-report for several.")
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Say whether each head start helped, from runs that are finished or not."""
    result = headstart.report(folders, out)
    print_result(as_json, result.as_dict(), f"{result.text}\n\nReport: {result.page}")
