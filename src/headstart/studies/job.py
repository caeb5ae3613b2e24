"""One run of a study, as it is handed to whichever process does it."""

import gc
import logging
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import filelock
import gymnasium as gym
import torch
from gymnasium.envs.registration import EnvSpec

from headstart.errors import EnvError, HeadstartError, Stopped, UsageError
from headstart.methods import registry
from headstart.methods.configure import Request
from headstart.methods.launch import launch
from headstart.settings.schema import MACHINE_SETTINGS
from headstart.storage import LOCK_NAME
from headstart.training import folder
from headstart.training.progress import Progress

SECONDS_TO_WAIT_FOR_LOCK = 120


@dataclass(frozen=True)
class Job:
    folder: str  # relative to the study's, and the job's name
    title: str
    request: Request
    needs: tuple[str, ...]
    extend_to: int | None
    memory: int
    threads: int
    env_steps: int
    effort: float
    # What a script or a notebook has registered, which another process has no way to import.
    env_specs: tuple[EnvSpec, ...] = ()
    method: registry.Method | None = None

    def is_finished(self) -> bool:
        out = self.request.out
        return folder.is_run(out) and folder.read_summary(out).status == "finished" and not self.needs_extending()

    def needs_extending(self) -> bool:
        return bool(self.extend_to and folder.read_config(self.request.out).settings["steps"] < self.extend_to)


@dataclass(frozen=True)
class Event:
    """News of a job. It is `lost` when its process was stopped or died, through no fault of the run."""

    folder: str
    kind: Literal["progress", "warning", "finished", "failed", "lost"]
    text: str = ""
    share_done: float = 0.0
    traceback: str = ""

    @property
    def ends_job(self) -> bool:
        return self.kind not in ("progress", "warning")


def do(job: Job, machine: Mapping[str, Any], tell: Callable[[Event], None]) -> Event:
    """Start or continue the run. `machine` has defaults for the settings that say how the machine is used."""
    handler = _Warnings(lambda text: tell(Event(job.folder, "warning", text)))
    logging.getLogger("headstart").addHandler(handler)
    try:
        _register(job)
        _launch(job, machine, tell)
    except Stopped:
        return Event(job.folder, "lost", "Its process was stopped by a signal.")
    except HeadstartError as error:
        cause = traceback.format_exception(error.__cause__) if isinstance(error, EnvError) and error.__cause__ else []
        return Event(job.folder, "failed", str(error), traceback="".join(cause))
    except Exception as error:
        return Event(job.folder, "failed", f"{type(error).__name__}: {error}", traceback=traceback.format_exc())
    finally:
        logging.getLogger("headstart").removeHandler(handler)
        # A run's parts refer to each other, so its replay would linger while the next job counts on that memory.
        gc.collect()
        torch.cuda.empty_cache()
    return Event(job.folder, "finished")


def _launch(job: Job, defaults: Mapping[str, Any], tell: Callable[[Event], None]) -> None:
    request = job.request
    machine = {**defaults, **{name: value for name, value in request.settings.items() if name in MACHINE_SETTINGS}}

    def on_progress(progress: Progress) -> None:
        if progress.phase == "training":
            tell(Event(job.folder, "progress", share_done=progress.done / (job.extend_to or progress.total)))
        elif request.practice_only and progress.unit == "updates":
            tell(Event(job.folder, "progress", share_done=progress.done / progress.total))

    if (request.out / LOCK_NAME).exists():  # the worker of a study that was killed may still be saving
        with suppress(filelock.Timeout), filelock.FileLock(request.out / LOCK_NAME, SECONDS_TO_WAIT_FOR_LOCK):
            pass
    # A run that has begun keeps its stored settings, whatever this release would derive for it.
    given = {} if folder.is_run(request.out) else request.settings
    launch(replace(request, settings={**given, **machine}), on_progress)
    # Also a new run goes through both stages, so that it is like the seeds that were there before the extension.
    if job.needs_extending():
        launch(replace(request, settings={"steps": job.extend_to, **machine}), on_progress)


def _register(job: Job) -> None:
    gym.registry.update({spec.id: spec for spec in job.env_specs})
    if method := job.method:
        with suppress(UsageError):  # the built-in methods first, in case this one replaces one of them
            registry.find_method(method.name)
        registry.method(method.name, method.sources, method.defaults, method.distils)(method.recipe)


class _Warnings(logging.Handler):
    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        self._tell(record.getMessage())
