"""results.csv: one row for each method on each target."""

import csv
import io
from dataclasses import fields
from typing import Any

from headstart.reports.results import Cost, MethodResult, Results, TargetResult
from headstart.statistics.intervals import Estimate

FIRST_COLUMNS = ("target", "label", "method", "verdict", "runs", "seeds_measured", "seeds_reached")
FORMULA_STARTS = ("=", "+", "-", "@")


def as_csv(results: Results) -> str:
    rows = [_row(target, method) for target in results.targets for method in target.methods]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys([*FIRST_COLUMNS, *(name for row in rows for name in row)])))
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue()


def _row(target: TargetResult, method: MethodResult) -> dict[str, Any]:
    comparison = method.comparison
    effects = comparison.effects if comparison else None
    estimates = {
        **{f"speedup_{cost.name}": effects and effects.speedups.get(cost.name) for cost in fields(Cost)},
        **_attributes(effects, "speedup_for_good", "area_gain", "jumpstart", "final_gain"),
        **_attributes(method, "start_score", "final_score", "area"),
    }
    return {
        "target": target.name,
        "label": method.label,
        "method": method.method,
        "verdict": comparison.verdict if comparison else "baseline",
        "runs": method.runs,
        "seeds_measured": len(method.seeds),
        "seeds_reached": sum(seed.to_threshold is not None for seed in method.seeds),
        **{column: value for name, estimate in estimates.items() for column, value in _columns(name, estimate).items()},
        **_attributes(effects, "speedup_bound", "area_ratio", "probability_of_improvement"),
        **_attributes(method.yardstick, "threshold", "horizon_steps"),
        "metric": target.metric,
        "random_score": target.random_score,
        **_attributes(method, "test_score", "test_score_ratio", "games_cut_short"),
        "price_samples": method.price.samples,
        "price_seconds": method.price.seconds,
        "price_is_complete": not method.price.unknown,
        "caveats": " ".join([*(comparison.doubts + comparison.notes if comparison else []), *target.notes]),
    }


def _attributes(record: object, *names: str) -> dict[str, Any]:
    return {name: None if record is None else getattr(record, name) for name in names}


def _columns(name: str, estimate: Estimate | None) -> dict[str, float | None]:
    parts = {name: "value", f"{name}_low": "low", f"{name}_high": "high", f"{name}_confidence": "confidence"}
    return {column: getattr(estimate, part, None) for column, part in parts.items()}


def _inert(value: Any) -> Any:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(FORMULA_STARTS) else value
