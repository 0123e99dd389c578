"""Where the table is among the first lines of a text file or a sheet, and what its columns are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from latentwatch.core.errors import BadInput
from latentwatch.data.readers.options import ReadOptions
from latentwatch.data.schema.coerce import is_number
from latentwatch.data.schema.names import are_positions
from latentwatch.data.schema.schema import Schema

HEAD_LINES = 200

_VALUE = re.compile(r"\W*+\d[\W\deETZ]*|(?i:true|false)")  # a number, a date or a list, however it is spelled
_FRACTION = re.compile(r"[.,]\d*[1-9]")
_SAMPLED_ROWS = 30


class Line(NamedTuple):
    number: int  # from 1, as an editor or a spreadsheet counts
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells))

    @property
    def reach(self) -> int:
        """Its width without the empty cells at its end."""
        return next((end for end in range(len(self.cells), 0, -1) if self.cells[end - 1]), 0)


@dataclass(frozen=True, slots=True)
class TablePosition:
    width: int
    start: int  # the line of the first row
    header: list[str] | None
    names: dict[int, str | int]  # by position, for the columns that are read
    notes: list[str]
    spaced: bool = False  # a blank line follows each, as where lines end in CR CR LF


def is_value(cell: str) -> bool:
    return bool(_VALUE.fullmatch(cell))


def usual_width(lines: Sequence[Line]) -> tuple[int, int]:
    """The commonest number of fields, and how many lines have it."""
    widths = Counter(len(line.cells) for line in lines if any(cell.strip() for cell in line.cells))
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))


def ragged(line: int, fields: int, width: int) -> BadInput:
    return BadInput(f"line {line} has {fields} field{'s' * (fields != 1)}, and most lines have {width}")


def find_table(head: Sequence[Line], options: ReadOptions) -> TablePosition:
    lines = [line for number, cells in head if (line := Line(number, [cell.strip() for cell in cells])).filled]
    if options.header:
        lines = [line for line in lines if line.number >= options.header]
        if not lines or lines[0].number != options.header:
            raise BadInput(f"--header names line {options.header}, which is empty")
    if not lines:
        if not (options.every_line and (width := max((len(line.cells) for line in head), default=0))):
            raise BadInput("the table is empty")
        return TablePosition(width, 1, None, {position: position for position in range(width)}, [])
    table, spaced = _Table(lines), len(head) > 5 and not any(line.cells for line in head[1::2])
    if options.header is None:
        above_empty_rows = head[-1].number > lines[-1].number and len(head[-1].cells) > 1
        header = table.line_that_names(options.schema) or _guess_header(table, lines, options, above_empty_rows)
    else:
        header = lines[0] if options.header else None
    if header is None:
        start = (head[0] if options.every_line else table.first_row()).number
        instead = "go by position" if options.schema else "are x0, x1, ..."
        notes = [f"No line names the columns, so they {instead} (--header LINE overrides this)."]
        notes += [f"Skipped the lines above line {start}."] * (start > lines[0].number)
        return TablePosition(
            table.width, start, None, {position: position for position in range(table.width)}, notes, spaced
        )

    if header.cells[0] == "#" and len(header.cells) == table.width + 1:  # above numbers that spaces separate
        del header.cells[0]
    if header.reach > table.width or len(header.cells) < table.reach:
        raise ragged(header.number, len(header.cells), table.width)
    below = [line for line in lines if line.number > header.number]
    notes = [f"Skipped the lines above the header, which is line {header.number}."] * (header is not lines[0])
    start = next(line.number for line in [*head, Line(head[-1].number + 1, [])] if line.number > header.number)
    if len(below) > 5 and not options.every_line and table.holds_units(below[0]):
        notes.append(f"Skipped line {below[0].number}, which seems to hold units or a rule.")
        start = below[1].number
    cells = (header.cells + [""] * table.width)[: table.width]
    return TablePosition(table.width, start, cells, _names(cells, below), notes, spaced)


def _guess_header(table: "_Table", lines: list[Line], options: ReadOptions, above_empty_rows: bool) -> Line | None:
    if not options.every_line:
        return table.likely_header(options.schema)
    if options.schema and options.schema.named:
        # It names too few of the columns, unless it is a row with a category that is spelled like one.
        cells = lines[0].cells
        named = len(lines) > 1 and any(map(options.schema.own_name, cells)) and not any(map(is_value, cells))
        return lines[0] if named else None
    if len(lines) == 1:  # names may stand above rows in which everything is missing
        return lines[0] if above_empty_rows and not any(map(is_value, lines[0].cells)) and not options.schema else None
    return lines[0] if table.likely_header(options.schema) is lines[0] else None


def _names(header: list[str], below: list[Line]) -> dict[int, str | int]:
    names: dict[int, str | int] = {}
    for position, name in enumerate([header[0].removeprefix("# "), *header[1:]]):  # as numpy.savetxt writes it
        if name or any(line.cells[position : position + 1] not in ([], [""]) for line in below):
            names[position] = name or f"Unnamed: {position}"  # pandas writes its index under an empty name
    if len(header) > 1 and not header[0] and are_positions(header[1:]):  # and an array's columns under their positions
        names.pop(0, None)
    return names


class _Table:
    """What the later of the first lines, which are surely rows, say about the earlier."""

    def __init__(self, lines: list[Line]) -> None:
        self.width, _ = usual_width(lines)
        whole = [line for line in lines if len(line.cells) == self.width]
        self._lines, self._rows = lines, whole[len(whole) // 2 :][:_SAMPLED_ROWS]
        self.reach = max(line.reach for line in self._rows)
        self._half = max(line.filled for line in self._rows) / 2
        self._valued = []
        for position in range(self.reach):
            values, words = _tally([line.cells[position] for line in self._rows])
            if values > words:
                self._valued.append(position)

    def line_that_names(self, schema: Schema | None) -> Line | None:
        if schema is None or schema.image:
            return None
        known = [sum(schema.own_name(cell) is not None for cell in line.cells) for line in self._lines[:_SAMPLED_ROWS]]
        enough = max(known) > sum(column.monitored for column in schema.columns) / 2
        return self._lines[known.index(max(known))] if enough else None

    def likely_header(self, schema: Schema | None) -> Line | None:
        if not self._valued:
            first = self.first_row()
            below = [line for line in self._rows if line is not first]
            seen = [(cell, {line.cells[j] for line in below}) for j, cell in enumerate(first.cells[: self.width])]
            # A row's categories recur below it. Its id does not, and so has no say.
            recur = [cell in others for cell, others in seen if cell and (cell in others or len(others) < len(below))]
            return None if sum(recur) > len(recur) / 2 or (schema and not schema.named) else first
        candidates, run = [], 0
        for line, following in zip(self._lines, [*self._lines[1:], self._lines[-1]], strict=True):
            values, words = self._tally(line)
            labels = not run and self._holds_labels(line)
            if line.filled > self._half and (labels or words >= max(values, 1)):
                # A title, a row of groups or a row of units has fewer names than the header, or a gap below it.
                names = len({cell for cell in line.cells if cell and (labels or not is_value(cell))})
                candidates.append(((names, following.number == line.number + 1, -line.number), line))
                run = 0
            elif values and line.filled > self._half and (run := run + 1) == 3:
                break
        header = max(candidates)[1] if candidates else None
        return header if header and (len(header.cells) >= self.reach or header.filled > 2) else None

    def first_row(self) -> Line:
        rows = (
            line
            for line in self._lines
            if self._tally(line)[0] or (line.filled > self._half and line.reach <= self.width <= len(line.cells))
        )
        return next(rows, self._rows[0])

    def holds_units(self, line: Line) -> bool:
        """One word among numbers is more likely a fault in the first row, unless it is in brackets or alone."""
        values, words = self._tally(line)
        if not "".join(line.cells).strip("-="):
            return True
        bracketed = all(cell[0] in "([" for cell in line.cells if cell)
        alone = line.filled == 1 < self._half or len(self._valued) > 2
        return not values and (words > 1 or (words == 1 and (bracketed or alone)))

    def _tally(self, line: Line) -> tuple[int, int]:
        return _tally([line.cells[position] for position in self._valued if position < len(line.cells)])

    def _holds_labels(self, line: Line) -> bool:
        """Positions, years or wavelengths: rising whole numbers, which the rows below do not resemble."""
        valued = [position for position in self._valued if position < len(line.cells) and line.cells[position]]
        if not valued or not all(line.cells[j].isdecimal() and len(line.cells[j]) < 10 for j in valued):
            return False
        labels, below = [int(line.cells[j]) for j in valued], [row for row in self._rows if row is not line]
        cells = [row.cells[position] for position in valued for row in below if row.cells[position]]
        fractional = sum(bool(_FRACTION.search(cell)) for cell in cells) > 0.8 * len(cells)
        if not cells or labels != sorted(set(labels)):
            return fractional and are_positions(sorted(labels))
        if are_positions([cell for cell in line.cells if cell]):
            return fractional or len(labels) > 3
        years = {str(year) for year in range(1900, 2100)}
        dated = {str(label) for label in labels} <= years and sum(cell in years for cell in cells) < len(cells) / 4
        return len(labels) > 1 and (fractional or dated)


def _tally(cells: list[str]) -> tuple[int, int]:
    """How many cells are values, and how many are words. A missing value is neither."""
    others = [cell for cell in cells if not is_value(cell)]
    return len(cells) - len(others), sum(not is_number(cell) for cell in others)
