"""Writing a report's files. Each holds a signature, so that a file which no report wrote is never replaced."""

from collections.abc import Mapping
from pathlib import Path

from headstart import storage
from headstart.errors import UsageError
from headstart.reports import latex
from headstart.reports.spreadsheet import FIRST_COLUMNS

PAGE_FILE = "report.html"
JSON_FILE = "results.json"
CSV_FILE = "results.csv"
LATEX_FILE = "tables.tex"
FIGURE_FORMATS = ("png", "pdf", "svg")
FIGURES_FOLDER = "figures"
KIND = "report"
GENERATOR = "Headstart report"
SIGNATURES = {
    PAGE_FILE: f'<meta name="generator" content="{GENERATOR}">',
    JSON_FILE: f'"kind": "{KIND}"',
    CSV_FILE: ",".join(FIRST_COLUMNS),
    LATEX_FILE: latex.SIGNATURE,
}


def figure_signature(name: str) -> str:
    """It includes the figure's name, so that a copy which the user has renamed is left alone."""
    return f"{GENERATOR}, figure {name}."


def write_report(out: Path, results: storage.Document, files: Mapping[str, bytes]) -> None:
    """`files` are by their paths within `out`. Figures of an earlier report that this one lacks are removed."""
    try:
        for name in (JSON_FILE, *files):
            if (out / name).exists() and not _is_ours(out / name):
                raise UsageError(
                    f"{out / name} was not written by a Headstart report. Move it, or give the report another --out."
                )
        (out / FIGURES_FOLDER).mkdir(parents=True, exist_ok=True)
        for old in (out / FIGURES_FOLDER).iterdir():
            if old.suffix[1:] in FIGURE_FORMATS and f"{FIGURES_FOLDER}/{old.name}" not in files and _is_ours(old):
                old.unlink()
        storage.write_document(out / JSON_FILE, KIND, results)
        for name, content in files.items():
            storage.write_atomically(out / name, content)
    except OSError as error:
        raise UsageError(f"Cannot write {error.filename or out}: {error.strerror}. Choose another --out.") from error


def _is_ours(path: Path) -> bool:
    signature = SIGNATURES.get(path.name) or figure_signature(path.stem)
    return path.is_file() and signature.encode(errors="replace") in path.read_bytes()
