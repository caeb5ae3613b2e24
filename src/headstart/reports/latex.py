"""tables.tex: the report's tables, for a paper."""

from headstart.reports import tables, wording
from headstart.reports.results import Results
from headstart.text import printable

SIGNATURE = "% Tables of a Headstart report."
ESCAPES = str.maketrans(
    {sign: f"\\{sign}" for sign in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
    | {wording.TIMES: r"$\times$", wording.NOTHING: "--"}
)


def as_latex(results: Results) -> str:
    titled = [
        (f"{table.title} on {target.name}", table)
        for target in results.targets
        for table in (tables.verdicts_table(target), *tables.target_tables(target))
    ]
    titled.append(((chain := tables.chain_table(results)).title, chain))
    parts = [_table(title, table) for title, table in titled if table.rows]
    return "\n\n".join([f"{SIGNATURE} They need the packages booktabs and adjustbox.", *parts]) + "\n"


def _table(title: str, table: tables.Table) -> str:
    rows = [" & ".join(map(_cell, row)) + r" \\" for row in table.rows]
    return "\n".join(
        [
            r"\begin{table}",
            r"\centering",
            rf"\caption{{{_escaped(title)}. {_escaped(table.caption)}}}",
            r"\begin{adjustbox}{max width=\linewidth}",
            rf"\begin{{tabular}}{{{'l'.ljust(len(table.header), 'r')}}}",
            r"\toprule",
            " & ".join(map(_escaped, table.header)) + r" \\",
            r"\midrule",
            *rows,
            r"\bottomrule",
            r"\end{tabular}",
            r"\end{adjustbox}",
            r"\end{table}",
        ]
    )


def _cell(cell: tables.Cell) -> str:
    detail = _escaped(", ".join(cell.detail.splitlines()))
    return _escaped(cell.text) + (rf" {{\scriptsize ({detail})}}" if detail else "")


def _escaped(text: str) -> str:
    return printable(text, one_line=True).translate(ESCAPES)
