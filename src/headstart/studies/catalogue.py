"""The studies that come with Headstart."""

import os
from pathlib import Path

from headstart.errors import UsageError, unknown
from headstart.storage import PathLike


def bundled_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((Path(__file__).parent / "bundled").glob("*.toml"))}


def find_study(name_or_file: PathLike) -> Path:
    if not isinstance(name_or_file, str | os.PathLike):
        raise UsageError('Give a study as a name, a file, or a dict such as {"target": "CartPole-v1"}.')
    name, path, bundled = str(name_or_file), Path(name_or_file).expanduser(), bundled_files()
    if name in bundled:
        return bundled[name]
    if path.is_file():
        return path
    if path.suffix or len(path.parts) > 1:
        raise UsageError(f"There is no study file at {path}. `headstart studies` lists the bundled ones.")
    raise unknown("study", name, bundled)
