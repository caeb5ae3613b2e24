"""The scores and verdicts as plain text."""

import textwrap
from collections.abc import Iterator

from headstart.reports import opening, wording
from headstart.reports.results import Results
from headstart.reports.tables import Table, chain_table, scores_table
from headstart.text import aligned, printable

WIDTH = 110


def as_text(results: Results) -> str:
    blocks = [list(opening.sentences(results))]
    blocks += [[step.reason, f"  {step.command}"] for step in opening.next_steps(results)]
    blocks += [wording.design(study) for study in results.studies]
    for target in results.targets:
        blocks.append([target.name, *_columns(scores_table(target))])
        blocks.append(
            [wording.threshold(target), *target.notes, *_verdicts(wording.statements(target, results.margin))]
        )
    if results.overall:
        blocks.append(["Verdicts over all targets", *_verdicts(wording.overall_statements(results))])
    if (chain := chain_table(results)).rows:
        blocks.append([chain.title, *_columns(chain)])
    blocks.append([f"Left out: {problem}" for problem in results.skipped])
    paragraphs = ("\n".join(printable(line, one_line=True) for line in block if line) for block in blocks)
    text = "\n\n".join(filter(None, paragraphs)) or "There is no run on a target task to compare."
    return text.replace(wording.TIMES, "x").replace(wording.NOTHING, "-")  # which any terminal can encode


def _verdicts(statements: list[wording.Statement]) -> Iterator[str]:
    for statement in statements:
        yield f"{statement.label}: {statement.heading}." + (f" {statement.headline}." if statement.headline else "")
        for remark in (*statement.doubts, " ".join(statement.details), *statement.notes):
            yield from (f"  {line}" for line in textwrap.wrap(remark, WIDTH - 2, break_on_hyphens=False))


def _columns(table: Table) -> list[str]:
    rows = [table.header, *([cell.text for cell in row] for row in table.rows)]
    return aligned(rows, "<".ljust(len(table.header), ">"))
