"""The commands `study`, `studies` and `report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import headstart
from headstart.cli import options
from headstart.cli.display import print_result, working
from headstart.errors import RunError, UsageError
from headstart.text import aligned


def study(
    name: Annotated[str, Argument(metavar="NAME|FILE.toml", help="A bundled study, or a study file.")],
    out: options.Out,
    seeds: Annotated[str | None, Option(metavar="N", help="How many seeds.")] = None,
    steps: Annotated[str | None, Option(metavar="N", help="RL steps of each run. Fewer scale all phases down.")] = None,
    jobs: Annotated[int | None, Option(metavar="N", help="Runs at a time. By default, one for each core.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster: HOST:PORT, or auto.")] = None,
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
