"""The scores and verdicts as plain text."""

import textwrap

from headstart.reports import wording
from headstart.reports.results import Results
from headstart.reports.tables import Table, overall_tables, scores_table

WIDTH = 110


def as_text(results: Results) -> str:
    blocks = []
    for target in results.targets:
        verdicts = [_verdict(statement) for statement in wording.statements(target)]
        blocks += [f"{target.name}\n{_columns(scores_table(target))}", "\n".join([*target.notes, *verdicts])]
    if results.overall:
        blocks.append(
            "\n".join(["Verdicts over all targets", *(_verdict(wording.overall_statement(o)) for o in results.overall)])
        )
    blocks += [f"{table.title}\n{_columns(table)}" for table in overall_tables(results)]
    blocks += [f"Left out: {problem}" for problem in results.skipped]
    text = "\n\n".join(filter(None, blocks)) or "There is no run on a target task to compare."
    # Any terminal can encode these, and a name cannot carry an escape sequence into it.
    text = text.replace(wording.TIMES, "x").replace(wording.NOTHING, "-")
    return "".join(character for character in text if character.isprintable() or character == "\n")


def _verdict(statement: wording.Statement) -> str:
    remarks = [*statement.doubts, " ".join(statement.details), *statement.notes]
    wrapped = [
        textwrap.fill(remark, WIDTH, initial_indent="  ", subsequent_indent="  ") for remark in remarks if remark
    ]
    return "\n".join([f"{statement.label}: {statement.heading}. {statement.headline}.", *wrapped])


def _columns(table: Table) -> str:
    rows = [table.header, *([cell.text for cell in row] for row in table.rows)]
    first, *others = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in rows)
