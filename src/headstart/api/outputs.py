"""Single files that a command writes. Each holds a signature, so that a user's own file is never replaced."""

import mmap
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from headstart.errors import RunError, UsageError
from headstart.storage import PARTIAL_SUFFIX


@contextmanager
def replacing(file: Path, suffixes: Sequence[str], signature: str) -> Iterator[Path]:
    """Check `file` before any work, and give a path to write, which becomes `file` if all goes well."""
    if file.suffix.lower() not in suffixes:
        raise UsageError(f"{file} must end in {' or '.join(suffixes)}.")
    partial = file.with_name(f"{file.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        if file.exists() and not _holds(file, signature):
            raise UsageError(f"{file} exists, and this command did not write it. Choose another name, or remove it.")
        file.parent.mkdir(parents=True, exist_ok=True)
        partial.touch()
    except OSError as error:
        raise UsageError(f"Cannot write {file}: {error.strerror}. Choose another place.") from error
    try:
        with writing(file):
            yield partial
            partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk, or whatever else keeps a write from succeeding, into a message."""
    try:
        yield
    except OSError as error:
        reason = error.strerror or error
        raise RunError(f"Cannot write to {path}: {reason}. Mend that and run the same command again.") from error


def _holds(file: Path, signature: str) -> bool:
    if not (file.is_file() and file.stat().st_size):
        return False
    with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content.find(signature.encode()) >= 0
