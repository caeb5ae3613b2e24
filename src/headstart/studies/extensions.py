"""Extending a study to more steps. A copy of each run is kept until the extension finishes, so it can be undone."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from headstart.storage import LOCK_NAME, PARTIAL_SUFFIX
from headstart.studies.manifest import HASH_LENGTH
from headstart.training.folder import is_run, read_config, read_summary

SET_ASIDE_FOLDER = "set-aside"


def version_within(run: Path, steps: int) -> Path | None:
    """The longest version of a run whose budget is at most `steps`, in place or set aside."""
    versions = _set_aside(run) | ({budget_of(run): run} if is_run(run) else {})
    return versions.get(max((budget for budget in versions if budget <= steps), default=0))


def has_reached(run: Path, steps: int) -> bool:
    version = version_within(run, steps)
    return version is not None and budget_of(version) == steps and read_summary(version).status == "finished"


def budget_of(run: Path) -> int:
    return int(read_config(run).settings["steps"])


def keep_copy(run: Path) -> None:
    """Set a finished run aside as it is, before it is extended."""
    copy = _place(run, budget_of(run))
    if not copy.exists():
        partial = copy.with_suffix(PARTIAL_SUFFIX)
        shutil.rmtree(partial, ignore_errors=True)
        shutil.copytree(run, partial, ignore=shutil.ignore_patterns(f"{LOCK_NAME}*"), copy_function=_link_or_copy)
        partial.rename(copy)


def put_in_place(run: Path, steps: int) -> None:
    """Swap in the run's longest version of at most `steps`. If there is none, the run will start anew."""
    if (wanted := version_within(run, steps)) == run:
        return
    if is_run(run):
        place = _place(run, budget_of(run))
        shutil.rmtree(place, ignore_errors=True)  # a copy of this very version
        place.parent.mkdir(parents=True, exist_ok=True)
        run.rename(place)
    if wanted:
        wanted.rename(run)


def drop_shorter_copies(run: Path) -> None:
    for budget, copy in _set_aside(run).items():
        if budget < budget_of(run):
            shutil.rmtree(copy.rename(copy.with_suffix(PARTIAL_SUFFIX)))  # half a copy must not pass for a whole one
    with suppress(OSError):  # the folder is not empty
        os.removedirs(_place(run, 0).parent)


def _set_aside(run: Path) -> dict[int, Path]:
    return {int(path.name): path for path in _place(run, 0).parent.glob("*") if path.name.isdecimal()}


def _place(run: Path, steps: int) -> Path:
    return run.parents[1] / SET_ASIDE_FOLDER / run.name[-HASH_LENGTH:] / str(steps)


def _link_or_copy(source: str, copy: str) -> None:
    """A replay's segments are large and never change, so they are shared where the file system has hard links."""
    if source.endswith(".zst"):
        with suppress(OSError):
            os.link(source, copy)
            return
    shutil.copy2(source, copy)
