"""Numbers and verdicts in words, the same on the page and in the terminal."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from headstart.reports.results import Comparison, MethodResult, Results, SeedMeasures, StudyRow, TargetResult
from headstart.statistics.intervals import Estimate
from headstart.statistics.speedup import Bound
from headstart.statistics.verdicts import Verdict
from headstart.text import counted, format_score

TIMES = "\N{MULTIPLICATION SIGN}"
NOTHING = "\N{EN DASH}"
THRESHOLDS = {
    "study": "as the study sets it",
    "baseline": "90% of the way from no skill to the score that the baseline ends on",
    "best method": "halfway from no skill to the best method's final score, since the baseline did not learn",
}
CENSORED = {"at least": "too low", "at most": "too high", "roughly": "rough"}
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
    headline: str  # only what the verdict supports, so nothing for "cannot tell"
    details: list[str]
    doubts: list[str]
    notes: list[str]

    @property
    def heading(self) -> str:
        return "cannot tell from these seeds" if self.verdict == "cannot tell" else self.verdict


def number(value: float | None, error: float | None = None) -> str:
    return NOTHING if value is None else format_score(value, error)


def signed(value: float) -> str:
    return f"{'+' * (value > 0)}{number(value)}"


def times(value: float | None) -> str:
    return NOTHING if value is None else f">10,000{TIMES}" if value > 1e4 else number(value) + TIMES


def span(estimate: Estimate, show: Callable[[float], str] = number) -> str:
    """An estimate's interval, such as "75%: 1.2 to 3.4". The confidence level is rounded down."""
    if estimate.confidence is None or estimate.low == estimate.high:
        return ""
    low, high = (end is not None and show(end) for end in (estimate.low, estimate.high))
    ends = f"{low} to {high}" if low and high else f"{low} or more" if low else f"{high} or less"
    return f"{int(estimate.confidence * 100 + 1e-6)}%: {ends}"


def with_interval(estimate: Estimate, show: Callable[[float], str] = number) -> str:
    return f"{show(estimate.value)} ({interval})" if (interval := span(estimate, show)) else show(estimate.value)


def minutes(seconds: float) -> str:
    count, unit = (seconds / 3600, "hour") if seconds > 2 * 3600 else (seconds / 60, "minute")
    return counted(max(1, round(count)), unit)


def speedup_figure(speedup: Estimate | None) -> str:
    return f"{times(speedup.value)} ({span(speedup, times) or 'no interval'})" if speedup else NOTHING


def held(seeds: Sequence[SeedMeasures]) -> str:
    return f"{sum(seed.to_threshold is not None for seed in seeds)} of {len(seeds)}"


def sharing(study: StudyRow, practised: bool) -> str:
    parts = [f"Preset {study.preset}.", SOURCES.get(study.sources), PRACTICE[study.practice] if practised else None]
    return " ".join(filter(None, parts))


def design(study: StudyRow) -> list[str]:
    """How its seeds and its settings were chosen, where that was not simply by the file."""
    lines = []
    if study.rounds:
        lines.append(
            f"Open comparisons got more seeds in rounds ({', '.join(map(str, study.rounds))}). Verdicts and intervals "
            "allow for those repeated looks, and each rests on the seeds of the round that settled it."
        )
    if study.tunings:
        trials = counted(study.tunings[0]["trials"], "trial")
        lines.append(f"Every method, the baseline too, was first tuned with the same {trials}, on other seeds.")
    for each in study.tunings:
        changed = ", ".join(f"{name}={value}" for name, value in each["changed"].items())
        lines.append(f"Tuning {each['label']} on {each['task']}: {changed or 'the defaults were as good'}.")
    return lines


def outlook(comparison: Comparison) -> str:
    if not (to_settle := comparison.to_settle):
        return ""
    return f"about {to_settle.seeds:,} seeds should settle it, in {minutes(to_settle.seconds)} more of one core"


