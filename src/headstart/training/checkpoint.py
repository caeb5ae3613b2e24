"""Checkpoints. One atomic rename of the state file commits a checkpoint; the rings' segments are written before it."""

import math
import re
from compression import zstd
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from headstart import storage
from headstart.learning.state import Ring

STATE_FILE = "state.safetensors"
SEGMENT_BYTES = 64 << 20
_OUR_LEFTOVERS = re.compile(rf".+\.\d+-\d+\.zst|.+{re.escape(storage.PARTIAL_SUFFIX)}")
_ZSTD_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}
# Each segment starts with a frame that zstd skips, holding the format version.
_SEGMENT_HEADER = bytes.fromhex("502a4d18 04000000") + storage.FORMAT_VERSION.to_bytes(4, "little")

Spans = list[tuple[int, int]]


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._segments: dict[str, Spans] = {}  # of the last committed checkpoint, by ring

    def exists(self) -> bool:
        return (self.folder / STATE_FILE).exists()

    def save(self, state: dict[str, Any]) -> None:
        self.folder.mkdir(exist_ok=True)
        arrays: dict[str, np.ndarray] = {}
        segments: dict[str, Spans] = {}

        tree = self._packed(state, "", arrays, segments)
        storage.sync_folder(self.folder)
        storage.write_arrays(self.folder / STATE_FILE, "checkpoint", arrays, {"state": tree, "segments": segments})
        storage.sync_folder(self.folder)
        self._segments = segments
        self._remove_unused_segments()

    def load(self) -> dict[str, Any]:
        arrays, document = storage.read_arrays(self.folder / STATE_FILE, "checkpoint")
        self._segments = {
            ring: [(start, stop) for start, stop in spans] for ring, spans in document["segments"].items()
        }

        return self._unpacked(document["state"], arrays)

    def _packed(self, value: Any, path: str, arrays: dict[str, np.ndarray], segments: dict[str, Spans]) -> Any:
        match value:
            case dict():
                return {
                    key: self._packed(each, f"{path}.{key}".lstrip("."), arrays, segments)
                    for key, each in value.items()
                }
            case list():
                return [self._packed(each, f"{path}.{index}", arrays, segments) for index, each in enumerate(value)]
            case np.ndarray():
                arrays[path] = value
                return {"$array": path}
            case Ring():
                segments[path] = self._write_new_rows(path, value)
                return {"$ring": path}
        return value

    def _unpacked(self, value: Any, arrays: dict[str, np.ndarray]) -> Any:
        match value:
            case {"$array": path}:
                return arrays[path]
            case {"$ring": path}:
                return SavedRing(self.folder, path, self._segments[path])
            case dict():
                return {key: self._unpacked(each, arrays) for key, each in value.items()}
            case list():
                return [self._unpacked(each, arrays) for each in value]
        return value

    def _write_new_rows(self, name: str, ring: Ring) -> Spans:
        spans = [(start, stop) for start, stop in self._segments.get(name, []) if stop > ring.first]
        rows_per_segment = max(1, SEGMENT_BYTES // (math.prod(ring.rows.shape[1:]) * ring.rows.element_size()))
        for start in range(spans[-1][1] if spans else ring.first, ring.written, rows_per_segment):
            stop = min(start + rows_per_segment, ring.written)
            content = zstd.compress(ring.read(start, stop).data, options=_ZSTD_OPTIONS)
            storage.write_atomically(self.folder / _segment_name(name, start, stop), _SEGMENT_HEADER + content)
            spans.append((start, stop))
        return spans

    def _remove_unused_segments(self) -> None:
        used = {_segment_name(name, *span) for name, spans in self._segments.items() for span in spans}
        for path in self.folder.iterdir():
            if _OUR_LEFTOVERS.fullmatch(path.name) and path.name not in used:
                path.unlink()


@dataclass
class SavedRing:
    folder: Path
    name: str
    spans: Spans

    def fill(self, ring: Ring) -> None:
        ring.written = self.spans[0][0] if self.spans else 0
        like = ring.read(0, 0)
        row_bytes = math.prod(like.shape[1:]) * like.itemsize
        for start, stop in self.spans:
            path = self.folder / _segment_name(self.name, start, stop)
            with storage.reading(path, zstd.ZstdError):
                packed = storage.read_bytes(path, 2 * max(SEGMENT_BYTES, row_bytes))[len(_SEGMENT_HEADER) :]
                size = zstd.get_frame_info(packed).decompressed_size
                if size != (stop - start) * row_bytes or stop - start > ring.capacity:
                    raise ValueError("its size is wrong")
                content = bytearray(zstd.decompress(packed[: zstd.get_frame_size(packed)]))
                ring.append(np.frombuffer(content, like.dtype).reshape(stop - start, *like.shape[1:]))


def _segment_name(ring: str, start: int, stop: int) -> str:
    return f"{ring}.{start}-{stop}.zst"
