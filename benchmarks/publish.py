"""Keep the results of finished studies as small tables in docs/results, and remake the page's tables and figures.

`python -m benchmarks.publish runs/maze-transfer` takes in that study. With no folder, it only remakes the page.
"""

import csv
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from headstart.reports import comparison, drawing, measures
from headstart.reports.intervals import Estimate, typical
from headstart.reports.runs import collect
from headstart.reports.targets import Arm, Target, group_into_targets
from headstart.studies.manifest import BASELINE

FOLDER = Path(__file__).parent.parent / "docs/results"
PAGE = FOLDER.with_suffix(".md")
TABLE = re.compile(r"(<!-- table: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
MOST_PANELS_ACROSS = 7

Row = dict[str, Any]


def take_in(study: Path) -> None:
    collection = collect([study])
    if unfinished := [run.name for run in collection.runs if run.status != "finished"]:
        sys.exit(f"Not finished: {', '.join(unfinished)}")
    arms = [(target, arm) for target in group_into_targets(collection) for arm in target.arms]
    _write(FOLDER / f"{collection.title}.csv", (_summary(target, arm) for target, arm in arms))
    _write(FOLDER / f"{collection.title}-curves.csv", (row for target, arm in arms for row in _curves(target, arm)))


def _summary(target: Target, arm: Arm) -> Row:
    """The report's verdict, and a stricter speed-up than its own: all the way to the score that dqn ends on."""
    assert target.baseline
    stick = measures.yardstick(target, arm.measured)
    final, dqn_final = (
        typical([measures.final_score(seed.curve, stick.horizon_steps) for seed in side.measured])
        for side in (arm, target.baseline)
    )
    row = {"target": target.name, "method": arm.label, "seeds": len(arm.measured), **_columns("final", final)}
    if arm is not target.baseline:
        row["verdict"] = comparison.compare(target, arm).verdict
    if stick.threshold is None:  # dqn never learned, and to reach its score would mean nothing
        return row
    stick = replace(stick, threshold=dqn_final.value)
    seeds, baseline = ([measures.measure(target, s, stick) for s in side.measured] for side in (arm, target.baseline))
    row["reached"] = sum(seed.to_threshold is not None for seed in seeds)
    row["steps"] = round(geometric_mean(seed.charged.steps for seed in seeds))
    if arm is target.baseline:
        return row
    return row | {
        **_columns("speedup", comparison.speedup([(seeds, baseline)], "steps")),
        **_columns("charged", comparison.speedup([(seeds, baseline)], "total_samples")),
        **_columns("for_good", comparison.speedup_for_good(target, arm, target.baseline, stick)),
        "bound": comparison.bound(seeds, baseline),
    }


def _columns(name: str, estimate: Estimate) -> Row:
    values = {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}
    return {column: None if value is None else round(value, 2) for column, value in values.items()}


def _curves(target: Target, arm: Arm) -> Iterator[Row]:
    for seed in arm.measured:
        scores = np.maximum(seed.curve.scores, target.no_skill_score) if target.is_maze else seed.curve.scores
        yield {
            "target": target.name,
            "method": arm.label,
            "seed": seed.run.seed,
            "eval_every": int(seed.curve.steps[1]),
            "last_step": int(seed.curve.steps[-1]),
            "scores": " ".join(f"{score:.4g}" for score in scores),
        }


def table(study: str) -> str:
    lines = [
        "| Target | Method | Final score | Seeds that reach dqn's | Steps | Speed-up | For good | With its price "
        "| Verdict |",
        "|---|---|---|---|---|---|---|---|---|",
    ]
    for row in _read(FOLDER / f"{study}.csv"):
        cells = (
            _short(row["target"]) if row["method"] == BASELINE else "",
            row["method"],
            _interval(row, "final", ",.1f"),
            row["reached"] and f"{row['reached']} of {row['seeds']}",
            row["steps"] and f"{int(row['steps']):,}",
            f"{row['bound']} {_interval(row, 'speedup', '.2f')}".strip(),
            _interval(row, "for_good", ".2f"),
            row["charged"] and f"{float(row['charged']):.2f}",
            row["verdict"],
        )
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join([*lines, ""])


def _interval(row: Row, name: str, form: str) -> str:
    value, low, high = (row[name + end] and format(float(row[name + end]), form) for end in ("", "_low", "_high"))
    return f"{value} ({low} to {high})" if low != high else value


def draw(study: str) -> None:
    lines: dict[str, dict[str, list[tuple[np.ndarray, np.ndarray]]]] = defaultdict(lambda: defaultdict(list))
    for row in _read(FOLDER / f"{study}-curves.csv"):
        scores = np.array(row["scores"].split(), float)
        steps = np.minimum(np.arange(len(scores)) * int(row["eval_every"]), int(row["last_step"]))
        lines[row["target"]][row["method"]].append((steps, scores))
    methods = list(dict.fromkeys(method for each in lines.values() for method in each if method != BASELINE))
    panels, per_target = list(product(lines, methods)), len(methods)
    across = per_target if per_target <= MOST_PANELS_ACROSS else -(-per_target // 2)
    down = -(-len(panels) // across)
    with matplotlib.style.context(["default", drawing.STYLE]):
        figure = Figure(figsize=(min(3.4 * across, 12), 0.5 + 1.9 * down), layout="constrained")
        grid = figure.subplots(down, across, sharex=True, sharey="row", squeeze=False)
        for axes, (target, method) in zip(grid.flat, panels, strict=False):
            if method not in lines[target]:
                axes.set_visible(False)
                continue
            axes.set_title(f"{method}\n{_short(target)}", size=9)
            axes.locator_params(nbins=3)
            drawing.band(axes, lines[target][BASELINE], drawing.BASELINE_COLOUR)
            drawing.band(axes, lines[target][method], drawing.COLOURS[1])
        figure.supxlabel("RL steps. Grey is dqn.", size=9)
        figure.supylabel("Score", size=9)
        figure.savefig(FOLDER / f"{study}.png", dpi=90)


def page_with_tables() -> str:
    return TABLE.sub(lambda found: found[1] + table(found[2]) + found[3], PAGE.read_text())


def _short(target: str) -> str:
    return re.sub(r"headstart/|(NoFrameskip)?-v\d", "", target)


def _write(path: Path, rows: Iterable[Row]) -> None:
    rows = list(rows)
    with path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def _read(path: Path) -> list[Row]:
    with path.open(newline="") as file:
        return [defaultdict(str, row) for row in csv.DictReader(file)]  # a column that no row fills is left out


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        take_in(Path(folder))
    PAGE.write_text(page_with_tables())
    for _, name, _ in TABLE.findall(PAGE.read_text()):
        draw(name)
