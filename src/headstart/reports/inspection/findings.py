"""What `inspect` finds. The fields that are excluded from the JSON hold pictures for the page."""

import textwrap
from pathlib import Path
from typing import Any

from pydantic import Field

from headstart.networks.agent import Origin
from headstart.storage import Frozen


class Layer(Frozen):
    name: str
    description: str
    output: tuple[int, ...]
    parameters: int  # including those of its lateral connection
    has_lateral: bool


class ColumnSummary(Frozen):
    tasks: tuple[str, ...]  # none for a random column
    frozen: bool
    description: str
    layers: tuple[Layer, ...]

    @property
    def name(self) -> str:
        return " + ".join(self.tasks) or "random"


class LayerComparison(Frozen):
    name: str
    cka: float | None  # None without a layer to compare with, or if one never varies
    ours: str = Field(exclude=True, repr=False)
    theirs: str | None = Field(exclude=True, repr=False)


class Prediction(Frozen):
    """The true and the predicted change in one transition, as pictures or as vectors."""

    action: str
    frame: str | None = None
    true: str | list[float]
    predicted: str | list[float]


class Practice(Frozen):
    error: float | None  # relative to predicting no change; None if nothing changed
    examples: tuple[Prediction, ...] = Field(exclude=True, repr=False)


class MazePolicy(Frozen):
    """Rows of cells, with None on the walls and the goal."""

    actions: list[list[str | None]]
    values: list[list[float | None]]
    start: tuple[int, int]
    goal: tuple[int, int]
    path: list[tuple[int, int]]  # the greedy policy's, from the start until the goal or the first repeated cell
    shortest_path: int | None

    @property
    def verdict(self) -> str:
        if self.path[-1] != self.goal:
            return "The greedy policy does not reach the goal."
        return f"The greedy policy reaches the goal in {len(self.path) - 1} moves; the fewest are {self.shortest_path}."


class Inspection(Frozen):
    source: str
    page: Path
    env: str
    actions: tuple[str, ...]
    parameters: int
    origin: Origin
    columns: tuple[ColumnSummary, ...]
    against: str | None = None
    samples: int = 0
    frame: str | None = Field(default=None, exclude=True, repr=False)  # the input of the activation maps
    layers: tuple[LayerComparison, ...] = ()
    column_shares: dict[str, list[float | None]] | None = None
    practice: Practice | None = None
    maze: MazePolicy | None = None
    notes: tuple[str, ...] = ()

    def as_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    @property
    def headline(self) -> str:
        origin = self.origin
        preset = f" ({origin.preset})" if origin.preset else ""
        return f"{origin.method}{preset} on {self.env}: {origin.steps:,} steps, {self.parameters:,} parameters."

    def __str__(self) -> str:
        lines = [self.source, self.headline, f"Actions: {', '.join(self.actions)}"]
        for number, column in enumerate(self.columns, 1):
            lines += ["", f"Column {number}{', frozen' * column.frozen}: {column.name}", f"  {column.description}"]
            lines += [
                f"  {layer.name:<8}{layer.description:<34}{'x'.join(map(str, layer.output)):>10}"
                f"{layer.parameters:>12,}{'  with a lateral' * layer.has_lateral}"
                for layer in column.layers
            ]
        settings = ", ".join(f"{name}={value}" for name, value in self.origin.settings.items())
        sections = {
            "Transfer": self.origin.transfer.lines() if self.origin.transfer else [],
            "Settings": textwrap.wrap(settings, 100),
            f"Linear CKA against {self.against}": [
                f"{layer.name:<8}{figure(layer.cka, '.3f')}" for layer in self.layers if self.against
            ],
            "Each column's share": [
                f"{name:<8}" + "".join(f"{figure(share, '.0%'):>6}" for share in shares)
                for name, shares in (self.column_shares or {}).items()
            ],
        }
        for title, content in sections.items():
            lines += ["", f"{title}:", *(f"  {line}" for line in content)] if content else []
        lines.append("")
        if self.practice:
            lines.append(
                f"Practice's error is {figure(self.practice.error, '.3g')} times that of predicting no change."
            )
        return "\n".join([*lines, *([self.maze.verdict] if self.maze else []), *self.notes, f"Saved in {self.page}"])


def figure(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)
