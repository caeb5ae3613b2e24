"""Maze layouts: drawn as text, or generated from a seed."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from headstart.errors import UsageError

Cell = tuple[int, int]

MOVES: dict[str, Cell] = {"LEFT": (0, -1), "RIGHT": (0, 1), "UP": (-1, 0), "DOWN": (1, 0)}
MAX_SIDE = 64
WALL_SHARE = 0.25


@dataclass(frozen=True)
class Layout:
    """Cells are (row, column), counted from the top left."""

    height: int
    width: int
    walls: frozenset[Cell]
    start: Cell
    goal: Cell

    def is_free(self, cell: Cell) -> bool:
        return 0 <= cell[0] < self.height and 0 <= cell[1] < self.width and cell not in self.walls

    def neighbours(self, cell: Cell) -> Iterator[Cell]:
        return filter(self.is_free, ((cell[0] + down, cell[1] + right) for down, right in MOVES.values()))

    def shortest_path(self) -> int | None:
        """The fewest moves from start to goal, if there is a way."""
        moves = {self.start: 0}
        frontier = deque([self.start])
        while frontier:
            cell = frontier.popleft()
            for neighbour in self.neighbours(cell):
                if neighbour not in moves:
                    moves[neighbour] = moves[cell] + 1
                    frontier.append(neighbour)
        return moves.get(self.goal)

    def with_ends(self, start: Any, goal: Any) -> Self:
        """This layout with its start or goal moved, checked to be solvable."""
        moved = replace(self, start=_cell("start", start, self.start), goal=_cell("goal", goal, self.goal))
        for name, cell in (("start", moved.start), ("goal", moved.goal)):
            if not self.is_free(cell):
                raise UsageError(f"The {name} {cell} is a wall or lies outside the {self.height}x{self.width} maze.")
        if moved.start == moved.goal:
            raise UsageError(f"The maze's start and goal are both {moved.start}. Move one.")
        if moved.shortest_path() is None:
            raise UsageError(f"The maze has no path from its start {moved.start} to its goal {moved.goal}.")
        return moved


def clean_drawing(drawing: str) -> str:
    return "\n".join(row for _, row in _numbered_rows(drawing))


def parse_drawing(drawing: str, origin: str = "The maze drawing") -> Layout:
    """One line a row: `S` start, `G` goal, `#` wall, `.` floor."""
    rows = _numbered_rows(drawing)
    if not rows:
        raise UsageError(f"{origin} is empty. Draw rows of S (start), G (goal), # (wall) and . (floor).")
    width = len(rows[0][1])
    _check_size(len(rows), width)
    cells: dict[str, list[Cell]] = {symbol: [] for symbol in "SG#."}
    for row, (line, text) in enumerate(rows):
        for column, symbol in enumerate(text):
            if symbol not in cells:
                raise UsageError(f"{origin} has {symbol!r} on line {line}. Use only S, G, # (wall) and . (floor).")
            cells[symbol].append((row, column))
        if len(text) != width:
            raise UsageError(f"{origin} has {len(text)} cells on line {line}, but {width} on its first row.")
    for symbol in "SG":
        if len(cells[symbol]) != 1:
            raise UsageError(f"{origin} needs exactly one {symbol}, and has {len(cells[symbol])}.")
    return Layout(len(rows), width, frozenset(cells["#"]), cells["S"][0], cells["G"][0])


def generate(size: Any, seed: Any, start: Any = None, goal: Any = None) -> Layout:
    """Scatter walls over a square until the goal can be reached."""
    if not (isinstance(size, int) and isinstance(seed, int) and size >= 2 and seed >= 0):
        raise UsageError(f"A maze needs a whole size from 2 and a whole seed from 0, not {size!r} and {seed!r}.")
    _check_size(size, size)
    empty = Layout(size, size, frozenset(), (0, 0), (size - 1, size - 1)).with_ends(start, goal)
    rng = np.random.default_rng(seed)
    while True:
        walls = {(int(row), int(column)) for row, column in np.argwhere(rng.random((size, size)) < WALL_SHARE)}
        layout = replace(empty, walls=frozenset(walls - {empty.start, empty.goal}))
        if layout.shortest_path() is not None:
            return layout


def _numbered_rows(drawing: str) -> list[tuple[int, str]]:
    return [(number, line.strip()) for number, line in enumerate(drawing.splitlines(), 1) if line.strip()]


def _check_size(height: int, width: int) -> None:
    if max(height, width) > MAX_SIDE:
        raise UsageError(f"A maze may be at most {MAX_SIDE}x{MAX_SIDE}, and this one is {height}x{width}.")


def _cell(name: str, value: Any, default: Cell) -> Cell:
    match value:
        case None:
            return default
        case (int(row), int(column)):
            return row, column
    raise UsageError(f"Give the maze's {name} as ROW,COLUMN, counted from 0, not {value!r}.")
