"""Stored files: written atomically, versioned, checked when read, and never pickled."""

import errno
import hashlib
import io
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict

from headstart.errors import UsageError
from headstart.machine import check_memory
from headstart.migration import from_version_1

FORMAT_VERSION = 2
PARTIAL_SUFFIX = ".headstart-partial"
LOCK_NAME = ".headstart-lock"
MARKER_LOCK_NAME = f"{LOCK_NAME}-holder"
MOST_TEXT_BYTES = 64_000_000
MOST_AGENT_BYTES = 2_000_000_000

# These codes mean that the file system does not support a call, not that the call failed.
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_DAMAGE = (OSError, ValueError, KeyError, TypeError, RecursionError, safetensors.SafetensorError)

Document = dict[str, Any]
PathLike = str | os.PathLike[str]


class Frozen(BaseModel):
    """An immutable record that can be stored as JSON."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


def write_atomically(path: Path, content: bytes) -> None:
    """After a crash at any moment, `path` holds either its old content or the new."""
    partial = path.with_name(path.name + PARTIAL_SUFFIX)
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            sync_file(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync_file(descriptor: int) -> None:
    """Make what was written survive a power cut, where the file system can. Some SMB, FUSE and WSL mounts cannot."""
    with _ignoring(*_UNSUPPORTED):
        os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    """Make a folder's renames survive a power cut. Windows and some mounts refuse to treat a folder as a file."""
    with _ignoring(errno.EACCES, errno.EPERM, errno.EBADF, errno.EISDIR, *_UNSUPPORTED):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def write_document(path: Path, kind: str, document: Mapping[str, Any]) -> None:
    text = json.dumps(_stamped(kind, document), indent=2, ensure_ascii=False)
    # A path that the locale cannot spell holds surrogates. Their escapes are valid JSON, and read back the same.
    write_atomically(path, f"{text}\n".encode(errors="backslashreplace"))


def read_document(path: Path, kind: str) -> Document:
    with reading(path):
        document, version = _unstamped(path, kind, json.loads(read_bytes(path).decode("utf-8-sig")))
        if version == 1:
            from_version_1(path, kind, document, {})
    return document


def write_arrays(path: Path, kind: str, arrays: Mapping[str, np.ndarray], document: Mapping[str, Any]) -> None:
    """A safetensors file whose metadata is `document`, with a checksum of both."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(_stamped(kind, {"sha256": digest(json.dumps(document), arrays), **document}))
    write_atomically(path, safetensors.numpy.save(arrays, {"headstart": text}))


def read_arrays(path: Path, kind: str) -> tuple[dict[str, np.ndarray], Document]:
    with reading(path):
        _check_arrays_fit(path, kind)
    with reading(path), safetensors.safe_open(path, "numpy") as file:
        text = (file.metadata() or {}).get("headstart", "{}")
        check_size(f"the description in {path}", len(text), MOST_TEXT_BYTES)
        document, version = _unstamped(path, kind, json.loads(text))
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if document.pop("sha256") != digest(json.dumps(document), arrays):
            raise ValueError("its checksum does not match")
        if version == 1:
            from_version_1(path, kind, document, arrays)
    return arrays, document


def digest(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    hasher = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        hasher.update(name.encode())
        hasher.update(np.ascontiguousarray(arrays[name]).data)
    return hasher.hexdigest()


@contextmanager
def reading(path: Path, *also: type[Exception]) -> Iterator[None]:
    """Turn whatever goes wrong with a stored file into a message that names it."""
    damage: tuple[type[Exception], ...] = (*_DAMAGE, *also)
    try:
        yield
    except UsageError:
        raise
    except FileNotFoundError as error:
        raise UsageError(f"{path} is missing.") from error
    except damage as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"{path} is damaged, cut short or not a Headstart file ({reason}).") from error


def check_size(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise UsageError(f"Cannot read {what}: it is larger than the limit of {limit / 1e6:,.0f} MB.")


def read_bytes(path: Path, limit: int = MOST_TEXT_BYTES) -> bytes:
    """The whole of a file, which is refused once it passes `limit`. A pipe or a device gives no size beforehand."""
    content = bytearray()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            content += block
            check_size(str(path), len(content), limit)
    return bytes(content)


def read_text(path: Path) -> str:
    """A text file that a person wrote."""
    try:
        return io.TextIOWrapper(io.BytesIO(read_bytes(path)), encoding="utf-8-sig").read()
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from error


@contextmanager
def claim_folder(folder: Path, marker: str, what: str) -> Iterator[None]:
    """Lock an output folder against other processes. It must be new or empty, or else contain the file `marker`."""
    check_free_or_ours(folder, marker, what)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = _acquire(folder, seconds=0)
    except filelock.Timeout as error:
        # A marker that a crash left on another machine cannot be told from one that is in use.
        by_hand = f" If none is, delete {error.lock_file}." if error.lock_file.endswith(MARKER_LOCK_NAME) else ""
        raise UsageError(f"Another process is using {folder}. Wait for it, or choose another --out.{by_hand}") from None
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    try:
        yield
    finally:
        lock.release()


def wait_for_folder(folder: Path, seconds: float) -> None:
    """Wait up to `seconds` for another process to unlock the folder."""
    if (folder / LOCK_NAME).exists() or (folder / MARKER_LOCK_NAME).exists():
        with suppress(filelock.Timeout):
            _acquire(folder, seconds).release()


def check_free_or_ours(folder: Path, marker: str, what: str) -> None:
    if not folder.exists() or (folder / marker).exists():
        return
    if not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give --out a new or empty folder.")
    if any(not entry.name.startswith(LOCK_NAME) and entry.suffix != PARTIAL_SUFFIX for entry in folder.iterdir()):
        raise UsageError(f"{folder} is not empty and is not a Headstart {what}. Give --out a new or empty folder.")


def _acquire(folder: Path, seconds: float) -> filelock.BaseFileLock:
    """Take the system's lock or, on a mount without `flock`, create a file that names the lock's holder.

    filelock's own fallback uses one file for both, and so either takes a holder's file or waits on an empty one.
    """
    lock: filelock.BaseFileLock = filelock.FileLock(folder / LOCK_NAME, fallback_to_soft=False)
    with _ignoring(errno.ENOLCK, *_UNSUPPORTED):
        lock.acquire(seconds)
        return lock
    lock = filelock.SoftFileLock(folder / MARKER_LOCK_NAME)
    lock.acquire(max(seconds, 0.2))  # clearing a dead holder's file takes one attempt, and locking another
    return lock


@contextmanager
def _ignoring(*codes: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in codes:
            raise


def _check_arrays_fit(path: Path, kind: str) -> None:
    size = path.stat().st_size
    if kind == "agent":
        check_size(str(path), size, MOST_AGENT_BYTES)
    check_memory(2 * size, f"Reading {path}")  # the file is mapped, and its arrays are copies


def _stamped(kind: str, document: Mapping[str, Any]) -> Document:
    return {"format_version": FORMAT_VERSION, "kind": kind, **document}


def _unstamped(path: Path, kind: str, document: Any) -> tuple[Document, int]:
    if not isinstance(document, dict) or document.pop("kind", None) != kind:
        raise UsageError(f"{path} is not a Headstart {kind} file.")
    if (version := document.pop("format_version")) > FORMAT_VERSION:
        raise UsageError(
            f"{path} has format version {version}, and this Headstart reads up to {FORMAT_VERSION}. Upgrade Headstart."
        )
    return document, version
