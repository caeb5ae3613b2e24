"""The CSV and TensorBoard logs. On resume they are cut back to the checkpoint, so that no row appears twice."""

import os
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from headstart.envs.games import Game
from headstart.errors import UsageError
from headstart.training.folder import EPISODES_FILE, EVALUATIONS_FILE

EVENTS_FILE = "events.out.tfevents.headstart"
HEADERS = {
    EPISODES_FILE: "step,score,length,cut_short,task,seconds\n",
    EVALUATIONS_FILE: "step,score,games,cut_short,episodes,task,seconds\n",
}


class LogFile:
    def __init__(self, path: Path, size: int = 0, checksum: int = 0) -> None:
        self.size, self.checksum = size, checksum
        self._file = path.open("ab", buffering=0)
        self._file.truncate(size)
        self._pending = bytearray()

    def write(self, content: bytes) -> None:
        self._pending += content
        self.size += len(content)
        self.checksum = zlib.crc32(content, self.checksum)

    def flush(self, to_disk: bool) -> None:
        while self._pending:
            del self._pending[: self._file.write(self._pending)]
        if to_disk:
            os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class Logs:
    def __init__(self, folder: Path, marks: Mapping[str, Any] | None) -> None:
        """`marks` is what `commit` returned at the checkpoint that the run resumes from."""
        kept = {name: mark for name, mark in (marks or {}).items() if _still_begins_with(folder / name, *mark)}
        self._files = {name: LogFile(folder / name, *kept.get(name, ())) for name in (*HEADERS, EVENTS_FILE)}
        self._events = RecordWriter(self._files[EVENTS_FILE])
        if not marks:
            for name, header in HEADERS.items():
                self._files[name].write(header.encode())
        if EVENTS_FILE not in kept:
            self._events.write(Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString())

    def episode(self, step: int, game: Game, task: int, seconds: float) -> None:
        self._row(EPISODES_FILE, step, game.score, game.length, int(game.cut_short), task, round(seconds, 3))

    def evaluation(self, step: int, score: float, games: list[Game], episodes: int, task: int, seconds: float) -> None:
        cut_short = sum(game.cut_short for game in games)
        self._row(EVALUATIONS_FILE, step, score, len(games), cut_short, episodes, task, round(seconds, 3))
        self.scalars(step, {f"evaluation/score{f'_{task}' if task else ''}": score})

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
        self._events.write(Event(wall_time=time.time(), step=step, summary=summary).SerializeToString())

    def flush(self, to_disk: bool = False) -> None:
        for file in self._files.values():
            file.flush(to_disk)

    def commit(self) -> dict[str, Any]:
        self.flush(to_disk=True)
        return {name: [file.size, file.checksum] for name, file in self._files.items()}

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _row(self, name: str, *values: float) -> None:
        self._files[name].write(f"{','.join(map(str, values))}\n".encode())


def check_logs(folder: Path, marks: Mapping[str, Any]) -> None:
    """A run can do without its TensorBoard events, but not without its scores."""
    for name in HEADERS:
        if not _still_begins_with(folder / name, *marks[name]):
            raise UsageError(f"{folder / name} is missing, cut short or changed since the checkpoint. Restore it.")


def _still_begins_with(path: Path, size: int, checksum: int) -> bool:
    return path.exists() and zlib.crc32(path.read_bytes()[:size]) == checksum
