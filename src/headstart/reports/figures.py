"""The figures: learning curves against each cost, and the plots of the two papers."""

import itertools
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from headstart.reports import drawing
from headstart.reports.analysis import skill
from headstart.reports.curves import RECENT_EPISODES
from headstart.reports.drawing import Picture
from headstart.reports.results import TargetResult
from headstart.reports.targets import Seed, Target
from headstart.studies.manifest import BASELINE

MOST_BANDS = 4  # more would hide each other
Line = Callable[[Seed], tuple[np.ndarray, np.ndarray]]
COSTS: dict[str, tuple[str, Callable[[Seed], np.ndarray]]] = {
    "steps": ("Steps", lambda seed: seed.curve.steps),
    "episodes": ("Training episodes", lambda seed: seed.curve.episodes),
    "seconds": ("Seconds of RL", lambda seed: seed.curve.seconds),
    "total-samples": ("Samples, with the upfront cost", lambda seed: seed.curve.steps + seed.upfront.samples),
    "total-seconds": ("Seconds, with the upfront cost", lambda s: s.curve.seconds + s.upfront.seconds),
}


def palette(targets: Sequence[Target]) -> dict[str, str]:
    """A method keeps its colour on every target."""
    labels = dict.fromkeys(arm.label for target in targets for arm in target.arms)
    baselines = {target.baseline.label for target in targets if target.baseline}
    colours = itertools.cycle(drawing.COLOURS + drawing.MORE_COLOURS)
    return {label: drawing.BASELINE_COLOUR if label in baselines else next(colours) for label in labels}


