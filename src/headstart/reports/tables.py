"""The results as tables of text."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median_high

from headstart.reports.results import Effects, MethodResult, Results, TargetResult
from headstart.reports.wording import NOTHING, held, number, signed, span, times
from headstart.statistics.intervals import Estimate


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
    return _table(
        f"Scores: {target.metric}" if target.metric else "Scores",
        "Medians over seeds, each with an interval between two seeds and its exact confidence. Area is the mean "
        "height of the curve above random play. Costs until a seed holds the threshold are the middle seed's.",
        target.methods,
        {
            "Method": lambda method: method.label,
            "Seeds": lambda m: str(m.runs) if len(m.seeds) == m.runs else f"{len(m.seeds)} of {m.runs}",
            "At step 0": lambda method: _estimate(method.start_score),
            f"Final {target.metric or 'score'}": lambda method: _estimate(method.final_score),
            "Area": lambda method: _estimate(method.area),
            "Hold threshold": lambda method: held(method.seeds) if _has_threshold(method) else NOTHING,
            "Steps to it": lambda method: _median_cost(method, "steps"),
            "Episodes to it": lambda method: _median_cost(method, "episodes"),
            "Seconds to it": lambda method: _median_cost(method, "seconds"),
        },
    )


def verdicts_table(target: TargetResult) -> Table:
    """The page and the terminal have these in words."""
    return _table(
        "Verdicts",
        "The lasting speed-up is the baseline's steps until a seed holds the threshold, over the method's.",
        [(method, method.comparison) for method in target.methods if method.comparison],
        {
            "Method": lambda row: row[0].label,
            "Seeds": lambda row: str(len(row[0].seeds)),
            "Speed-up": lambda row: _estimate(row[1].effects.speedups.get("steps") if row[1].effects else None, times),
            "Verdict": lambda row: row[1].verdict,
        },
    )


def target_tables(target: TargetResult) -> list[Table]:
    def speedup(cost: str) -> Callable[[tuple[str, Effects]], Cell]:
        return lambda row: _estimate(row[1].speedups.get(cost), times)

    def samples(method: MethodResult) -> Cell:
        parts = [f"{count:,.0f} for {purpose}" for purpose, count in method.price.samples_by_purpose.items()]
        return Cell(f"{method.price.samples:,.0f}{' + unknown' if method.price.unknown else ''}", "\n".join(parts))

    effects = [(m.label, m.comparison.effects) for m in target.methods if m.comparison and m.comparison.effects]
    speedups = _table(
        "Lasting speed-up",
        "The baseline's cost until a seed holds the threshold, over the method's, so above 1 is better. Totals include "
        "the upfront cost. A seed that never holds it is charged all its steps.",
        [row for row in effects if row[1].speedups],
        {
            "Method": lambda row: row[0],
            "Steps": speedup("steps"),
            "Episodes": speedup("episodes"),
            "Seconds": speedup("seconds"),
            "Total samples": speedup("total_samples"),
            "Total seconds": speedup("total_seconds"),
        },
    )
    gains = _table(
        "Scores against the baseline",
        "Differences of means. No verdict rests on them, and their intervals do not allow for their number.",
        effects,
        {
            "Method": lambda row: row[0],
            "Jumpstart": lambda row: _estimate(row[1].jumpstart, signed),
            "Final gain": lambda row: _estimate(row[1].final_gain, signed),
            "Area gain": lambda row: _estimate(row[1].area_gain, signed),
            "Area ratio": lambda row: times(row[1].area_ratio),
        },
    )
    costs = _table(
        "Upfront cost and final tests",
        "What one seed used beside its own RL, with every run that it builds on charged in full. Practice's error is "
        "relative to predicting no change. Where no final test was played, the final score stands in.",
        [method for method in target.methods if method.seeds],
        {
            "Method": lambda method: method.label,
            "Samples": samples,
            "Seconds": lambda method: number(method.price.seconds),
            "Practice's error": lambda method: number(method.practice_error),
            "Test score": lambda method: number(method.test_score),
            "Over the baseline's": lambda method: times(method.test_score_ratio),
            "Episodes cut short": lambda method: f"{method.games_cut_short:,}",
        },
    )
    return [table for table in (scores_table(target), speedups, gains, costs) if table.rows]


def chain_table(results: Results) -> Table:
    return _table(
        "Along the chain",
        "Forward transfer is the area gained over the baseline, as a share of the baseline's. Forgetting is the score "
        "after a task's own training, less its score at the end of the chain, as a median over seeds.",
        results.chain,
        {
            "Method": lambda link: link.label,
            "Task": lambda link: f"{link.position + 1}. {link.task}",
            "Forward transfer": lambda link: NOTHING if (share := link.forward_transfer) is None else f"{share:+.0%}",
            "Forgetting": lambda link: _estimate(link.forgetting),
        },
    )


def runs_table(results: Results) -> Table:
    return _table(
        "Runs",
        "Steps, seconds and score are those of each run's last checkpoint. The score has its standard error.",
        results.runs,
        {
            "Run": lambda run: Cell(run.run, run.error or ""),
            "Role": lambda run: run.role,
            "Seed": lambda run: str(run.seed),
            "Status": lambda run: run.status,
            "Steps": lambda run: f"{run.steps:,}",
            "Seconds": lambda run: number(run.seconds),
            "Last score": lambda run: number(run.score, run.score_error),
        },
    )


def _table[Row](
    title: str, caption: str, rows: Sequence[Row], columns: Mapping[str, Callable[[Row], str | Cell]]
) -> Table:
    cells = [[column(row) for column in columns.values()] for row in rows]
    return Table(title, caption, list(columns), [[Cell(c) if isinstance(c, str) else c for c in row] for row in cells])


def _estimate(estimate: Estimate | None, show: Callable[[float], str] = number) -> Cell:
    return Cell(show(estimate.value), span(estimate, show)) if estimate else Cell(NOTHING)


def _has_threshold(method: MethodResult) -> bool:
    return method.yardstick is not None and method.yardstick.threshold is not None


def _median_cost(method: MethodResult, cost: str) -> str:
    never = float("inf")
    middle = median_high([getattr(seed.to_threshold, cost, never) for seed in method.seeds] or [never])
    return NOTHING if middle == never else number(middle)
