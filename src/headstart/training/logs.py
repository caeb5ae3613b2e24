"""The CSV and TensorBoard logs. On resume they are cut back to the checkpoint, so that no row appears twice."""

import os
import re
import time
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter

from headstart import storage
from headstart.envs.batch import Episode
from headstart.errors import UsageError
from headstart.training.folder import EPISODES_FILE, EVALUATIONS_FILE, METRICS_FILE, metric_name

EVENTS_FILE = "events.out.tfevents.headstart"
_EVENTS_NAME = re.compile(rf"{re.escape(EVENTS_FILE)}(\.\d{{6}})?")
_NEXT_STEP = "next_event_step"
HEADERS = {
    EPISODES_FILE: "step,score,length,cut_short,task,seconds\n",
    EVALUATIONS_FILE: "step,score,games,cut_short,episodes,task,seconds\n",
    METRICS_FILE: "step,name,value\n",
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
            storage.sync_file(self._file.fileno())

    def close(self) -> None:
        self._file.close()


class Logs:
    def __init__(self, folder: Path, marks: Mapping[str, Any] | None) -> None:
        """`marks` is what `commit` returned at the checkpoint that the run resumes from."""
        marks = marks or {}
        self._files = {name: LogFile(folder / name, *marks.get(name, ())) for name in HEADERS}
        for name in HEADERS.keys() - marks.keys():
            self._files[name].write(HEADERS[name].encode())
        name, events = _open_events(folder, marks)
        self._files[name] = events
        self._next_step: int | None = marks.get(_NEXT_STEP) if marks else 0
        self._events = RecordWriter(events)
        if not events.size:
            self._event(file_version="brain.Event:2")
            if name != EVENTS_FILE and self._next_step is not None:
                for _ in range(2):  # TensorBoard forgets the steps from here on at a start, but not at its first
                    self._event(step=self._next_step, session_log=SessionLog(status=SessionLog.START))

    def episode(self, step: int, episode: Episode, task: int, seconds: float) -> None:
        self._row(EPISODES_FILE, step, episode.score, episode.length, int(episode.cut_short), task, round(seconds, 3))

    def evaluation(
        self, step: int, score: float, played: list[Episode], episodes: int, task: int, seconds: float
    ) -> None:
        cut_short = sum(episode.cut_short for episode in played)
        self._row(EVALUATIONS_FILE, step, score, len(played), cut_short, episodes, task, round(seconds, 3))
        self.scalars(step, {f"evaluation/score{f'_{task}' if task else ''}": score})

    def metrics(self, step: int, group: str, values: Mapping[str, float]) -> None:
        """To the CSV and to TensorBoard. A name may be the user's, so it is kept to one plain line."""
        named = {metric_name(group, name): value for name, value in values.items()}
        for name, value in named.items():
            self._files[METRICS_FILE].write(f"{step},{name},{value:.7g}\n".encode())
        if named:
            self.scalars(step, named)

    def scalars(self, step: int, values: Mapping[str, float]) -> None:
        summary = Summary(value=[Summary.Value(tag=tag, simple_value=value) for tag, value in values.items()])
        self._event(step=step, summary=summary)
        self._next_step = max(self._next_step or 0, step + 1)

    def flush(self, to_disk: bool = False) -> None:
        for file in self._files.values():
            file.flush(to_disk)

    def commit(self) -> dict[str, Any]:
        self.flush(to_disk=True)
        marks: dict[str, Any] = {name: [file.size, file.checksum] for name, file in self._files.items()}
        return marks | {_NEXT_STEP: self._next_step}

    def close(self) -> None:
        for file in self._files.values():
            file.close()

    def _event(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def _row(self, name: str, *values: float) -> None:
        self._files[name].write(f"{','.join(map(str, values))}\n".encode())


def check_logs(folder: Path, marks: Mapping[str, Any]) -> None:
    """A run can do without its TensorBoard events, but not without its scores."""
    for name in HEADERS.keys() & marks.keys():
        if not _still_begins_with(folder / name, *marks[name]):
            raise UsageError(f"{folder / name} is missing, cut short or changed since the checkpoint. Restore it.")


def _open_events(folder: Path, marks: Mapping[str, Any]) -> tuple[str, LogFile]:
    """An open TensorBoard keeps its offset in a file, so after a cut the events go on in a file with a later name."""
    present = sorted(path.name for path in folder.iterdir() if _EVENTS_NAME.fullmatch(path.name))
    marked = next(filter(_EVENTS_NAME.fullmatch, marks), "")
    is_intact = bool(marked) and _still_begins_with(folder / marked, *marks[marked])
    if is_intact and marked == present[-1] and (folder / marked).stat().st_size == marks[marked][0]:
        return marked, LogFile(folder / marked, *marks[marked])
    last = max([marked, *present])
    name = f"{EVENTS_FILE}.{int(last[len(EVENTS_FILE) + 1 :] or 0) + 1:06}" if last else EVENTS_FILE
    events = LogFile(folder / name)  # first, so that after a crash a file that was cut is never the last
    for stale in (each for each in present if each >= marked):  # not deleted, which would stop TensorBoard too
        os.truncate(folder / stale, marks[stale][0] if stale == marked and is_intact else 0)
    return name, events


def _still_begins_with(path: Path, size: int, checksum: int) -> bool:
    if not path.exists():
        return False
    found = 0
    with path.open("rb") as file:
        while block := file.read(min(size - file.tell(), 1 << 20)):
            found = zlib.crc32(block, found)
    return found == checksum
