"""Carrying out a plan in its folder."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType

from headstart.errors import Stopped, UsageError
from headstart.studies import extensions
from headstart.studies.cluster import RayExecutor
from headstart.studies.job import Job
from headstart.studies.local import LocalExecutor
from headstart.studies.manifest import Manifest, is_study, read_manifest, write_manifest
from headstart.studies.plan import Plan
from headstart.studies.schedule import Executor, Schedule
from headstart.text import counted
from headstart.training.folder import is_run
from headstart.training.progress import OnProgress

logger = logging.getLogger("headstart")


@dataclass(frozen=True)
class Machines:
    """Where runs are done."""

    most_jobs: int | None
    device: str
    ray: str | None

    def __post_init__(self) -> None:
        if self.most_jobs is not None and self.most_jobs < 1:
            raise UsageError("--jobs must be at least 1.")

    def executor(self, jobs: Sequence[Job]) -> Executor:
        if self.ray is None:
            return LocalExecutor(jobs, self.most_jobs, self.device)
        return RayExecutor(jobs, self.most_jobs, self.device, self.ray)


def execute(plan: Plan, jobs: Sequence[Job], executor: Executor, on_progress: OnProgress | None) -> Manifest:
    """Run `jobs`, the plan's unfinished ones, and keep study.json up to date. The caller must lock the folder."""
    manifest = plan.manifest
    _announce(plan, jobs)
    write_manifest(plan.out, manifest)
    for job in plan.jobs.values():
        job.wait_for_earlier_worker()
        extensions.put_in_place(job.request.out, job.steps)

    def record(errors: Mapping[str, str]) -> None:
        nonlocal manifest
        runs = tuple(run.model_copy(update={"error": errors.get(run.folder)}) for run in manifest.runs)
        write_manifest(plan.out, manifest := manifest.model_copy(update={"runs": runs}))

    schedule = Schedule(jobs, executor, record, on_progress)

    def how_far() -> str:
        return f"{len(plan.jobs) - len(jobs) + schedule.finished} of {len(plan.jobs)} runs"

    with stopping_gently(executor.close, plan.out, how_far):
        schedule.run()
    if manifest.budget and not any(run.error for run in manifest.runs):
        write_manifest(plan.out, manifest := manifest.model_copy(update={"budget": manifest.budget.as_finished()}))
        for job in plan.jobs.values():
            extensions.drop_shorter_copies(job.request.out)
    return manifest


@contextmanager
def stopping_gently(close: Callable[[], None], out: Path, how_far: Callable[[], str]) -> Iterator[None]:
    """On Ctrl-C or SIGTERM, `close` has the runs save themselves. It is also called when all goes well."""
    with _terminating_like_ctrl_c() as terminated:
        try:
            yield
        except KeyboardInterrupt:
            logger.warning("Stopping: the runs in progress are saving themselves.")
            with suppress(KeyboardInterrupt):
                close()
            raise Stopped(
                f"Stopped with {how_far()} finished, and saved in {out}. To continue, run the same command again.",
                signal.SIGTERM if terminated.is_set() else signal.SIGINT,
            ) from None
        finally:
            close()


def _announce(plan: Plan, jobs: Sequence[Job]) -> None:
    logger.info(f"{plan.manifest.name}: {counted(len(plan.jobs), 'run')}, {len(jobs)} of them still to do.")
    stored, budget = read_manifest(plan.out) if is_study(plan.out) else None, plan.manifest.budget
    steps = budget.extended if budget else None
    if steps and jobs:
        logger.info(f"Extending the targets to {steps:,} steps. Their schedules keep the lengths that they began with.")
    if longer := sum(
        is_run(job.request.out) and extensions.budget_of(job.request.out) > job.steps for job in plan.jobs.values()
    ):
        logger.warning(
            f"{counted(longer, 'run')} had begun on more steps than this command asks for. What they did is kept in "
            f"{plan.out / extensions.SET_ASIDE_FOLDER}, and goes on if you ask for those steps again."
        )
    for labels in dict.fromkeys(labels for labels in plan.labels.values() if len(labels) > 1):
        logger.info(f"{' and '.join(labels)} are the same method with the same settings, so they share their runs.")
    earlier = {run.folder for run in stored.runs} if stored else set()
    if left := sum((plan.out / folder).exists() for folder in earlier - plan.jobs.keys()):
        logger.warning(
            f"The report leaves out {counted(left, 'earlier run')} with other settings, seeds or steps. "
            f"Nothing in {plan.out} is deleted."
        )


@contextmanager
def _terminating_like_ctrl_c() -> Iterator[threading.Event]:
    """Treat SIGTERM as Ctrl-C. The flag tells them apart, as Ray would turn any exception into KeyboardInterrupt."""
    terminated = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield terminated
        return

    def interrupt(number: int, _: FrameType | None) -> None:
        signal.signal(number, signal.SIG_IGN)  # a scheduler may send it again while the runs are saving
        terminated.set()
        raise KeyboardInterrupt

    earlier = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield terminated
    finally:
        signal.signal(signal.SIGTERM, earlier)
