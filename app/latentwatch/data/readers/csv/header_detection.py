"""Find the header and the first row of a table among the first lines of a text file or a sheet.

The thresholds and sample sizes were chosen by hand. The option `header` overrides a wrong guess.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from latentwatch.core.errors import BadInput, option
from latentwatch.core.plurals import plural
from latentwatch.data.readers.options import ReadOptions
from latentwatch.data.schema import Schema
from latentwatch.data.schema.coerce import is_number
from latentwatch.data.schema.names import are_positions

HEAD_LINES = 200

_VALUE = re.compile(r"\W*+\d[\W\deETZ]*|(?i:true|false)")  # This matches a number, a date or a list.
_FRACTION = re.compile(r"[.,]\d*[1-9]")
_SAMPLED_ROWS = 30


class Line(NamedTuple):
    """A line's number, counted from 1 as in an editor, and its cells."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """Return the number of cells that are not empty."""
        return sum(map(bool, self.cells))

    @property
    def reach(self) -> int:
        """Return the line's width without the empty cells at its end."""
        return next((end for end in range(len(self.cells), 0, -1) if self.cells[end - 1]), 0)


@dataclass(frozen=True, slots=True)
class TablePosition:
    """Where a table is in its file, and what its columns are called.

    Attributes:
        width: The number of fields in a row.
        start: The line of the first row.
        header: The cells of the header, or None if there is none.
        names: The name of each column that is read, by position.
        notes: Sentences about the lines that were skipped.
        spaced: A blank line follows every line, as when lines end in CR CR LF.
    """

    width: int
    start: int
    header: list[str] | None
    names: dict[int, str | int]
    notes: list[str]
    spaced: bool = False


def is_value(cell: str) -> bool:
    """Tell whether a cell looks like data, such as a number or a date, rather than like a name."""
    return bool(_VALUE.fullmatch(cell))


def usual_width(lines: Sequence[Line]) -> tuple[int, int]:
    """Return the most common number of fields, and how many lines have it."""
    widths = Counter(len(line.cells) for line in lines if any(cell.strip() for cell in line.cells))
    return max(widths.items(), key=lambda item: (item[1], item[0]), default=(0, 0))


def ragged(line: int, fields: int, width: int) -> BadInput:
    """Return the error for a line with the wrong number of fields."""
    return BadInput(f"line {line} has {plural(fields, 'field')}, and most lines have {width}")


def find_table(head: Sequence[Line], options: ReadOptions) -> TablePosition:
    """Find the table in the first lines of a file."""
    lines = [line for number, cells in head if (line := Line(number, [cell.strip() for cell in cells])).filled]
    if options.header:
        lines = [line for line in lines if line.number >= options.header]
        if not lines or lines[0].number != options.header:
            raise BadInput(option("header") + f" names line {options.header}, which is empty")
    if not lines:
        if not (options.every_line and (width := max((len(line.cells) for line in head), default=0))):
            raise BadInput("the table is empty")
        return TablePosition(width, 1, None, dict(enumerate(range(width))), [])
    sample, spaced = _LineSample(lines), len(head) > 5 and not any(line.cells for line in head[1::2])
    if options.header is None:
        above_empty_rows = head[-1].number > lines[-1].number and len(head[-1].cells) > 1
        header = sample.line_that_names(options.schema) or _guess_header(sample, lines, options, above_empty_rows)
    else:
        header = lines[0] if options.header else None
    if header is None:
        start = (head[0] if options.every_line else sample.first_row()).number
        instead = "go by position" if options.schema else "are x0, x1, ..."
        notes = [f"No line names the columns, so they {instead} (" + option("header") + " overrides this)."]
        if start > lines[0].number:
            notes.append(f"Skipped the lines above line {start}.")
        return TablePosition(sample.width, start, None, dict(enumerate(range(sample.width))), notes, spaced)

    if header.cells[0] == "#" and len(header.cells) == sample.width + 1:  # numpy.savetxt starts its header with "# ".
        del header.cells[0]
    if header.reach > sample.width or len(header.cells) < sample.reach:
        raise ragged(header.number, len(header.cells), sample.width)
    below = [line for line in lines if line.number > header.number]
    notes = [] if header is lines[0] else [f"Skipped the lines above the header, which is line {header.number}."]
    start = next(line.number for line in [*head, Line(head[-1].number + 1, [])] if line.number > header.number)
    if len(below) > 5 and not options.every_line and sample.holds_units(below[0]):
        notes.append(f"Skipped line {below[0].number}, which seems to hold units or a rule.")
        start = below[1].number
    cells = (header.cells + [""] * sample.width)[: sample.width]
    return TablePosition(sample.width, start, cells, _names(cells, below), notes, spaced)


