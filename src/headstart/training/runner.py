"""Runs a method's phases in order, saving by the clock and on a signal, and resuming from the last checkpoint."""

import logging
import math
import time
from collections import Counter, deque
from collections.abc import Sequence
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np

from headstart import storage
from headstart.errors import RunError, Stopped, UsageError
from headstart.learning.learner import Learner
from headstart.learning.state import restored, state_of
from headstart.networks.agent import AGENT_FILE, Transfer
from headstart.training.checkpoint import STATE_FILE, Checkpoints
from headstart.training.events import Callback, Event
from headstart.training.folder import (
    CHECKPOINT_FOLDER,
    Status,
    Summary,
    is_run,
    kept_source,
    read_summary,
    write_config,
    write_summary,
)
from headstart.training.logs import Logs, check_logs
from headstart.training.loop import Loop
from headstart.training.phases import Phase, Session
from headstart.training.progress import OnProgress
from headstart.training.run import Run, as_agent
from headstart.training.signals import StopRequest
from headstart.training.sources import Source
from headstart.training.training import TRAINING, Training

SECONDS_BETWEEN_REPORTS = 0.2

logger = logging.getLogger("headstart")


class Runner:
    def __init__(
        self,
        run: Run,
        phases: list[Phase],
        sources: Sequence[Source],
        on_progress: OnProgress | None = None,
        callback: Callback | None = None,
    ) -> None:
        self.run = run
        self.training: Training = run.components[TRAINING]
        self.resumed_from = 0
        self._phases = deque(_labelled(phases))  # those that have ended are dropped, and their memory with them
        self._sources = sources  # as they were given
        self._on_progress, self._callback = on_progress, callback
        self._events: list[Event] = []  # that the callback has yet to see
        self._callback_error: BaseException | None = None
        self._checkpoints = Checkpoints(run.folder / CHECKPOINT_FOLDER)
        self._stop = StopRequest()
        self._log_marks: dict[str, Any] = {}
        self._saved_at = self._reported_at = time.monotonic()

    def run_to_end(self) -> Summary:
        run = self.run
        with run.resources, run.compute.in_use(run.settings.threads or run.compute.threads_for(run.task)):
            self._log_marks = self._resume() or {}
            try:
                with self._stop.listening():
                    self._record_start()
                    with closing(Logs(run.folder, self._log_marks)) as logs:
                        session = Session(run, logs, partial(self._tick, logs), self._events)
                        summary = self._save(logs, self._work(session))
            except (RunError, OSError) as error:
                raise self._failure(error) from error.__cause__
        for note in self._notes_on_the_agent:
            logger.warning(note)
        if self._callback_error:  # raised only here, as it is no fault of the run
            raise self._callback_error
        return summary

    def _record_start(self) -> None:
        run = self.run
        # The config marks a new folder as ours. In an old one it goes last, or a finished run would seem extended.
        if not is_run(run.folder):
            write_config(run.folder, run.config)
        write_summary(run.folder, self._summary("running"))
        write_config(run.folder, run.config)
        for index, source in enumerate(self._sources):
            if not (kept := kept_source(run.folder, index)).exists():
                kept.parent.mkdir(exist_ok=True)
                source.save(kept)
        for part in run.task.left_out:
            logger.warning(f"The text in {part} did not change in a trial of the env, so it is left out.")
        for source in (each for each in run.sources if each.features_matched):
            run.ledger.warn(f"The features of {source.name} are {source.features_matched}.")
        for line in self._transfer.lines() if self._transfer else []:
            logger.info(line[0].upper() + line[1:])

    def _work(self, session: Session) -> Status:
        self._saved_at = time.monotonic()
        goes_on = self._callback_lets_it_go_on()
        while goes_on and not self._has_ended:
            _, phase = self._phases[0]
            self.run.ledger.charge_time_to(phase.name)
            if not phase.advance(session):
                self._check_finite()
                self._phases.popleft()
            if goes_on := self._callback_lets_it_go_on():
                session.tick()
        return "finished" if self._has_ended and not self._events else "stopped"

    @property
    def _transfer(self) -> Transfer | None:
        return Transfer.of(self.training.network, self.run.settings.freeze)

    @property
    def _notes_on_the_agent(self) -> list[str]:
        """The ledger does not keep them, as they may cease to hold."""
        keeper = self.training.keeper
        return [keeper.note] if keeper and keeper.note else []

    @property
    def _has_ended(self) -> bool:
        return self.training.finished or self.run.ledger.ended

    def _callback_lets_it_go_on(self) -> bool:
        """Hand over the new events. Those after one that stops the run are saved with it, for the next call."""
        while self._callback and self._events:
            try:
                with self.run.ledger.timing("callback"):
                    answer = self._callback(self._events.pop(0))
            except BaseException as error:
                self._callback_error = error
                return False
            if answer is False or answer is np.False_:
                return False
        self._events.clear()
        return True

    def _tick(self, logs: Logs, *_: object) -> None:
        now = time.monotonic()
        if now - self._reported_at >= SECONDS_BETWEEN_REPORTS:
            self._reported_at = now
            self._check_finite()
            logs.flush()
            if self._on_progress and (progress := self._phases[0][1].progress()):
                self._on_progress(progress)
        if (signal := self._stop.take()) is not None:
            self._save(logs, "stopped")
            where = f"Stopped at step {self.training.steps:,} and saved in {self.run.folder}."
            raise Stopped(f"{where} To continue, run the same command again.", signal)
        if now - self._saved_at >= self.run.settings.checkpoint_seconds:
            self._save(logs, "running")

    def _resume(self) -> dict[str, object] | None:
        """Set every component as it was saved. Gives the marks of the logs."""
        run = self.run
        if not self._checkpoints.exists():
            if (run.folder / AGENT_FILE).exists():
                missing = self._checkpoints.folder / STATE_FILE
                raise UsageError(f"{missing} is missing, so this run cannot go on. Choose another --out.")
            return None
        state = self._checkpoints.load()
        check_logs(run.folder, state["logs"])
        run.release(*(run.components.keys() - state["components"].keys()))
        with storage.reading(self._checkpoints.folder / STATE_FILE, RuntimeError):
            restored(run.components, state["components"])
        if state["phase"] not in (None, *dict(self._phases)):
            raise UsageError(
                f"{run.folder} stopped in the phase {state['phase']!r}, which its method does not have now."
            )
        while state["phase"] not in (None, self._phases[0][0]):
            self._phases.popleft()
        self._events += map(Event.restored, state.get("events", ()))
        self.resumed_from = self.training.steps
        logger.info(f"Continuing {run.folder} from step {self.resumed_from:,}.")
        return state["logs"]

    def _save(self, logs: Logs, status: Status) -> Summary:
        run = self.run
        self._check_finite(weights_too=True)
        with run.ledger.timing("checkpoints"):
            self._log_marks = logs.commit()
            state = {"phase": self._phases[0][0], "logs": self._log_marks, "components": state_of(run.components)}
            self._checkpoints.save(state | {"events": [event.stored() for event in self._events]})
            as_agent(run, self.training.agent, self.training.steps).save(run.folder / AGENT_FILE)
        write_summary(run.folder, summary := self._summary(status))
        self._saved_at = time.monotonic()
        return summary

    def _check_finite(self, weights_too: bool = False) -> None:
        components = [self.training.loop, *self.run.components.values()]
        learners = [each.learner if isinstance(each, Loop) else each for each in components]
        for optimizer in (learner.optimizer for learner in learners if isinstance(learner, Learner)):
            weights = optimizer.parameters.values() if weights_too else ()
            if not (math.isfinite(optimizer.loss) and all(each.isfinite().all() for each in weights)):
                raise RunError(
                    f"The loss stopped being finite (NaN or infinite) during {self._phases[0][1].name}, by step "
                    f"{self.training.steps:,}. Try a lower learning rate, or smaller rewards, in a new --out."
                )

    def _failure(self, error: RunError | OSError) -> RunError:
        """Record the cause beside the last good checkpoint, which stays as it is."""
        run = self.run
        kept = " The last checkpoint is intact." if self._checkpoints.exists() else ""
        if isinstance(error, OSError):
            error = RunError(
                f"Cannot write to {run.folder}: {error.strerror}. Mend that and run the same command again."
            )
        with suppress(OSError):
            failed = read_summary(run.folder).model_copy(update={"status": "failed", "error": str(error)})
            if is_run(run.folder):
                write_summary(run.folder, failed)
        return type(error)(f"{error}{kept}").with_traceback(error.__traceback__)

    def _summary(self, status: Status) -> Summary:
        run, training, evaluator = self.run, self.training, self.training.evaluator
        return Summary(
            status=status,
            steps=training.steps,
            updates=training.loop.learner.updates if training.loop.learner else 0,
            episodes=training.episodes,
            parameters=training.network.parameter_count,
            seconds=round(sum(run.ledger.seconds.values()), 3),
            seconds_by_phase={name: round(seconds, 3) for name, seconds in run.ledger.seconds.items()},
            samples=run.ledger.samples,
            score=evaluator.score,
            score_error=evaluator.score_error,
            score_episodes=evaluator.score_episodes or 0,
            best_score=evaluator.best_score,
            test_score=evaluator.test_score,
            random_scores=evaluator.random_scores,
            practice_error=run.ledger.practice_error,
            transfer=self._transfer and self._transfer.model_dump(mode="json"),
            logs={name: mark for name, mark in self._log_marks.items() if name.endswith(".csv")},
            notes=[*run.ledger.notes, *self._notes_on_the_agent],
            choice=run.ledger.choice,
        )


def _labelled(phases: list[Phase]) -> list[tuple[str, Phase]]:
    """A label that recurs gets a number from its second time on."""
    seen: Counter[str] = Counter()
    labelled = []
    for phase in phases:
        seen[phase.label] += 1
        labelled.append((phase.label if seen[phase.label] == 1 else f"{phase.label} {seen[phase.label]}", phase))
    return labelled
