"""A plan as --dry-run shows it."""

import os
from typing import Any

from headstart.machine import gigabytes
from headstart.sources.opening import is_a_name
from headstart.studies.plan import Plan
from headstart.studies.study_file import StudyFile
from headstart.text import aligned, counted, printable


def outline(plan: Plan) -> list[dict[str, Any]]:
    """The plan's runs as JSON. Each is listed once, after the runs that it needs."""
    runs = {run.folder: run for run in reversed(plan.manifest.runs)}
    labels = plan.labels
    return [
        {
            **runs[folder].model_dump(mode="json", include={"folder", "role", "task", "label", "method", "seed"}),
            "labels": list(labels.get(folder, ())),
            "steps": job.env_steps,
            "memory_bytes": job.memory,
            "needs": list(job.needs),
            "supplied": [
                path if is_a_name(path) else os.path.normpath(plan.out.resolve() / path)
                for path in runs[folder].supplied
            ],
            "finished": job.is_finished(),
        }
        for folder, job in plan.jobs.items()
    ]


def describe(study: StudyFile, runs: list[dict[str, Any]]) -> str:
    number_of = {run["folder"]: str(number) for number, run in enumerate(runs, 1)}
    rows: list[tuple[str, ...]] = [("#", "role", "label", "task", "seed", "steps", "memory", "needs", "")]
    rows += [
        (
            number_of[run["folder"]],
            run["role"],
            " = ".join(run["labels"]),
            run["task"],
            str(run["seed"]),
            f"{run['steps']:,}",
            gigabytes(run["memory_bytes"]),
            ", ".join([*(number_of[need] for need in run["needs"]), *run["supplied"]]),
            "finished" if run["finished"] else "",
        )
        for run in runs
    ]
    to_do = [run for run in runs if not run["finished"]]
    total = f"{printable(study.name, one_line=True)}: {counted(len(runs), 'run')}, {len(to_do)} of them still to do"
    if to_do:
        steps, memory = sum(run["steps"] for run in to_do), max(run["memory_bytes"] for run in to_do)
        total += f", with {steps:,} env steps in all and up to {gigabytes(memory)} of memory for a job"
    more = [f"Before these, each method is tuned on each target, with {study.tune} trials."] * bool(study.tune)
    more += [f"Comparisons that stay open then get more seeds, up to {study.most_seeds}."] * study.until_clear
    return "\n".join([*aligned(rows, "><<<>>><<"), "", f"{total}.", *more])