def _guess_header(
    sample: "_LineSample", lines: list[Line], options: ReadOptions, above_empty_rows: bool
) -> Line | None:
    if not options.every_line:
        return sample.likely_header(options.schema)
    if options.schema and options.schema.named:
        # This is a header that lacks columns, unless it is a row with a category that equals a name.
        cells = lines[0].cells
        named = len(lines) > 1 and any(map(options.schema.own_name, cells)) and not any(map(is_value, cells))
        return lines[0] if named else None
    if len(lines) == 1:  # A header may be above rows in which every value is missing.
        return lines[0] if above_empty_rows and not any(map(is_value, lines[0].cells)) and not options.schema else None
    return lines[0] if sample.likely_header(options.schema) is lines[0] else None


def _names(header: list[str], below: list[Line]) -> dict[int, str | int]:
    names: dict[int, str | int] = {}
    for position, name in enumerate([header[0].removeprefix("# "), *header[1:]]):  # numpy.savetxt adds "# ".
        if name or any(line.cells[position : position + 1] not in ([], [""]) for line in below):
            names[position] = name or f"Unnamed: {position}"  # pandas writes its index under an empty name.
    # This is pandas' index beside its default labels.
    if len(header) > 1 and not header[0] and are_positions(header[1:]):
        names.pop(0, None)
    return names


class _LineSample:
    """A sample of lines that are certainly rows, against which the earlier lines are judged."""

    def __init__(self, lines: list[Line]) -> None:
        self.width, _ = usual_width(lines)
        whole = [line for line in lines if len(line.cells) == self.width]
        self._lines, self._rows = lines, whole[len(whole) // 2 :][:_SAMPLED_ROWS]
        self.reach = max(line.reach for line in self._rows)
        self._half = max(line.filled for line in self._rows) / 2
        self._valued = []
        for position in range(self.reach):
            values, words = _count_values_and_words([line.cells[position] for line in self._rows])
            if values > words:
                self._valued.append(position)

    def line_that_names(self, schema: Schema | None) -> Line | None:
        """Return the line that names more than half of the schema's monitored columns, if there is one."""
        if schema is None or schema.image:
            return None
        known = [sum(schema.own_name(cell) is not None for cell in line.cells) for line in self._lines[:_SAMPLED_ROWS]]
        enough = max(known) > sum(column.monitored for column in schema.columns) / 2
        return self._lines[known.index(max(known))] if enough else None

    def likely_header(self, schema: Schema | None) -> Line | None:
        """Return the line that looks most like a header, or None if all of them look like rows."""
        if not self._valued:
            first = self.first_row()
            below = [line for line in self._rows if line is not first]
            seen = [(cell, {line.cells[j] for line in below}) for j, cell in enumerate(first.cells[: self.width])]
            # A row's categories recur below it. Columns of ids never recur, so they are not counted.
            recur = [cell in others for cell, others in seen if cell and (cell in others or len(others) < len(below))]
            return None if sum(recur) > len(recur) / 2 or (schema and not schema.named) else first
        candidates, run = [], 0
        for line, following in zip(self._lines, [*self._lines[1:], self._lines[-1]], strict=True):
            values, words = self._count_values_and_words(line)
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
        """Return the first line that looks like part of the table."""
        rows = (
            line
            for line in self._lines
            if self._count_values_and_words(line)[0]
            or (line.filled > self._half and line.reach <= self.width <= len(line.cells))
        )
        return next(rows, self._rows[0])

    def holds_units(self, line: Line) -> bool:
        """Tell whether the line below the header holds units or a rule such as "----".

        A single word among numbers is more likely an error in the first row, unless it is in brackets or alone.
        """
        values, words = self._count_values_and_words(line)
        if not "".join(line.cells).strip("-="):
            return True
        bracketed = all(cell[0] in "([" for cell in line.cells if cell)
        alone = line.filled == 1 < self._half or len(self._valued) > 2
        return not values and (words > 1 or (words == 1 and (bracketed or alone)))

    def _count_values_and_words(self, line: Line) -> tuple[int, int]:
        return _count_values_and_words(
            [line.cells[position] for position in self._valued if position < len(line.cells)]
        )

    def _holds_labels(self, line: Line) -> bool:
        """Tell whether a line holds numeric labels such as years: rising whole numbers, unlike the rows below."""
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


def _count_values_and_words(cells: list[str]) -> tuple[int, int]:
    """Count the cells that are values and those that are words. A missing value is neither."""
    others = [cell for cell in cells if not is_value(cell)]
    return len(cells) - len(others), sum(not is_number(cell) for cell in others)
