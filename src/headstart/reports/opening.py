"""How a report opens: a sentence for each method, and the command that trains with the best."""

from collections import Counter
from collections.abc import Iterator
from statistics import geometric_mean
from typing import NamedTuple

from headstart.reports import wording
from headstart.reports.results import MethodResult, Results, TargetResult
from headstart.statistics.verdicts import Verdict

VERBS: dict[Verdict, str] = {
    "helped": "helped",
    "hurt": "hurt",
    "no difference that matters": "made no difference that matters",
    "cannot tell": "has no verdict",
}


class NextStep(NamedTuple):
    reason: str
    command: str


def sentences(results: Results) -> Iterator[str]:
    by_label: dict[str, list[tuple[MethodResult, wording.Statement]]] = {}
    for target in results.targets:
        methods = [method for method in target.methods if method.comparison]
        for method, statement in zip(methods, wording.statements(target, results.margin), strict=True):
            by_label.setdefault(method.label, []).append((method, statement))
    overall = {statement.label: statement for statement in wording.overall_statements(results)}
    for label, found in by_label.items():
        if len(found) == 1:
            yield _on_one_target(*found[0])
            continue
        counts = Counter(statement.verdict for _, statement in found)
        parts = ", and ".join(f"{verb} on {counts[verdict]}" for verdict, verb in VERBS.items() if counts[verdict])
        whole = overall.get(label)
        over_all = f"; over them all, {_uncapitalised(whole.headline)}" if whole and whole.headline else ""
        yield f"Of {len(found)} targets, {label} {parts}{over_all}."


def next_steps(results: Results) -> Iterator[NextStep]:
    for target in results.targets:
        if (best := _best(target)) and best.command:
            where = f" on {target.name}" if len(results.targets) > 1 else ""
            reason = (
                f"The best{where} is {best.label}" if best.comparison else f"Nothing has beaten {best.label}{where}"
            )
            yield NextStep(f"{reason}. To train with it:", best.command)


def _on_one_target(method: MethodResult, statement: wording.Statement) -> str:
    assert method.comparison
    why = statement.headline or wording.outlook(method.comparison) or next(iter(statement.doubts), "")
    if statement.verdict == "helped" and (samples := method.price.samples_by_purpose.get("practice")):
        why += f", or {wording.times(_speedup(method))} with its {samples:,.0f} samples of practice counted"
    first_sentence = _uncapitalised(why.partition(". ")[0].rstrip("."))
    return f"{method.label} {VERBS[statement.verdict]}{': ' if why else ''}{first_sentence}."


def _best(target: TargetResult) -> MethodResult | None:
    """Of those that helped, the one with the highest speed-up. Failing any, the baseline."""
    helped = [each for each in target.methods if each.comparison and each.comparison.verdict == "helped"]
    baseline = next((method for method in target.methods if not method.comparison), None)
    sooner = [method for method in helped if _speedup(method) > 1]
    return max(sooner, key=_speedup, default=baseline if len(target.methods) > 1 else None)


def _speedup(method: MethodResult) -> float:
    """Practice plays the target, and RL may learn from that play, so there its samples count."""
    assert method.comparison
    assert method.comparison.effects
    ours, theirs = method.comparison.effects.seeds, method.comparison.effects.baseline_seeds
    practice = method.price.samples_by_purpose.get("practice", 0)
    usual = geometric_mean(seed.charged.steps for seed in theirs)
    return usual / geometric_mean(seed.charged.steps + practice for seed in ours)


def _uncapitalised(text: str) -> str:
    return text[:1].lower() + text[1:]
