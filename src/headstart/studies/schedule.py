"""Working through a graph of jobs, the longest path first."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from headstart.studies.job import Event, Job
from headstart.text import format_score
from headstart.training.folder import read_summary
from headstart.training.progress import OnProgress, Progress

SECONDS_BETWEEN_REPORTS = 0.2
MOST_JOBS_TRIED = 32  # how far to look down the queue for a job that fits, once one has not

logger = logging.getLogger("headstart")


class Executor(Protocol):
    retries: int  # how often a job whose process was lost starts again, from its checkpoint

    def start(self, job: Job) -> bool:
        """Start a job, or return False if there is no room for it. An idle executor must always start it."""

    def next_event(self, seconds: float) -> Event | None: ...

    def close(self) -> None:
        """Have the running jobs save themselves, and wait for that."""


class Schedule:
    def __init__(
        self,
        jobs: Sequence[Job],
        executor: Executor,
        on_failure: Callable[[Mapping[str, str]], None],
        on_progress: OnProgress | None = None,
    ) -> None:
        """`jobs` are those still to do, each after the ones that it needs."""
        self.finished = 0
        self._jobs = {job.folder: job for job in jobs}
        self._executor, self._on_failure, self._on_progress = executor, on_failure, on_progress
        self._waiting = set(self._jobs)
        self._running: set[str] = set()
        self._errors: dict[str, str] = {}
        self._losses: Counter[str] = Counter()
        self._steps_done: dict[str, int] = {}
        self._total_steps = sum(job.env_steps for job in jobs)
        self._shown: set[str] = set()
        self._order = _longest_path_first(jobs)

    def run(self) -> None:
        self._start_what_fits()
        while self._running:
            if event := self._executor.next_event(SECONDS_BETWEEN_REPORTS):
                self._handle(event)
            if self._on_progress:
                self._on_progress(Progress("study", sum(self._steps_done.values()), self._total_steps))

    def _start_what_fits(self) -> None:
        unfinished, refused = self._waiting | self._running, 0
        for job in self._order:
            if job.folder in self._waiting and unfinished.isdisjoint(job.needs):
                if self._executor.start(job):
                    self._waiting.remove(job.folder)
                    self._running.add(job.folder)
                elif (refused := refused + 1) > MOST_JOBS_TRIED:
                    return

    def _handle(self, event: Event) -> None:
        job = self._jobs[event.folder]
        if event.kind == "progress":
            self._steps_done[job.folder] = int(job.env_steps * min(1.0, event.share_done))
        elif event.kind == "warning":
            if self._is_first_time(event.text):
                logger.warning(f"{job.title}: {event.text}")
        elif job.folder in self._running:
            self._running.remove(job.folder)
            self._end(job, event)
            self._start_what_fits()

    def _end(self, job: Job, event: Event) -> None:
        if event.kind == "finished":
            self.finished += 1
            self._steps_done[job.folder] = job.env_steps
            summary = read_summary(job.request.out)
            score = "" if summary.score is None else f", score {format_score(summary.score, summary.score_error)}"
            logger.info(f"[{self.finished}/{len(self._jobs)}] {job.title}: {summary.seconds:,.0f} s{score}")
        elif event.kind == "lost" and self._losses[job.folder] < self._executor.retries:
            self._losses[job.folder] += 1
            self._waiting.add(job.folder)
            logger.warning(f"{job.title}: {event.text} It will go on from its last checkpoint.")
        else:
            details = event.traceback if self._is_first_time(event.traceback) else ""
            logger.warning(f"{details}{job.title} failed: {event.text}")
            self._fail(job, event.text)

    def _fail(self, failed: Job, error: str) -> None:
        errors = {failed.folder: error}
        for job in self._jobs.values():
            if job.folder in self._waiting and not errors.keys().isdisjoint(job.needs):
                self._waiting.remove(job.folder)
                errors[job.folder] = f"Not started, since {failed.title} failed."
        self._total_steps -= sum(self._jobs[name].env_steps - self._steps_done.get(name, 0) for name in errors)
        self._errors |= errors
        self._on_failure(self._errors)

    def _is_first_time(self, text: str) -> bool:
        """Seeds tend to give the same warnings and tracebacks, so each text is shown only once."""
        is_new = text not in self._shown
        self._shown.add(text)
        return is_new


def _longest_path_first(jobs: Sequence[Job]) -> list[Job]:
    after: dict[str, float] = {}  # the effort of the longest path that waits for each job
    for job in reversed(jobs):
        for need in job.needs:
            after[need] = max(after.get(need, 0.0), job.effort + after.get(job.folder, 0.0))
    return sorted(jobs, key=lambda job: -(job.effort + after.get(job.folder, 0.0)))
