"""The search: batches of trials that Optuna suggests, halved early; a play-off of the best; a test of the winner.

A batch depends only on the trials before it. So the result is the same with any number of jobs, and after any stop.
"""

import logging
import math
import time
import warnings
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import optuna
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState

from headstart import storage
from headstart.errors import RunError, UsageError
from headstart.seeding import derive_seed, generator
from headstart.settings.schema import MACHINE_SETTINGS
from headstart.statistics.curves import mean_height
from headstart.statistics.intervals import mean_difference
from headstart.studies.execute import Machines, stopping_gently
from headstart.studies.manifest import TUNING_FILE
from headstart.text import format_score
from headstart.training.progress import OnProgress
from headstart.tuning.record import Confirmation, Record, Trial, read_record, write_record
from headstart.tuning.trials import Bench, Subject

BATCH = 8
RANDOM_BATCHES = 2  # the first stays near the defaults, and TPE would keep to whatever all its trials share
PRUNING_SHARE = 1 / 3  # of a trial's steps
FINALISTS, PLAY_OFF_SEEDS, CONFIRMATION_SEEDS = 3, 2, 8
RUNS_TO_CONFIRM = FINALISTS * PLAY_OFF_SEEDS + 2 * CONFIRMATION_SEEDS
SEEDS_OF_A_SEARCH, SEEDS_OF_ITS_TRIALS = 100_000, 10_000  # so that no seed is used twice, or by a study
STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED}

logger = logging.getLogger("headstart")


