"""Conducting a study: tuning its methods if it asks for that, and then one round of seeds, or as many as it takes."""

import logging
from contextlib import closing
from pathlib import Path

from headstart import storage
from headstart.api.agents import evaluate
from headstart.api.outputs import writing
from headstart.envs.task import Task
from headstart.reports.analysis import analyse
from headstart.reports.results import MethodResult
from headstart.reports.runs import Collection, Study, runs_of
from headstart.reports.targets import group_into_targets
from headstart.reports.wording import minutes
from headstart.statistics import FEWEST_SEEDS
from headstart.statistics.sequential import next_round
from headstart.studies.chain import with_chain_end_scores
from headstart.studies.execute import Machines, execute
from headstart.studies.manifest import BASELINE, STUDY_FILE, Manifest, Tuning, is_study, read_manifest, write_manifest
from headstart.studies.plan import Plan, Rounds
from headstart.training.progress import OnProgress

TUNING_FOLDER = "tuning"

logger = logging.getLogger("headstart")


def carry_out(plan: Plan, machines: Machines, on_progress: OnProgress | None) -> Manifest:
    to_do = [job for job in plan.jobs.values() if not job.is_finished()]
    executor = machines.executor(to_do)
    with closing(executor), writing(plan.out), storage.claim_folder(plan.out, STUDY_FILE, "study"):
        manifest = with_chain_end_scores(plan, execute(plan, to_do, executor, on_progress), _mean_score)
        write_manifest(plan.out, manifest)
    return manifest


def until_clear(plan: Plan, machines: Machines, on_progress: OnProgress | None) -> Plan:
    """Gives the last round's plan, which has been carried out. Rounds that were done before are only judged again."""
    study = plan.design.study
    first = max(FEWEST_SEEDS, len(study.seeds))
    earlier = read_manifest(plan.out).rounds if is_study(plan.out) else ()
    # Those that have been looked at stay, so that raising max_seeds spends no share of the error rate twice.
    kept = [count for count in earlier[1:] if count <= study.most_seeds] if earlier[:1] == (first,) else []
    counts = [first]
    seeds = {(entry.spec.task_name, entry.label): first for entry in plan.design.entries}
    while True:
        plan = plan.after(Rounds(tuple(counts), dict(seeds)))
        was_done = all(job.is_finished() for job in plan.jobs.values())
        if not was_done and any(run.error for run in carry_out(plan, machines, on_progress).runs):
            return plan
        still_open = _open_comparisons(plan) if counts[-1] < study.most_seeds else {}
        if not still_open:
            if was_done:
                carry_out(plan, machines, on_progress)
            return plan
        counts.append(kept.pop(0) if kept else next_round(counts[-1], study.most_seeds))
        _announce(counts, study.most_seeds, still_open)
        for task, label in seeds:
            # Along a chain, each task needs the runs of those before it.
            rivals = [other for target, other in still_open if target == task or study.chain]
            if label in rivals or (rivals and label == BASELINE):
                seeds[task, label] = counts[-1]


def tune_methods(plan: Plan, beside: Path, machines: Machines, on_progress: OnProgress | None) -> list[Tuning]:
    """The same search for each method on each target, the baseline too."""
    from headstart.tuning.search import Search
    from headstart.tuning.trials import Subject

    study = plan.design.study
    targets = dict(zip(plan.design.thresholds, study.tasks, strict=True))
    subjects = {
        (name, label): Subject(study, target, label, beside, plan.budget)
        for name, target in targets.items()
        for label in study.compared
    }
    tunings = []
    with writing(plan.out), storage.claim_folder(plan.out, STUDY_FILE, "study"):
        if not is_study(plan.out):
            write_manifest(plan.out, plan.manifest)
        for (name, label), subject in subjects.items():
            logger.info(f"Tuning {label} on {name}.")
            found = Search(subject, plan.out / TUNING_FOLDER / subject.code, machines, on_progress).run(study.tune)
            tunings.append(Tuning(task=name, label=label, trials=study.tune, changed=found.changed))
    return tunings


def _open_comparisons(plan: Plan) -> dict[tuple[str, str], MethodResult]:
    collection = Collection(runs_of(Study(plan.out.resolve(), plan.manifest), ""), [])
    return {
        (target.name, method.label): method
        for target in analyse(collection, group_into_targets(collection)).targets
        for method in target.methods
        if method.comparison and method.comparison.to_settle
    }


def _announce(counts: list[int], most: int, still_open: dict[tuple[str, str], MethodResult]) -> None:
    outlooks = [each.comparison.to_settle for each in still_open.values() if each.comparison]
    likely, longest = (
        sum(
            each.seconds_a_seed * ((most if to_the_end else min(each.seeds, most)) - counts[-2])
            for each in outlooks
            if each
        )
        for to_the_end in (False, True)
    )
    labels = ", ".join(dict.fromkeys(label for _, label in still_open))
    logger.info(
        f"Round {len(counts)}: {counts[-1]} seeds, since these are still open: {labels}. Of one core's time, about "
        f"{minutes(likely)} should settle them, and {minutes(longest)} would reach max_seeds."
    )


def _mean_score(agent: Path, task: Task, episodes: int, seed: int, metric: str | None) -> float:
    played = evaluate(
        agent, task.env, env_args=task.env_args, wrappers=task.wrappers, episodes=episodes, seed=seed, device="cpu"
    )
    return played.info.get(metric, 0.0) if metric else played.mean
