"""The scores and verdicts as plain text."""

import textwrap

from headstart.reports import wording
from headstart.reports.results import Results
from headstart.reports.tables import Table, chain_table, scores_table
from headstart.text import printable

WIDTH = 110


def as_text(results: Results) -> str:
    blocks = []
    for target in results.targets:
        verdicts = [line for statement in wording.statements(target) for line in _verdict(statement)]
        blocks += [
            [target.name, *_columns(scores_table(target))],
            [wording.threshold(target), *target.notes, *verdicts],
        ]
    if results.overall:
        verdicts = [line for statement in wording.overall_statements(results) for line in _verdict(statement)]
        blocks.append(["Verdicts over all targets", *verdicts])
    if (chain := chain_table(results)).rows:
        blocks.append([chain.title, *_columns(chain)])
    blocks.append([f"Left out: {problem}" for problem in results.skipped])
    paragraphs = ("\n".join(printable(line, one_line=True) for line in block if line) for block in blocks)
    text = "\n\n".join(filter(None, paragraphs)) or "There is no run on a target task to compare."
    return text.replace(wording.TIMES, "x").replace(wording.NOTHING, "-")  # which any terminal can encode


def _verdict(statement: wording.Statement) -> list[str]:
    remarks = [*statement.doubts, " ".join(statement.details), *statement.notes]
    headline = f" {statement.headline}." if statement.headline else ""
    wrapped = [f"  {line}" for remark in remarks for line in textwrap.wrap(remark, WIDTH - 2, break_on_hyphens=False)]
    return [f"{statement.label}: {statement.heading}.{headline}", *wrapped]


def _columns(table: Table) -> list[str]:
    rows = [table.header, *([printable(cell.text, one_line=True) for cell in row] for row in table.rows)]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return ["  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows]