class TargetFigures:
    def __init__(self, position: int, target: Target, result: TargetResult, colours: Mapping[str, str]) -> None:
        self._target, self._result = target, result
        self._arms = [arm for arm in target.arms if arm.measured]
        self._legend = {arm.label: colours[arm.label] for arm in self._arms}
        self._prefix = f"{position + 1}-{re.sub(r'[^a-z0-9]+', '-', target.name.lower())[:60].strip('-')}"
        self._threshold = result.yardstick.threshold if result.yardstick else None

    def draw(self) -> list[Picture]:
        if not self._arms:
            return []
        steps, *other_costs = map(self._scores, COSTS)
        return [each for each in (steps, self._reached(), *other_costs, self._by_episode(), self._episodes()) if each]

    def _scores(self, cost: str) -> Picture:
        target, (label, along) = self._target, COSTS[cost]
        measure = f"Evaluation {target.metric or 'score'}" if target.evaluated else "Training score"

        def line(seed: Seed) -> tuple[np.ndarray, np.ndarray]:
            # In a maze, policies that never find the goal score thousands apart, which would dwarf the learning.
            scores = seed.curve.scores
            return along(seed), skill(target, scores) + target.random_score if target.is_maze else scores

        def draw(axes: Axes) -> None:
            self._bands(axes, line, label, measure)
            drawing.guide(axes, target.random_score, "random")
            if self._threshold is not None:
                drawing.guide(axes, self._threshold, "threshold")
            axes.margins(y=0.07)

        caption = "The median over seeds, and its interval: up to 8 seeds, their whole range."
        if len(self._arms) > MOST_BANDS:
            caption += " Among this many methods, only the baseline's interval is drawn."
        if target.is_maze:
            caption += " A policy that never finds the goal is drawn at random play's score."
        title = f"{target.metric or 'Score'} against {label[0].lower()}{label[1:]}"
        return self._picture(cost, title, caption if cost == "steps" else "", draw)

    def _reached(self) -> Picture | None:
        yardstick = self._result.yardstick
        if not yardstick or yardstick.threshold is None:
            return None

        def draw(axes: Axes) -> None:
            for method in self._result.methods:
                # A shorter comparison has a threshold of its own, which does not belong on these axes.
                if method.yardstick and method.yardstick.threshold == yardstick.threshold:
                    steps = sorted(seed.to_threshold.steps for seed in method.seeds if seed.to_threshold)
                    shares = np.r_[np.arange(len(steps) + 1), len(steps)] / len(method.seeds)
                    pen: dict[str, Any] = drawing.pen(self._legend[method.label]) | {"markevery": slice(1, -1)}
                    axes.step([0, *steps, yardstick.horizon_steps], shares, where="post", **pen)
            axes.set(xlabel="Steps", ylabel="Seeds that hold it", ylim=(-0.04, 1.04))
            axes.yaxis.set_major_formatter(PercentFormatter(1))

        caption = "Each rise is one seed. A line that ends below 100% has seeds that never got there."
        return self._picture("reached", "Seeds that hold the threshold", caption, draw)

    def _by_episode(self) -> Picture | None:
        if not any(len(seed.run.history.by_episode) for arm in self._arms for seed in arm.measured):
            return None
        is_maze = self._target.is_maze

        def draw(axes: Axes) -> None:
            def line(seed: Seed) -> tuple[np.ndarray, np.ndarray]:
                return seed.run.history.by_episode.episodes, seed.run.history.by_episode.scores

            label = "Score of the episode" if is_maze else f"Mean of the last {RECENT_EPISODES} episodes"
            for colour, level in self._bands(axes, line, "Training episodes", label):
                if not is_maze:
                    axes.axhline(level, color=colour, linewidth=1, linestyle=":")

        caption = "As Kancharla and Lee plot it, exploration included."
        caption += "" if is_maze else " A dotted line marks each method's final level."
        caption += f" These are sums of rewards, not {self._target.metric}." if self._target.metric else ""
        return self._picture("training-episodes", "Training score by episode", caption, draw)

    def _episodes(self) -> Picture:
        timed = self._target.evaluated and all(arm.recipe.get("eval_steps") for arm in self._arms)
        label = "Episodes in each evaluation" if timed else "Training episodes so far"

        def line(seed: Seed) -> tuple[np.ndarray, np.ndarray]:
            return seed.curve.steps, seed.curve.episodes_per_score if timed else seed.curve.episodes

        caption = "As Moosavi, Samavatian and Delfarah plot it: fewer episodes in the same steps are longer ones."
        caption += "" if timed else " Evaluations here have a fixed count of episodes, so those of training are shown."
        return self._picture("games", "Episodes played", caption, lambda axes: self._bands(axes, line, "Steps", label))

    def _bands(self, axes: Axes, line: Line, x_label: str, y_label: str) -> list[tuple[str, float]]:
        """Draw each arm's median and interval. Returns each arm's colour and the last value of its median."""
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.update_datalim([(0, 0)], updatey=False)
        levels = []
        for arm in self._arms:
            colour = self._legend[arm.label]
            if lines := [(x, y) for x, y in map(line, arm.measured) if len(x)]:
                shaded = len(self._arms) <= MOST_BANDS or arm is self._target.baseline
                levels.append((colour, drawing.band(axes, lines, colour, shaded)))
        return levels

    def _picture(self, name: str, title: str, caption: str, draw: Callable[[Axes], object]) -> Picture:
        return drawing.picture(f"{self._prefix}-{name}", title, caption, draw, self._legend)


def ratios_to_baseline(targets: Sequence[TargetResult], colours: Mapping[str, str]) -> Picture | None:
    groups = [
        (t.name, [(m.label, m.test_score_ratio) for m in t.methods if m.test_score_ratio is not None]) for t in targets
    ]
    groups = [(name, ratios) for name, ratios in groups if len(ratios) > 1]
    if not groups:
        return None

    def draw(axes: Axes) -> None:
        width = 0.8 / max(len(ratios) for _, ratios in groups)
        for position, (_, ratios) in enumerate(groups):
            at = position + (np.arange(len(ratios)) - (len(ratios) - 1) / 2) * width
            axes.bar(at, [ratio for _, ratio in ratios], width * 0.9, color=[colours[label] for label, _ in ratios])
        names = [textwrap.fill(name, max(76 // len(groups), 6), max_lines=3) for name, _ in groups]
        axes.set_xticks(range(len(groups)), names, size=8)
        axes.set(ylabel=f"Test score over {BASELINE}'s", xlim=(-0.6, len(groups) - 0.4))
        axes.grid(axis="x", visible=False)
        drawing.guide(axes, 1, "")

    caption = (
        "As Moosavi, Samavatian and Delfarah plot it: a raw ratio of mean scores, so only targets where the baseline's "
        "is positive are shown. Where no final test was played, the final score stands in."
    )
    legend = {label: colours[label] for _, ratios in groups for label, _ in ratios}
    return drawing.picture("test-score-ratios", "Test scores relative to the baseline", caption, draw, legend)