def threshold(target: TargetResult) -> str:
    if target.random_score is None:
        return ""
    text, yardstick = f"Random play scores {number(target.random_score)}.", target.yardstick
    if yardstick and yardstick.threshold_from:
        text += f" The threshold is {number(yardstick.threshold)}, {THRESHOLDS[yardstick.threshold_from]}."
    return text


def statements(target: TargetResult, margin: float) -> list[Statement]:
    return [_statement(method, method.comparison, margin) for method in target.methods if method.comparison]


def overall_statements(results: Results) -> list[Statement]:
    found = []
    for each in results.overall:
        about = _about(each.speedup, each.speedup_bound) if each.speedup else "No seed holds a threshold."
        headline = _headline(
            each.verdict, each.speedup, results.margin, "The seeds differ in whether they hold the threshold"
        )
        details = [f"The geometric mean over {len(each.targets)} targets. {about}"]
        found.append(Statement(each.label, each.verdict, each.speedup, headline, details, each.doubts, []))
    return found


def _statement(method: MethodResult, comparison: Comparison, margin: float) -> Statement:
    effects, details, counts = comparison.effects, [], ""
    speedup = effects.speedups.get("steps") if effects else None
    if effects and speedup:
        yardstick, upfront = effects.yardstick, method.price
        counts = f"{held(effects.seeds)} seeds hold the threshold, against {held(effects.baseline_seeds)}"
        samples, seconds = (times(effects.speedups[cost].value) for cost in ("total_samples", "total_seconds"))
        details = [
            _about(speedup, effects.speedup_bound),
            f"Within {yardstick.horizon_steps:,.0f} steps, {held(effects.seeds)} seeds hold "
            f"{number(yardstick.threshold)}, and {held(effects.baseline_seeds)} of the baseline's.",
        ]
        if any(seed.to_threshold for seed in method.seeds):
            details.append(
                f"With its {'known ' * bool(upfront.unknown)}upfront cost of {upfront.samples:,.0f} samples and "
                f"{number(upfront.seconds)} s, the speed-up is {samples} in samples and {seconds} in time."
            )
    if effects:
        details.append(f"Its mean final score less the baseline's is {with_interval(effects.final_gain, signed)}.")
    if effects and effects.repaid_after and comparison.verdict == "helped":
        details.append(_repayment(effects.repaid_after))
    details += [f"In {count} of {method.runs} seeds it chose: {choice}" for choice, count in method.choices.items()]
    if comparison.to_settle:
        details.append(
            f"If the effect is as it seems, {outlook(comparison)}. `study --until-clear` adds them as needed, up to "
            "`--max-seeds`."
        )
    headline = _headline(comparison.verdict, speedup, margin, counts)
    return Statement(method.label, comparison.verdict, speedup, headline, details, comparison.doubts, comparison.notes)


def _repayment(targets: dict[str, int | None]) -> str:
    samples, seconds = (f"after {counted(count, 'such target')}" if count else "never" for count in targets.values())
    return f"Its sources' cost is repaid {samples} in samples, and {seconds} in time."


def _about(speedup: Estimate, bound: Bound | None) -> str:
    limit = f" Censored seeds make that {CENSORED[bound]}." if bound else ""
    return f"The lasting speed-up is {speedup_figure(speedup)}.{limit}"


def _headline(verdict: Verdict, speedup: Estimate | None, margin: float, otherwise: str) -> str:
    """If the interval is open at one end, the headline gives the other end in place of the estimate."""
    if verdict == "cannot tell" or not speedup:
        return ""
    if verdict == "no difference that matters":
        return f"Within {margin:g}{TIMES} of the baseline's steps, either way"
    if not speedup.side_of(1):
        return otherwise
    if verdict == "helped":
        return f"{times(speedup.value)} fewer steps" if speedup.high else f"At least {times(speedup.low)} fewer steps"
    assert speedup.high
    return f"{times(1 / speedup.value)} more steps" if speedup.low else f"At least {times(1 / speedup.high)} more steps"