class Search:
    def __init__(
        self, subject: Subject, out: Path, machines: Machines, on_progress: OnProgress | None, seed: int = 0
    ) -> None:
        self._subject, self._out, self._bench = subject, out, Bench(subject, out, machines, on_progress)
        self._steps, self._first_seed = subject.defaults.steps, SEEDS_OF_A_SEARCH * (seed + 1)
        self._record = Record(subject=subject.code, seed=seed)

    def run(self, trials: int, seconds: float = math.inf) -> Record:
        """Up to that many trials, and fewer if they and the confirmation would take longer."""
        if (self._out / TUNING_FILE).exists():
            stored = read_record(self._out)
            if (stored.subject, stored.seed) != (self._record.subject, self._record.seed):
                raise UsageError(
                    f"{self._out} holds a search of another task, method, source, budget, space or seed. Give the same "
                    "to continue it, or another --out."
                )
            self._record = stored
        with (
            storage.claim_folder(self._out, TUNING_FILE, "search"),
            stopping_gently(self._bench.close, self._out, lambda: f"{len(self._record.trials)} trials"),
        ):
            self._save()
            while (count := min(BATCH, trials - len(self._record.trials))) > 0 and self._has_time(count, seconds):
                self._try_batch(count)
            if self._record.settings is None:
                self._confirm(self._play_off())
        return self._record

    def _has_time(self, count: int, seconds: float) -> bool:
        if not (trials := self._record.trials):
            return True
        whole_runs = sum(1 if trial.state == "complete" else PRUNING_SHARE for trial in trials)
        return self._record.seconds * (1 + count / len(trials) + RUNS_TO_CONFIRM / whole_runs) <= seconds

    def _try_batch(self, count: int) -> None:
        began, first, pause_at = time.monotonic(), len(self._record.trials), int(PRUNING_SHARE * self._steps) or 1
        study = self._study()
        asked = dict(enumerate((study.ask(self._subject.space) for _ in range(count)), first))
        settings = {number: self._rounded(trial.params) for number, trial in asked.items()}
        folders, errors = {}, {}
        for number in asked:
            try:
                (folders[number],) = self._bench.add(f"trial-{number}", settings[number], [self._first_seed + number])
            except UsageError as error:  # these settings do not go together
                errors[number] = str(error)

        def run(numbers: Sequence[int], until: int | None) -> list[int]:
            self._bench.run([folders[number] for number in numbers], until)
            errors.update({n: self._bench.errors[folders[n]] for n in numbers if folders[n] in self._bench.errors})
            if len(errors) == count and not first:
                raise RunError(f"Every trial failed. The first: {errors[first]}")
            return [number for number in numbers if number not in errors]

        begun = run(list(folders), pause_at)
        if self._record.no_skill_score is None:
            random = [score for number in begun for score in self._bench.history(folders[number]).random_scores]
            self._record = self._record.model_copy(update={"no_skill_score": fmean(random)})
        early = {number: self._score(folders[number], pause_at) for number in begun}
        # Optuna's pruners spare ties, and on a sparse task most early scores are the same.
        finished = run(sorted(begun, key=lambda number: -early[number])[: math.ceil(len(begun) / 2)], None)
        batch = [
            Trial(
                settings=settings[number],
                state="failed" if number in errors else "complete" if number in finished else "pruned",
                early_score=early.get(number),
                score=self._score(folders[number]) if number in finished else None,
                error=errors.get(number),
            )
            for number in asked
        ]
        seconds = self._record.seconds + time.monotonic() - began
        self._save(trials=(*self._record.trials, *batch), seconds=seconds, confirmation=None, changed={}, settings=None)
        best = max(trial.score for trial in self._record.trials if trial.score is not None)
        logger.info(f"{first + count} trials in {seconds:,.0f} s. The best has a mean score of {format_score(best)}.")

    def _study(self) -> optuna.Study:
        """Optuna as it would be after the trials so far."""
        record, space = self._record, self._subject.space
        optuna.logging.set_verbosity(max(optuna.logging.get_verbosity(), optuna.logging.WARNING))
        seed = derive_seed(record.seed, "search", len(record.trials)) % 2**32
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
            sampler = optuna.samplers.TPESampler(
                n_startup_trials=RANDOM_BATCHES * BATCH, multivariate=True, constant_liar=True, seed=seed
            )
        study = optuna.create_study(direction="maximize", sampler=sampler)
        study.add_trials(
            optuna.trial.create_trial(
                state=STATES[trial.state],
                value=trial.score,
                params=trial.settings,
                distributions=space,
                intermediate_values={0: trial.early_score or 0.0},
            )
            for trial in record.trials
            if trial.state != "failed"
        )
        # Defaults are seldom all wrong, so each trial of the first batch keeps a random half of them.
        defaults, rng = self._subject.defaults.as_dict(), generator(record.seed, "first batch")
        for _ in range(0 if record.trials else BATCH):
            study.enqueue_trial({name: defaults[name] for name in self._subject.usual if rng.random() < 0.5})
        return study

    def _rounded(self, values: dict[str, Any]) -> dict[str, Any]:
        """To three digits, which people can read and type."""
        ranges = {name: each for name, each in self._subject.space.items() if isinstance(each, FloatDistribution)}
        return values | {
            name: min(max(float(f"{values[name]:.3g}"), each.low), each.high) for name, each in ranges.items()
        }

    def _play_off(self) -> int:
        """One seed is mostly luck, so the best few trials get more. Gives the winner's number."""
        scores = {number: trial.score for number, trial in enumerate(self._record.trials) if trial.score is not None}
        finalists = sorted(scores, key=lambda number: -scores[number])[:FINALISTS]
        logger.info(f"Confirming trials {', '.join(map(str, finalists))} on fresh seeds.")
        seeds = self._fresh_seeds()[:PLAY_OFF_SEEDS]
        folders = {n: self._bench.add(f"trial-{n}", self._record.trials[n].settings, seeds) for n in finalists}
        self._bench.run([folder for each in folders.values() for folder in each])
        return max(finalists, key=lambda number: fmean([scores[number], *map(self._score, folders[number])]))

    def _confirm(self, winner: int) -> None:
        best, seeds = self._record.trials[winner].settings, self._fresh_seeds()[PLAY_OFF_SEEDS:]
        ours, theirs = self._bench.add(f"trial-{winner}", best, seeds), self._bench.add("defaults", {}, seeds)
        self._bench.run([*ours, *theirs])
        for folder in (each for each in theirs if each in self._bench.errors):
            raise RunError(f"A run with the default settings failed: {self._bench.errors[folder]}")
        scores, finals = (
            [list(map(read, side)) for side in (ours, theirs)] for read in (self._score, self._final_score)
        )
        gain, final_gain = (mean_difference(sides[0], sides[1]) for sides in (scores, finals))
        is_sooner = gain.side_of(0) > 0 if gain.confidence else gain.value > 0
        confirmation = Confirmation(
            trial=winner,
            scores=scores[0],
            default_scores=scores[1],
            final_scores=finals[0],
            default_final_scores=finals[1],
            gain=gain,
            is_better=is_sooner and final_gain.side_of(0) >= 0,
        )
        defaults = self._subject.defaults.as_dict()
        changed = {name: value for name, value in best.items() if confirmation.is_better and value != defaults[name]}
        kept = [name for name in ("steps", *self._subject.fixed, *self._subject.usual) if name not in MACHINE_SETTINGS]
        self._save(
            confirmation=confirmation, changed=changed, settings={name: defaults[name] for name in kept} | changed
        )

    def _fresh_seeds(self) -> range:
        """Others each time that the search is extended, as its winner might otherwise be chosen for these."""
        count = PLAY_OFF_SEEDS + CONFIRMATION_SEEDS
        first = self._first_seed + SEEDS_OF_ITS_TRIALS + count * len(self._record.trials)
        return range(first, first + count)

    def _score(self, folder: str, until: int | None = None) -> float:
        """The mean height of the curve, which rewards learning both soon and well. No score counts below random's."""
        floor = self._record.no_skill_score or 0.0
        if folder in self._bench.errors:
            return floor
        curve = self._bench.history(folder).evaluations
        return mean_height(curve.steps, np.maximum(curve.scores, floor), until or self._steps)

    def _final_score(self, folder: str) -> float:
        if folder in self._bench.errors:
            return self._score(folder)
        return self._bench.history(folder).evaluations.final_score(self._steps)

    def _save(self, **changes: Any) -> None:
        self._record = self._record.model_copy(update=changes)
        write_record(self._out, self._record)
