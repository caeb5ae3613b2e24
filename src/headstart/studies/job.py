"""One run of a study, as it is handed to whichever process does it."""

import gc
import logging
import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import gymnasium as gym
import torch
from gymnasium.envs.registration import EnvSpec

from headstart.envs import modules, references
from headstart.envs.task import Task, open_task
from headstart.errors import EnvError, HeadstartError, RunError, Stopped
from headstart.methods import registry
from headstart.methods.configure import Request
from headstart.methods.launch import launch
from headstart.settings.schema import MACHINE_SETTINGS
from headstart.storage import wait_for_folder
from headstart.studies import extensions
from headstart.training import events, folder
from headstart.training.progress import Progress

SECONDS_TO_WAIT_FOR_LOCK = 120


@dataclass(frozen=True)
class Job:
    folder: str  # relative to the study's, and the job's name
    title: str
    request: Request
    needs: tuple[str, ...]
    steps: int  # the budget that the run is to end with
    memory: int
    threads: int
    env_steps: int
    effort: float
    named_modules: tuple[str, ...] = ()  # those that the user has named, and so stored tasks may import
    # What a script or a notebook has registered, which another process has no way to import.
    env_specs: tuple[EnvSpec, ...] = ()
    known: Mapping[str, Any] = field(default_factory=dict)  # wrappers and encoders
    methods: tuple[registry.Method, ...] = ()  # all of the study's, since each may be given the others' settings
    pause_at: int | None = None  # the run stops, and saves itself, at its first evaluation from this step on

    def is_finished(self) -> bool:
        return extensions.has_reached(self.request.out, self.steps)

    def wait_for_earlier_worker(self) -> None:
        """That of a study that was killed may still be saving."""
        wait_for_folder(self.request.out, SECONDS_TO_WAIT_FOR_LOCK)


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
    except OSError as error:
        return Event(job.folder, "failed", f"Cannot write to {job.request.out}: {error.strerror or error}.")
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
            tell(Event(job.folder, "progress", share_done=progress.done / job.steps))
        elif request.practice_only and progress.unit in ("updates", "stages"):
            tell(Event(job.folder, "progress", share_done=progress.done / progress.total))

    def goes_on(event: events.Event) -> bool:
        return event.kind != "evaluation" or job.pause_at is None or event.step < job.pause_at

    job.wait_for_earlier_worker()
    has_begun = folder.is_run(request.out)
    if request.task and not has_begun:
        request = replace(request, task=_opened_again(request.task, request.settings.get("image_layout", "auto")))
    # A run that has begun keeps its stored settings, whatever this release would derive for it.
    settings = {**({} if has_begun else request.settings), **machine}
    launch(replace(request, settings=settings), on_progress, goes_on if job.pause_at else None)
    # Also a new run goes through both stages, so that it is like the seeds that were there before the extension.
    if extensions.budget_of(request.out) < job.steps:
        extensions.keep_copy(request.out)
        launch(replace(request, settings={"steps": job.steps, **machine}), on_progress)


def _opened_again(planned: Task, image_layout: str) -> Task:
    """The env may have been edited since, or be another version on this node."""
    task = open_task(planned.env, planned.env_args, image_layout, planned.wrappers)
    masked = task.masked and planned.masked
    if difference := task.model_copy(update={"masked": masked}).difference_from(planned):
        raise RunError(f"{task.name} is not the task that it was when this study started: {difference}.")
    return task.read_like(planned).model_copy(update={"masked": masked})


def _register(job: Job) -> None:
    modules.allow(*job.named_modules)
    references.KNOWN.update(job.known)
    gym.registry.update({spec.id: spec for spec in job.env_specs})
    registry.load_built_in()  # first, in case one of the job's replaces one of them
    registry.METHODS.update({method.name: method for method in job.methods})


class _Warnings(logging.Handler):
    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        self._tell(record.getMessage())
