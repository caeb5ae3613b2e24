"""Running jobs on this machine, within its cores, memory and GPUs."""

import logging
import queue
from collections.abc import Sequence
from contextlib import suppress

import torch

from headstart.errors import UsageError
from headstart.learning.device import SHARE_OF_CARD_FOR_REPLAY, choose_device
from headstart.machine import gigabytes, usable_cores, usable_memory
from headstart.studies.job import Event, Job
from headstart.studies.worker import Worker

logger = logging.getLogger("headstart")


class LocalExecutor:
    retries = 0  # a process that died here would most likely die again

    def __init__(self, jobs: Sequence[Job], most_jobs: int | None, device: str) -> None:
        self._cores, self._memory, self._gpus = usable_cores(), usable_memory(), card_sizes(device)
        self._slots = min(most_jobs or self._cores, self._cores)
        self._is_crowded = min(self._slots, len(jobs)) > 1
        self._events: queue.Queue[Event] = queue.Queue()
        self._workers: list[Worker] = []
        self._device_of: dict[str, str] = {}
        if most_jobs and most_jobs > self._cores:
            logger.info(f"Running {self._cores} jobs at a time, not {most_jobs}: one for each core.")
        for job in jobs:
            choose_device(job.request.settings.get("device", "cpu"))
        if not self._gpus:  # with a GPU the replay may live on it, so each run checks its own memory
            self._check_memory(jobs, min(self._slots, len(jobs)) if most_jobs else 1)

    def start(self, job: Job) -> bool:
        running = [worker.job for worker in self._workers if worker.job]
        device = self._device_with_room(job, running)
        fits = sum(each.threads for each in (*running, job)) <= self._cores
        fits &= sum(each.memory for each in (*running, job)) <= self._memory
        if device is None or (running and not (fits and len(running) < self._slots)):
            return False
        self._workers = [worker for worker in self._workers if worker.job or worker.process.poll() is None]
        if not (idle := next((worker for worker in self._workers if not worker.job), None)):
            self._workers.append(idle := Worker(self._events))
        self._device_of[job.folder] = device
        # With several jobs the cores are taken, so a slow env gets no processes of its own.
        idle.start(job, {"threads": 1, "device": device, "env_workers": False if self._is_crowded else None})
        return True

    def next_event(self, seconds: float) -> Event | None:
        with suppress(queue.Empty):
            event = self._events.get(timeout=seconds)
            for worker in self._workers:
                if worker.job and worker.job.folder == event.folder and event.ends_job:
                    worker.job = None
            return event
        return None

    def close(self) -> None:
        try:
            for worker in self._workers:
                worker.dismiss()
            for worker in self._workers:
                worker.process.wait()
        finally:  # a second Ctrl-C does not wait
            for worker in self._workers:
                worker.process.kill()

    def _device_with_room(self, job: Job, running: Sequence[Job]) -> str | None:
        """The GPU with the fewest jobs, among those with enough free memory for this one."""
        if not self._gpus:
            return "cpu"
        on = {gpu: [each for each in running if self._device_of[each.folder] == gpu] for gpu in self._gpus}
        roomy = [
            gpu
            for gpu, size in self._gpus.items()
            if not on[gpu] or sum(each.memory for each in (*on[gpu], job)) <= SHARE_OF_CARD_FOR_REPLAY * size
        ]
        return min(roomy, key=lambda gpu: len(on[gpu]), default=None)

    def _check_memory(self, jobs: Sequence[Job], at_once: int) -> None:
        largest = sorted(jobs, key=lambda job: -job.memory)[:at_once]
        if (needed := sum(job.memory for job in largest)) > self._memory:
            alone = largest[0].memory > self._memory
            raise UsageError(
                f"{largest[0].title} needs {gigabytes(largest[0].memory)} of memory"
                f"{'' if alone else f', so {at_once} jobs need up to {gigabytes(needed)}'}, and "
                f"{gigabytes(self._memory)} is available. Lower {'' if alone else '--jobs, or '}replay_size in the "
                "study's settings."
            )


def card_sizes(device: str) -> dict[str, int]:
    """The bytes of each GPU that `device` allows."""
    chosen = choose_device(device)
    if chosen.type == "cpu":
        return {}
    indices = [chosen.index] if ":" in device else range(torch.cuda.device_count())
    return {f"cuda:{index}": torch.cuda.get_device_properties(index).total_memory for index in indices}
