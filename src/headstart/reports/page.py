"""report.html: one file that needs no network and runs no script."""

import base64
import math
from collections.abc import Mapping, Sequence

import jinja2

from headstart.reports import opening, tables, wording
from headstart.reports.drawing import Picture
from headstart.reports.output import GENERATOR
from headstart.reports.results import Results

WIDEST_SCALE = 64


class Scale:
    """The logarithmic axis that every verdict's interval is drawn on, from 1/limit to limit."""

    def __init__(self, statements: Sequence[wording.Statement]) -> None:
        ends = [end for each in statements if (s := each.speedup) for end in (s.value, s.low, s.high) if end]
        self.limit = min(2 ** math.ceil(max([1, *(abs(math.log2(end)) for end in ends)])), WIDEST_SCALE)

    def percent(self, speedup: float) -> float:
        within = min(max(speedup, 1 / self.limit), self.limit)
        return round(50 + 50 * math.log(within, self.limit), 1)


def as_page(
    results: Results, pictures: Sequence[Sequence[Picture]], ratios: Picture | None, colours: Mapping[str, str]
) -> str:
    """`pictures` has one list of figures for each target."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("headstart.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    verdicts = [
        (target.name, each) for target in results.targets if (each := wording.statements(target, results.margin))
    ]
    if results.overall:
        verdicts.insert(0, ("Over all targets", wording.overall_statements(results)))
    return environment.get_template("report.html").render(
        generator=GENERATOR,
        results=results,
        sentences=list(opening.sentences(results)),
        next_steps=list(opening.next_steps(results)),
        verdicts=verdicts,
        scale=Scale([statement for _, statements in verdicts for statement in statements]),
        practised=any(m.practice_error is not None for target in results.targets for m in target.methods),
        pictures=pictures,
        ratios=ratios,
        colours=colours,
        tables=tables,
        wording=wording,
    )
