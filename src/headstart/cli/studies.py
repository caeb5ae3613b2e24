"""The commands `study` and `studies`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from headstart.cli import options
from headstart.cli.display import print_result, working
from headstart.errors import RunError, UsageError


def study(
    name: Annotated[str, Argument(metavar="NAME|FILE.toml", help="A bundled study, or a study file.")],
    out: options.Out,
    seeds: Annotated[str | None, Option(metavar="N", help="How many seeds.", show_default=False)] = None,
    steps: Annotated[
        str | None, Option(metavar="N", help="RL steps of each run. Fewer scale all phases down.", show_default=False)
    ] = None,
    jobs: Annotated[int | None, Option(metavar="N", help="Runs at a time. By default, one for each core.")] = None,
    ray: Annotated[str | None, Option(metavar="ADDRESS", help="A Ray cluster: HOST:PORT, or auto.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Check the study and list its runs; write nothing.")] = False,
    device: options.Device = None,
    report: Annotated[bool, Option(help="Write the report at the end.")] = True,
    as_json: options.Json = False,
) -> None:
    """Compare methods over seeds, and say which helped."""
    from headstart.api import studies

    with working() as progress:
        result = studies.study(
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
    from headstart.api import studies

    if copy:
        path = studies.copy_study(copy, out)
        print_result(as_json, {"file": str(path)}, f"Wrote {path}")
    elif out:
        raise UsageError("--out goes with --copy NAME.")
    else:
        bundled = studies.bundled_studies()
        width = max(map(len, bundled))
        print_result(as_json, {"studies": bundled}, "\n".join(f"{n:{width}}  {text}" for n, text in bundled.items()))


COMMANDS: dict[str, Callable[..., None]] = {"study": study, "studies": list_or_copy}
