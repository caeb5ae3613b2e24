"""`report`: from run folders to a verdict."""

import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from headstart.errors import UsageError
from headstart.reports import figures, output
from headstart.reports.analysis import analyse
from headstart.reports.latex import as_latex
from headstart.reports.page import as_page
from headstart.reports.results import Results
from headstart.reports.runs import collect
from headstart.reports.spreadsheet import as_csv
from headstart.reports.targets import group_into_targets
from headstart.reports.terminal import as_text
from headstart.storage import PathLike

FOLDER_FOR_SEVERAL = Path("headstart-report")


@dataclass(frozen=True)
class Report:
    page: Path
    results: Results

    @property
    def text(self) -> str:
        """The scores and verdicts, for a terminal."""
        return as_text(self.results)

    def as_dict(self) -> dict[str, Any]:
        return {"page": str(self.page), **asdict(self.results)}


def report(paths: PathLike | Iterable[PathLike], out: PathLike | None = None) -> Report:
    """Compare each method with dqn in the given runs, studies or folders of runs, finished or not.

    Writes report.html, results.json, results.csv, tables.tex and figures/ into `out`: by default the one folder
    given, or headstart-report in the current folder if there are several.
    """
    folders = [Path(paths)] if isinstance(paths, str | os.PathLike) else [Path(path) for path in paths]
    if not folders:
        raise UsageError("There is nothing to report on. Give a run, a study, or a folder that holds runs.")
    destination = Path(out) if out is not None else folders[0] if len(folders) == 1 else FOLDER_FOR_SEVERAL
    collection = collect(folders)
    targets = group_into_targets(collection)
    results = analyse(collection, targets)

    colours = figures.palette(targets)
    pictures = [
        figures.TargetFigures(position, target, results.targets[position], colours).draw()
        for position, target in enumerate(targets)
    ]
    ratios = figures.ratios_to_baseline(results.targets, colours)
    files = {
        f"{output.FIGURES_FOLDER}/{picture.name}.{suffix}": content
        for group in (*pictures, [ratios] if ratios else [])
        for picture in group
        for suffix, content in picture.files.items()
    }
    files[output.CSV_FILE] = as_csv(results).encode(errors="backslashreplace")
    files[output.LATEX_FILE] = as_latex(results).encode(errors="replace")
    files[output.PAGE_FILE] = as_page(results, pictures, ratios, colours).encode(errors="backslashreplace")
    output.write_report(destination, asdict(results), files)
    return Report(destination / output.PAGE_FILE, results)
