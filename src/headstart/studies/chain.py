"""Each task's score once a whole chain has been trained, from which a report gets forgetting."""

import logging
from collections.abc import Callable
from pathlib import Path

from headstart.envs.task import Task
from headstart.errors import HeadstartError
from headstart.studies.manifest import Manifest, StudyRun
from headstart.studies.plan import Plan
from headstart.training.folder import read_config, read_summary

# An agent's mean score on a task, given the episodes, a seed, and the metric if one stands for the score.
Evaluate = Callable[[Path, Task, int, int, str | None], float]


def with_chain_end_scores(plan: Plan, manifest: Manifest, evaluate: Evaluate) -> Manifest:
    def scored(run: StudyRun) -> StudyRun:
        if run.chain_end is None or run.score_at_chain_end is not None or not plan.jobs[run.chain_end].is_finished():
            return run
        if run.metric and run.chain_end == run.folder:  # the report has it from the run's own log
            return run
        own = plan.out / run.folder
        score, episodes = read_summary(own).score, read_config(own).settings["eval_episodes"]
        task = plan.jobs[run.folder].request.task  # from the study file, since a stored task may not be trusted
        if task and score is not None and run.chain_end != run.folder:
            try:
                score = evaluate(plan.out / run.chain_end, task, episodes, run.seed, run.metric)
            except HeadstartError as error:
                logging.getLogger("headstart").warning(f"Forgetting is not measured for {run.label}: {error}")
                return run
        return run.model_copy(update={"score_at_chain_end": score})

    return manifest.model_copy(update={"runs": tuple(map(scored, manifest.runs))})
