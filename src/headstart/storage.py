"""Stored files: written atomically, versioned, checked when read, and never pickled."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ConfigDict

from headstart.errors import UsageError
from headstart.migration import from_version_1

FORMAT_VERSION = 2
PARTIAL_SUFFIX = ".headstart-partial"
LOCK_NAME = ".headstart-lock"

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
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def sync_folder(folder: Path) -> None:
    """Make the renames in a folder survive a power cut."""
    if os.name == "posix":
        descriptor = os.open(folder, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def write_document(path: Path, kind: str, document: Mapping[str, Any]) -> None:
    text = json.dumps(_stamped(kind, document), indent=2, ensure_ascii=False)
    write_atomically(path, f"{text}\n".encode())


def read_document(path: Path, kind: str) -> Document:
    with reading(path):
        document, version = _unstamped(path, kind, json.loads(path.read_text(encoding="utf-8-sig")))
        if version == 1:
            from_version_1(path, kind, document, {})
    return document


def write_arrays(path: Path, kind: str, arrays: Mapping[str, np.ndarray], document: Mapping[str, Any]) -> None:
    """A safetensors file whose metadata is `document`, with a checksum of both."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    text = json.dumps(_stamped(kind, {"sha256": digest(json.dumps(document), arrays), **document}))
    write_atomically(path, safetensors.numpy.save(arrays, {"headstart": text}))


def read_arrays(path: Path, kind: str) -> tuple[dict[str, np.ndarray], Document]:
    with reading(path), safetensors.safe_open(path, "numpy") as file:
        document, version = _unstamped(path, kind, json.loads((file.metadata() or {}).get("headstart", "{}")))
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if document.pop("sha256") != digest(json.dumps(document), arrays):
            raise ValueError("its checksum does not match")
        if version == 1:
            from_version_1(path, kind, document, arrays)
    return arrays, document


def digest(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    hasher = hashlib.sha256(text.encode())
    for name in sorted(arrays):
        hasher.update(name.encode() + arrays[name].tobytes())
    return hasher.hexdigest()


@contextmanager
def reading(path: Path, *also: type[Exception]) -> Iterator[None]:
    """Turn whatever goes wrong with a stored file into a message that names it."""
    damage: tuple[type[Exception], ...] = (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError, *also)
    try:
        yield
    except UsageError:
        raise
    except FileNotFoundError as error:
        raise UsageError(f"{path} is missing.") from error
    except damage as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"{path} is damaged, cut short or not a Headstart file ({reason}).") from error


def read_text(path: Path) -> str:
    """A text file that a person wrote."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text. Save it again with the UTF-8 encoding.") from error


@contextmanager
def claim_folder(folder: Path, marker: str, what: str) -> Iterator[None]:
    """Hold an output folder against other processes. It must be new, empty, or ours: holding the file `marker`."""
    check_free_or_ours(folder, marker, what)
    lock = filelock.FileLock(folder / LOCK_NAME)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise UsageError(f"Another process is using {folder}. Wait for it, or choose another --out.") from None
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}. Choose another --out.") from error
    try:
        yield
    finally:
        lock.release()


def check_free_or_ours(folder: Path, marker: str, what: str) -> None:
    if not folder.exists() or (folder / marker).exists():
        return
    if not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give --out a new or empty folder.")
    if any(entry.name != LOCK_NAME and entry.suffix != PARTIAL_SUFFIX for entry in folder.iterdir()):
        raise UsageError(f"{folder} is not empty and is not a Headstart {what}. Give --out a new or empty folder.")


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
