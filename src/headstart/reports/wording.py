"""Numbers and verdicts in words, the same on the page and in the terminal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from headstart.reports.aggregates import Overall
from headstart.reports.comparison import Bound, Comparison, Effects, Verdict
from headstart.reports.intervals import Estimate
from headstart.reports.measures import SeedMeasures
from headstart.reports.results import MethodResult, StudyRow, TargetResult

TIMES = "\N{MULTIPLICATION SIGN}"
NOTHING = "\N{EN DASH}"
HEADINGS: dict[Verdict, str] = {"helped": "helped", "hurt": "hurt", "cannot tell": "cannot tell from these seeds"}
OPPOSITE: dict[Bound | None, Bound] = {"at least": "at most", "at most": "at least", "roughly": "roughly"}
SOURCES = {
    "per-seed": "Each seed has its own sources.",
    "shared": "All seeds share one set of sources.",
    "supplied": "The sources are agents that you supplied, shared by all seeds.",
}
PRACTICE = {"per-seed": "Each seed has its own practice.", "shared": "All seeds share one practice."}


@dataclass(frozen=True)
class Statement:
    """One verdict, as it is shown."""

    label: str
    verdict: Verdict
    speedup: Estimate | None
    headline: str
    details: list[str]
    doubts: list[str]
    notes: list[str]

    @property
    def heading(self) -> str:
        return HEADINGS[self.verdict]


def number(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{round(value, 4) + 0:.3g}"


def signed(value: float) -> str:
    return f"+{number(value)}" if round(value, 4) > 0 else number(value)


def times(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f">10,000{TIMES}" if value > 1e4 else f"{value:.2f}{TIMES}" if 0.1 <= value < 10 else number(value) + TIMES


def span(estimate: Estimate, show: Callable[[float], str] = number) -> str:
    return "" if estimate.low is None or estimate.high is None else f"{show(estimate.low)} to {show(estimate.high)}"


def with_interval(estimate: Estimate, show: Callable[[float], str] = number) -> str:
    interval = span(estimate, show)
    return f"{show(estimate.value)} ({interval})" if interval else show(estimate.value)


def reached(seeds: Sequence[SeedMeasures]) -> str:
    return f"{sum(seed.to_threshold is not None for seed in seeds)} of {len(seeds)}"


def sharing(study: StudyRow, practised: bool) -> str:
    parts = [f"Preset {study.preset}.", SOURCES.get(study.sources), PRACTICE[study.practice] if practised else None]
    return " ".join(filter(None, parts))


def statements(target: TargetResult) -> list[Statement]:
    return [_statement(method, method.comparison) for method in target.methods if method.comparison]


def overall_statement(overall: Overall) -> Statement:
    headline = _fewer(overall.speedup, overall.speedup_bound, "steps")
    details = [
        f"The geometric mean over {len(overall.targets)} targets. The area under the curve changes by "
        f"{with_interval(overall.area_gain, lambda share: f'{share:+.0%}')}.{_basis(overall.verdict, overall.speedup)}"
    ]
    return Statement(overall.label, overall.verdict, overall.speedup, _sentence(headline), details, overall.doubts, [])


def _statement(method: MethodResult, comparison: Comparison) -> Statement:
    effects = comparison.effects
    speedup = effects.speedups.get("steps") if effects else None
    headline, details = "No speed-up can be measured", []
    if effects and not speedup and any(seed.area for seed in effects.seeds):
        details = [f"Its final score differs from the baseline's by {with_interval(effects.final_gain, signed)}."]
    if effects and speedup:
        headline, about_threshold = _race(effects, speedup)
        area = (
            f"The area under its curve is {times(effects.area_ratio)} the baseline's, "
            f"a difference in mean score of {with_interval(effects.area_gain, signed)}."
        )
        details = [
            about_threshold + _relapses(speedup, effects.speedup_for_good),
            area + _basis(comparison.verdict, speedup),
        ]
        if any(seed.to_threshold for seed in effects.seeds):
            details.append(_with_price(method, effects))
        else:
            speedup = None
    return Statement(
        method.label, comparison.verdict, speedup, _sentence(headline), details, comparison.doubts, comparison.notes
    )


def _basis(verdict: Verdict, speedup: Estimate) -> str:
    return " The verdict rests on this, not on steps." if verdict != "cannot tell" and not speedup.side_of(1) else ""


def _race(effects: Effects, speedup: Estimate) -> tuple[str, str]:
    stick = effects.yardstick
    counts = (
        f"The threshold is {number(stick.threshold)}, near the score that the baseline ends on. "
        f"Within {stick.horizon_steps:,.0f} steps, "
        f"{reached(effects.seeds)} seeds reached it, and {reached(effects.baseline_seeds)} of the baseline's."
    )
    if not any(seed.to_threshold for seed in effects.seeds):
        return "Threshold not reached", counts
    return _fewer(speedup, effects.speedup_bound, "steps"), counts


def _relapses(speedup: Estimate, for_good: Estimate | None) -> str:
    if not (for_good and speedup.is_apart_from(for_good)):
        return ""
    return f" Seeds then fell below it again. Counted until they stay there: {_fewer(for_good, None, 'steps')}."


def _with_price(method: MethodResult, effects: Effects) -> str:
    samples, seconds = (Estimate(effects.speedups[cost].value) for cost in ("total_samples", "total_seconds"))
    known = "known " if method.price.unknown else ""
    return (
        f"With its {known}price of {method.price.samples:,.0f} samples and {number(method.price.seconds)} s counted: "
        f"{_fewer(samples, None, 'samples')}, {_fewer(seconds, None, 'seconds')}."
    )


def _fewer(speedup: Estimate, bound: Bound | None, unit: str) -> str:
    """A slow-down is turned over, so that the figure is always above 1."""
    direction = "fewer"
    if speedup.value < 1:
        low, high = (1 / each if each else None for each in (speedup.high, speedup.low))
        speedup, bound, direction = Estimate(1 / speedup.value, low, high), OPPOSITE.get(bound), "more"
    interval = f" (95% interval {shown})" if (shown := span(speedup, times)) else ""
    return f"{f'{bound} ' if bound else ''}{times(speedup.value)} {direction} {unit}{interval}"


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}"
