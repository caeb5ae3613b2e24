"""What `train` and `distill` give back."""

import csv
import html
import io
from typing import TYPE_CHECKING, Any

from headstart import storage
from headstart.errors import unknown
from headstart.methods.launch import Launched
from headstart.training.folder import EVALUATIONS_FILE, METRICS_FILE

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_ROWS_SHOWN = 12
MOST_POINTS_MARKED = 30


class Table(dict[str, list[float | None]]):
    """Columns by name, as `pandas.DataFrame` takes them. A notebook shows it as a table."""

    def _repr_html_(self) -> str:
        rows = [["" if value is None else f"{value:,.6g}" for value in row] for row in zip(*self.values(), strict=True)]
        if len(rows) > MOST_ROWS_SHOWN:
            rows[MOST_ROWS_SHOWN // 2 : -MOST_ROWS_SHOWN // 2] = [["..."] * len(self)]
        header = "".join(f"<th>{html.escape(name)}</th>" for name in self)
        body = "".join(f"<tr><td>{'</td><td>'.join(row)}</td></tr>" for row in rows)
        return f"<table><tr>{header}</tr>{body}</table>"


class RunResult(Launched):
    """A run's summary. It can stand wherever the run's folder can."""

    def __fspath__(self) -> str:
        return str(self.out)

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def curves(self) -> Table:
        """A row for each step at which something was logged, with None for what was not logged there."""
        points: dict[str, dict[int, float]] = {}
        for file in (each for each in (EVALUATIONS_FILE, METRICS_FILE) if (self.out / each).exists()):
            with storage.reading(self.out / file), (self.out / file).open(encoding="utf-8-sig", newline="") as lines:
                for row in csv.DictReader(lines):
                    name = row.get("name") or f"evaluation/score_{row['task']}".removesuffix("_0")
                    points.setdefault(name, {})[int(row["step"])] = float(row.get("value") or row["score"])
        steps = sorted({step for curve in points.values() for step in curve})
        return Table({"step": [*steps], **{name: list(map(curve.get, steps)) for name, curve in points.items()}})

    def plot(self, *names: str) -> "Figure":
        """One panel for each column of `curves` that is named, or for all of them."""
        from matplotlib.figure import Figure

        class ShownFigure(Figure):
            def _repr_png_(self) -> bytes:  # a notebook then needs no backend of pyplot's
                self.savefig(png := io.BytesIO(), format="png")
                return png.getvalue()

        table = self.curves()
        steps = table.pop("step")
        for name in set(names) - table.keys():
            raise unknown("curve", name, table)
        names = names or tuple(name for name in table if not name.startswith("random/"))
        columns = min(max(len(names), 1), 3)
        rows = max(-(-len(names) // columns), 1)
        figure = ShownFigure(figsize=(3.6 * columns, 2.5 * rows), layout="constrained")
        for place, name in enumerate(names, 1):
            axes = figure.add_subplot(rows, columns, place, xlabel="step", sharex=next(iter(figure.axes), None))
            axes.set_title(name, parse_math=False)
            points = [(x, y) for x, y in zip(steps, table[name], strict=True) if y is not None]
            axes.plot(*zip(*points, strict=True), marker="." if len(points) <= MOST_POINTS_MARKED else "")
        return figure
