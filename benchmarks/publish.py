"""Keep the curves of finished studies in docs/results, and from them remake the page's tables and figures.

`python -m benchmarks.publish runs/maze-transfer` takes in that study. With no folder, it only remakes the page.
"""

import csv
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from headstart.reports import drawing, wording
from headstart.reports.analysis import curves_of
from headstart.reports.runs import collect
from headstart.reports.targets import Target, group_into_targets
from headstart.statistics.curves import Curve, steps_to_hold
from headstart.statistics.intervals import median
from headstart.statistics.speedup import charged_steps
from headstart.statistics.verdicts import Finding, TaskCurves, find_verdicts
from headstart.studies.manifest import BASELINE

FOLDER = Path(__file__).parent.parent / "docs/results"
PAGE = FOLDER.with_suffix(".md")
TABLE = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
MOST_PANELS_ACROSS = 7


def take_in(study: Path) -> None:
    collection = collect([study])
    targets = group_into_targets(collection)
    rows = [row for target in targets for row in _rows(target)]
    if not rows or _outcomes(list(_task_curves(rows).values())) != _outcomes(list(map(curves_of, targets))):
        sys.exit(f"The curves of {study} alone do not give its report's figures. See the doubts in that report.")
    with (FOLDER / f"{collection.title}-curves.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def _rows(target: Target) -> Iterator[dict[str, Any]]:
    for arm, seed in ((each, seed) for each in target.arms for seed in each.measured):
        curve = seed.curve
        scores = np.maximum(curve.scores, target.no_skill_score) if target.is_maze else curve.scores
        gaps = np.diff(curve.steps)
        row = {
            "target": target.name,
            "method": arm.label,
            "seed": seed.run.entry.seed,
            "no_skill_score": target.no_skill_score,
            "threshold": target.threshold,
            "stop_score": curve.stop_score,
            "budget": int(curve.budget),
            "eval_every": int(gaps.max()),
            "early_steps": " ".join(f"{step:.0f}" for step in curve.steps[1 : gaps.argmax() + 1]),
            "last_step": int(curve.steps[-1]),
            "scores": " ".join(f"{score:.6g}" for score in scores),
        }
        yield {name: "" if value is None else str(value) for name, value in row.items()}


def _outcomes(tasks: list[TaskCurves]) -> list[list[list[str]]]:
    by_task, overall = find_verdicts(tasks)
    return [[_outcome(finding) for finding in findings.values()] for findings in (*by_task, overall)]


def _outcome(finding: Finding | None) -> list[str]:
    return [wording.speedup_figure(finding and finding.speedup), finding.verdict if finding else "cannot tell"]


def _task_curves(rows: list[dict[str, str]]) -> dict[str, TaskCurves]:
    curves: dict[str, dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        scores = np.array(row["scores"].split(), float)
        early = np.array(["0", *row.get("early_steps", "").split()], float)
        later = early[-1] + np.arange(1, len(scores) - len(early) + 1) * float(row["eval_every"])
        steps = np.minimum(np.r_[early, later], float(row["last_step"]))
        curves[row["target"]][row["method"]].append(
            Curve(steps, scores, int(row["budget"]), _number(row["stop_score"]))
        )
    marks = {row["target"]: (float(row["no_skill_score"]), _number(row["threshold"])) for row in rows}
    return {name: TaskCurves(each.pop(BASELINE, []), dict(each), *marks[name]) for name, each in curves.items()}


def _number(text: str) -> float | None:
    return float(text) if text else None


def published(study: str) -> dict[str, TaskCurves]:
    with (FOLDER / f"{study}-curves.csv").open(newline="") as file:
        return _task_curves(list(csv.DictReader(file)))


def table(study: str) -> str:
    tasks = published(study)
    by_task, overall = find_verdicts(list(tasks.values()))
    rows = [["Target", "Method", "Final score", "Seeds that hold it", "Steps", "Lasting speed-up", "Verdict"]]
    rows.append(["---"] * len(rows[0]))
    for (target, task), findings in zip(tasks.items(), by_task, strict=True):
        threshold = wording.number(task.yardstick([]).threshold)
        rows.append([f"{_short(target)}, threshold {threshold}", BASELINE, *_measures(task, task.baseline), "", ""])
        rows += [["", m, *_measures(task, curves), *_outcome(findings.get(m))] for m, curves in task.methods.items()]
    rows += [[f"Over {len(each.tasks)} targets", label, "", "", "", *_outcome(each)] for label, each in overall.items()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows).replace(f", threshold {wording.NOTHING}", "")


def _measures(task: TaskCurves, curves: list[Curve]) -> list[str]:
    yardstick = task.yardstick(curves)
    final = wording.with_interval(median([curve.final_score(yardstick.horizon_steps) for curve in curves]))
    if yardstick.threshold is None:
        return [final, "", ""]
    held = [steps_to_hold(curve, yardstick) for curve in curves]
    steps = geometric_mean(charged_steps(*pair, yardstick.horizon_steps) for pair in zip(curves, held, strict=True))
    return [final, f"{len(held) - held.count(None)} of {len(held)}", f"{steps:,.0f}"]


def draw(study: str) -> None:
    tasks = {target: task for target, task in published(study).items() if task.methods}
    methods = list(dict.fromkeys(method for task in tasks.values() for method in task.methods))
    panels, in_a_row = list(product(tasks, methods)), len(methods) if len(methods) > 1 else len(tasks)
    across = in_a_row if in_a_row <= MOST_PANELS_ACROSS else -(-in_a_row // 2)
    down = -(-len(panels) // across)
    with matplotlib.style.context(["default", drawing.STYLE]):
        figure = Figure(figsize=(min(3.4 * across, 12), 0.5 + 1.9 * down), layout="constrained")
        grid = figure.subplots(down, across, sharex=True, sharey="row", squeeze=False)
        for axes, (target, method) in zip(grid.flat, panels, strict=False):
            if method not in (task := tasks[target]).methods:
                axes.set_visible(False)
                continue
            axes.set_title(f"{method}\n{_short(target)}", size=9)
            axes.locator_params(nbins=3)
            sides = ((task.baseline, drawing.BASELINE_COLOUR), (task.methods[method], drawing.COLOURS[1]))
            for curves, colour in sides:
                drawing.band(axes, [(curve.steps, curve.scores) for curve in curves], colour)
        figure.supxlabel("RL steps. Grey is dqn.", size=9)
        figure.supylabel("Score", size=9)
        figure.savefig(FOLDER / f"{study}.png", dpi=90 if across > 1 else 160)


def page_with_tables() -> str:
    return TABLE.sub(lambda found: found[1] + table(found[2]) + found[3], PAGE.read_text(encoding="utf-8"))


def _short(target: str) -> str:
    return re.sub(r"headstart/|(NoFrameskip)?-v\d", "", target)


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        take_in(Path(folder))
    PAGE.write_text(page_with_tables(), encoding="utf-8")
    for _, name, _ in TABLE.findall(PAGE.read_text(encoding="utf-8")):
        draw(name)
