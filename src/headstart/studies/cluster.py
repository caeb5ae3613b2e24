"""Running jobs on a Ray cluster whose nodes all see the study's folder."""

import logging
import os
import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from headstart.errors import UsageError, import_extra
from headstart.machine import gigabytes
from headstart.studies.job import Event, Job, do
from headstart.studies.manifest import TUNING_FILE, is_study
from headstart.training.folder import read_summary

JOBS_PER_GPU = 4
SECONDS_TO_CONNECT = 10
SECONDS_TO_SAVE = 120
SECONDS_BETWEEN_POLLS = 5


class RayExecutor:
    retries = 3

    def __init__(self, jobs: Sequence[Job], most_jobs: int | None, device: str, address: str) -> None:
        if device not in ("auto", "cpu", "cuda"):
            raise UsageError(f"With --ray, the cluster picks the GPU. Give --device auto, cpu or cuda, not {device}.")
        self._ray: Any = import_extra("ray", "ray")
        self._most_jobs = most_jobs
        self._running: dict[Any, Job] = {}  # by Ray's reference to the result
        self._progress_events: list[Event] = []
        self._polled_at = time.monotonic()
        self._connected_here = not self._ray.is_initialized()
        if self._connected_here:
            self._connect(address)
        try:
            nodes = [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
            self._uses_gpus = device == "cuda" or (device == "auto" and any(node.get("GPU") for node in nodes))
            self._check_fit(jobs, nodes)
        except UsageError:
            self.close()
            raise

    def start(self, job: Job) -> bool:
        """Only --jobs can refuse a job, since Ray queues those that it has no room for."""
        if self._most_jobs and len(self._running) >= self._most_jobs:
            return False
        wanted = self._resources(job)
        # CUDA reads CUDA_VISIBLE_DEVICES once, so a reused worker would stay on its first GPU. max_calls=1 gives each
        # job a fresh worker. It must be passed to `remote`, as `options` does not accept it.
        task = self._ray.remote(max_calls=int(self._uses_gpus))(_do_on_node).options(
            name=job.title, num_cpus=wanted["CPU"], num_gpus=wanted["GPU"], memory=wanted["memory"], max_retries=0
        )
        self._running[task.remote(job, "cuda" if self._uses_gpus else "cpu")] = job
        return True

    def next_event(self, seconds: float) -> Event | None:
        if time.monotonic() - self._polled_at >= SECONDS_BETWEEN_POLLS:
            self._polled_at = time.monotonic()
            events = map(_progress_at_last_checkpoint, self._running.values())
            self._progress_events = [event for event in events if event.share_done]
        if self._progress_events:
            return self._progress_events.pop()
        ready, _ = self._ray.wait(list(self._running), timeout=seconds)
        if not ready:
            return None
        job = self._running.pop(ready[0])
        try:
            return self._ray.get(ready[0])
        except self._ray.exceptions.RayTaskError as error:
            return Event(job.folder, "failed", f"Its node could not start it: {error.cause}")
        except self._ray.exceptions.RayError as error:
            return Event(job.folder, "lost", f"Ray lost its process ({type(error).__name__}).")

    def close(self) -> None:
        running, self._running = list(self._running), {}
        try:
            for result in running:
                self._ray.cancel(result)  # reaches the run as Ctrl-C does
            if running:
                self._ray.wait(running, num_returns=len(running), timeout=SECONDS_TO_SAVE)
        finally:
            if self._connected_here:
                self._ray.shutdown()

    def _connect(self, address: str) -> None:
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        try:
            if address != "auto":  # Ray itself would try for many minutes
                place = urlsplit(address if "://" in address else f"//{address}")
                if not place.port:
                    raise ValueError("it has no port")
                socket.create_connection((place.hostname, place.port), SECONDS_TO_CONNECT).close()
            self._ray.init(address, logging_level=logging.ERROR)
        except (OSError, ValueError) as error:
            reason = str(error).partition(". ")[0]
            raise UsageError(
                f"No Ray cluster answers at {address!r} ({reason}). Start one with `ray start --head`, and give "
                "--ray its HOST:PORT, or auto."
            ) from None

    def _resources(self, job: Job) -> dict[str, float]:
        return {"CPU": job.threads, "GPU": self._uses_gpus / JOBS_PER_GPU, "memory": job.memory}

    def _check_fit(self, jobs: Sequence[Job], nodes: Sequence[dict[str, float]]) -> None:
        """Refuse a job that fits no node, as Ray would queue it for ever. An empty cluster may yet scale up."""
        nodes = [node for node in nodes if node.get("CPU")]
        for job in jobs if nodes else ():
            wanted = self._resources(job).items()
            if not any(all(node.get(name, 0) >= amount for name, amount in wanted) for node in nodes):
                raise UsageError(
                    f"No node of the cluster has room for {job.title}, which needs {job.threads} CPU"
                    f"{', a GPU' if self._uses_gpus else ''} and {gigabytes(job.memory)} of memory. "
                    "Add such a node, or lower replay_size or threads in the study's settings."
                )


def _do_on_node(job: Job, device: str) -> Event:
    study_folder = job.request.out.parents[1]
    if not (is_study(study_folder) or (study_folder / TUNING_FILE).exists()):
        cause = f"The node {socket.gethostname()} cannot see {study_folder}."
        return Event(job.folder, "failed", f"{cause} Give --out a folder that every node mounts at the same path.")
    return do(job, {"threads": 1, "device": device, "env_workers": False}, lambda event: None)


def _progress_at_last_checkpoint(job: Job) -> Event:
    steps = 0
    with suppress(UsageError):  # on a network file system, a file that is being replaced may fail to read
        steps = read_summary(job.request.out).steps
    return Event(job.folder, "progress", share_done=steps / job.env_steps)
