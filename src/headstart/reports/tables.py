"""The results as tables of text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import TypeVar

from headstart.reports.comparison import Effects
from headstart.reports.intervals import Estimate
from headstart.reports.results import MethodResult, Results, TargetResult
from headstart.reports.wording import NOTHING, number, reached, signed, span, times

Row = TypeVar("Row")


@dataclass(frozen=True)
class Cell:
    text: str
    detail: str = ""  # shown smaller, below


@dataclass(frozen=True)
class Table:
    title: str
    caption: str
    header: list[str]
    rows: list[list[Cell]]


def scores_table(target: TargetResult) -> Table:
    def label(method: MethodResult) -> Cell:
        own = method.yardstick
        is_shorter = own and target.yardstick and own.horizon_steps < target.yardstick.horizon_steps
        return Cell(method.label, f"over {own.horizon_steps:,.0f} steps only" if own and is_shorter else "")

    to_threshold: dict[str, Callable[[MethodResult], str | Cell]] = {
        "Reached": lambda method: reached(method.seeds) if _has_threshold(method) else NOTHING,
        "Steps to it": lambda method: _median_cost(method, "steps"),
        "Episodes to it": lambda method: _median_cost(method, "episodes"),
        "Seconds to it": lambda method: _median_cost(method, "seconds"),
    }
    return _table(
        "Scores",
        "Scores are interquartile means over seeds, with 95% intervals where the seeds vary. Area is the mean height "
        "of the curve above random play. Costs to the threshold are the middle seed's.",
        target.methods,
        {
            "Method": label,
            "Seeds": _seed_count,
            "At step 0": lambda method: _estimate(method.start_score),
            "Final score": lambda method: _estimate(method.final_score),
            "Area": lambda method: _estimate(method.area),
            **(to_threshold if any(map(_has_threshold, target.methods)) else {}),
        },
    )


def target_tables(target: TargetResult) -> list[Table]:
    effects = [(m.label, m.comparison.effects) for m in target.methods if m.comparison and m.comparison.effects]
    tables = [
        scores_table(target),
        _gains_table(effects),
        _speedups_table(effects),
        _price_table(target),
        _tests_table(target),
    ]
    return [table for table in tables if table.rows]


def overall_tables(results: Results) -> list[Table]:
    overall = _table(
        "Over all targets",
        "Interquartile means over all seeds, with random play at 0 and the baseline at 1 on each target. Intervals "
        "are stratified by task. Targets where the baseline never learned cannot be scaled, and are left out.",
        results.overall,
        {
            "Method": lambda each: each.label,
            "Targets": lambda each: str(len(each.targets)),
            "Speed-up in steps": lambda each: _estimate(each.speedup, times),
            "Area": lambda each: _estimate(each.area),
            "Final score": lambda each: _estimate(each.final_score),
            "Probability of improvement": lambda each: f"{each.probability_of_improvement:.0%}",
        },
    )
    chain = _table(
        "Along the chain",
        "Forward transfer is the area gained over the baseline, as a share of the baseline's. Forgetting is the score "
        "after a task's own training, less its score at the end of the chain.",
        results.chain,
        {
            "Method": lambda link: link.label,
            "Task": lambda link: f"{link.position + 1}. {link.task}",
            "Forward transfer": lambda link: NOTHING if (share := link.forward_transfer) is None else f"{share:+.0%}",
            "Forgetting": lambda link: _estimate(link.forgetting),
        },
    )
    return [table for table in (overall, chain) if table.rows]


def runs_table(results: Results) -> Table:
    return _table(
        "Runs",
        "Steps, seconds and score are those of each run's last checkpoint.",
        results.runs,
        {
            "Run": lambda run: Cell(run.run, run.error or ""),
            "Role": lambda run: run.role,
            "Seed": lambda run: str(run.seed),
            "Status": lambda run: run.status,
            "Steps": lambda run: f"{run.steps:,}",
            "Seconds": lambda run: number(run.seconds),
            "Last score": lambda run: number(run.score),
        },
    )


def _gains_table(effects: Sequence[tuple[str, Effects]]) -> Table:
    return _table(
        "Against the baseline",
        "Differences of means, with 95% intervals. The probability of improvement is the chance that one seed has a "
        "larger area than one seed of the baseline.",
        effects,
        {
            "Method": lambda row: row[0],
            "Jumpstart": lambda row: _estimate(row[1].jumpstart, signed),
            "Final gain": lambda row: _estimate(row[1].final_gain, signed),
            "Area gain": lambda row: _estimate(row[1].area_gain, signed),
            "Area ratio": lambda row: times(row[1].area_ratio),
            "Probability of improvement": lambda row: f"{row[1].probability_of_improvement:.0%}",
        },
    )


def _speedups_table(effects: Sequence[tuple[str, Effects]]) -> Table:
    def column(cost: str) -> Callable[[tuple[str, Effects]], Cell]:
        return lambda row: _estimate(row[1].speedups[cost], times)

    return _table(
        "Speed-up to the threshold",
        "The baseline's cost over the method's, so above 1 is better. Totals include the price of the head start. "
        "A seed that never reached the threshold is charged all its steps, which makes its row a limit. "
        "For good means until a seed never falls below the threshold again.",
        [row for row in effects if row[1].speedups],
        {
            "Method": lambda row: Cell(row[0], row[1].speedup_bound or ""),
            "Steps": column("steps"),
            "Steps, for good": lambda row: _estimate(row[1].speedup_for_good, times),
            "Episodes": column("episodes"),
            "Seconds": column("seconds"),
            "Total samples": column("total_samples"),
            "Total seconds": column("total_seconds"),
        },
    )


def _price_table(target: TargetResult) -> Table:
    def samples(method: MethodResult) -> Cell:
        parts = [f"{count:,.0f} for {purpose}" for purpose, count in method.price.samples_by_purpose.items()]
        return Cell(f"{method.price.samples:,.0f}{' + unknown' if method.price.unknown else ''}", "\n".join(parts))

    return _table(
        "The price of the head start",
        "What one seed used beside its own RL, with every run that it builds on charged in full. Practice's error is "
        "relative to predicting no change: near 1, it learned nothing.",
        [method for method in target.methods if method.seeds],
        {
            "Method": lambda method: method.label,
            "Samples": samples,
            "Seconds": lambda method: number(method.price.seconds),
            "Practice's error": lambda method: number(method.practice_error),
        },
    )


def _tests_table(target: TargetResult) -> Table:
    return _table(
        "Tests and games cut short",
        "The test score is the mean over seeds; where no final test was played, the final score stands in. A game is "
        "cut short when a cap stops it, other than the env's own time limit.",
        [method for method in target.methods if method.seeds],
        {
            "Method": lambda method: method.label,
            "Test score": lambda method: number(method.test_score),
            "Over the baseline's": lambda method: times(method.test_score_ratio),
            "Games cut short": lambda method: f"{method.games_cut_short:,}",
        },
    )


def _table(title: str, caption: str, rows: Sequence[Row], columns: Mapping[str, Callable[[Row], str | Cell]]) -> Table:
    cells = [[column(row) for column in columns.values()] for row in rows]
    return Table(title, caption, list(columns), [[Cell(c) if isinstance(c, str) else c for c in row] for row in cells])


def _estimate(estimate: Estimate | None, show: Callable[[float], str] = number) -> Cell:
    return Cell(show(estimate.value), span(estimate, show)) if estimate else Cell(NOTHING)


def _seed_count(method: MethodResult) -> str:
    return str(method.runs) if len(method.seeds) == method.runs else f"{len(method.seeds)} of {method.runs}"


def _has_threshold(method: MethodResult) -> bool:
    return method.yardstick is not None and method.yardstick.threshold is not None


def _median_cost(method: MethodResult, cost: str) -> str:
    if not _has_threshold(method):
        return NOTHING
    never = float("inf")
    middle = median_high(getattr(seed.to_threshold, cost) if seed.to_threshold else never for seed in method.seeds)
    return "not reached" if middle == never else number(middle)
