"""Turn the lines of a CSV file or a sheet into rows, without blank lines, repeated headers, totals and footnotes.

The limits below were chosen by hand. They decide when lines are formatting and when they are data.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from latentwatch.data.readers.csv.header_detection import Line, TablePosition, is_value, ragged
from latentwatch.data.readers.csv.number_format import find_marks, plain_numerals
from latentwatch.data.readers.options import ChunkReader, ReadOptions
from latentwatch.data.schema import Schema
from latentwatch.data.schema.coerce import TOTALS
from latentwatch.data.schema.tables import NO_LABELS, NO_NULL

_SURVEYED_BYTES = 1 << 18  # Detection reads this much at a time, so that it does not depend on the size of a chunk.
_TAIL_ROWS = 50  # A table has at most this many lines of totals and footnotes below it.
_LONGEST_GAP = 99  # A longer run of empty rows comes from a failed feed, and is not spacing.
_FEWEST_GAPS = 10  # Fewer runs than this may be the spaces between the sections of a sheet.
_COMMENT, _BLANK = -1, -2


def block_of(columns: Sequence[pa.Array], lines: ArrayLike, defects: ArrayLike) -> pa.RecordBatch:
    """Return a block: the trimmed columns of some lines, followed by the columns "line" and "defect".

    A line's defect is 0 for a regular line, `_COMMENT`, `_BLANK`, or its number of fields if that is wrong.
    """
    trimmed = [pc.utf8_trim_whitespace(cells) for cells in columns]
    counts = [pa.array(np.asarray(numbers, np.int64)) for numbers in (lines, defects)]
    return pa.record_batch([*trimmed, *counts], [*map(str, range(len(columns))), "line", "defect"])


def block_of_lines(lines: Iterable[Line], width: int) -> pa.RecordBatch:
    """Return a block of these lines, each padded or cut to `width` cells."""
    rows, numbers, defects, wrong = [], [], [], []
    for number, cells in lines:
        defect = 0
        if len(cells) != width:
            if width > 1 and not "".join(cells).strip():
                continue
            if width > 1 and cells[0].startswith("#" if len(cells) == 1 else ("# ", "##")):
                defect = _COMMENT
            elif not cells:
                defect = _BLANK
            elif len(cells) < width or "".join(cells[width:]).strip():
                defect = len(cells)
                wrong.append((number, defect))
            if len(wrong) > _TAIL_ROWS:  # These are too many to be footnotes.
                raise ragged(*wrong[0], width)
            cells = (cells + [""] * width)[:width]
        rows.append(cells)
        numbers.append(number)
        defects.append(defect)
    columns = zip(*rows, strict=True) if rows else [()] * width
    return block_of([pa.array(cells, pa.large_string()) for cells in columns], numbers, defects)


def read_blocks(
    blocks: Callable[[int], Iterable[pa.RecordBatch]], table: TablePosition, separator: str, options: ReadOptions
) -> ChunkReader:
    """Return a reader of the table's rows.

    `blocks(size)` must yield the lines from the table's first row on, in blocks of about `size` bytes.
    """
    notes = dict.fromkeys(table.notes)
    has_failures = cache(lambda: _has_uneven_gaps(blocks(_SURVEYED_BYTES), table.width))
    rows = partial(_rows, table=table, options=options, notes=notes, has_failures=has_failures)
    marks = find_marks(rows(blocks(_SURVEYED_BYTES)), table.names, separator, options)

    def chunks() -> Iterator[pd.DataFrame]:
        for block in rows(blocks(options.chunk_bytes)):
            columns = [plain_numerals(block[j], marks[j]) if j in marks else block[j] for j in table.names]
            cells = {j: pd.arrays.ArrowStringArray(column) for j, column in enumerate(columns)}
            frame = pd.DataFrame(cells, copy=False).set_axis(list(table.names.values()), axis=1)
            frame.attrs = {NO_NULL: True, NO_LABELS: table.header is None}
            yield frame

    return ChunkReader(chunks, notes)


def _has_uneven_gaps(blocks: Iterable[pa.RecordBatch], width: int) -> bool:
    """Tell whether empty rows come in many runs of several lengths, as failures do. Spacing has one length."""
    lengths: set[int] = set()
    count = run = 0
    for block in blocks:
        is_empty = _equal_to([""] * width, block).to_numpy(zero_copy_only=False)
        bounds = np.concatenate([[-1 - run], np.flatnonzero(~is_empty), [len(block)]])
        *closed, run = (np.diff(bounds) - 1).tolist()
        count += sum(map(bool, closed))
        lengths.update(filter(None, closed))
        if count >= _FEWEST_GAPS and len(lengths) > 1:
            return True
    return False


def _rows(
    blocks: Iterable[pa.RecordBatch],
    table: TablePosition,
    options: ReadOptions,
    notes: dict[str, None],
    has_failures: Callable[[], bool],
) -> Iterator[pa.RecordBatch]:
    """Yield blocks that hold only rows. The end of each block is held back, in case it is the file's footnotes."""
    held, totals, finders, line_notes = None, 0, _non_row_finders(table), _LineNotes()
    empty_lines = _EmptyLines(table, options, line_notes, has_failures)
    for block in map(empty_lines.remove, blocks):
        for kind, find in finders.items():
            if (mask := find(block)).true_count:
                line_notes.add(f"Skipped line {{}}, which {kind}", block["line"].filter(mask).to_numpy())
                block = block.filter(pc.invert(mask))
        totals += pc.is_in(pc.utf8_lower(block[0]), pa.array(TOTALS, pa.large_string())).true_count
        if held is not None and len(held) > 2 * _TAIL_ROWS:
            yield from empty_lines.restore(_checked(held[:-_TAIL_ROWS], table))
            held = held[-_TAIL_ROWS:]
        held = block if held is None else pa.concat_batches([held, block])
    if held:
        if options.every_line:
            end = len(held) - (len(held) > 1 and totals == 1 and _ends_in_total(held, table, options.schema))
        else:
            end = _end_of_table(held, table, notes, lone_total=totals == 1)
        yield from empty_lines.restore(_checked(held[:end], table))
    yield from empty_lines.last(alone=not held)
    notes.update(dict.fromkeys(line_notes.notes()))


class _LineNotes:
    """Notes about lines. Each is kept with the first line that it applies to, and the number of such lines."""

    def __init__(self) -> None:
        self._counts: dict[str, tuple[int, int]] = {}

    def add(self, remark: str, lines: np.ndarray) -> None:
        """Record that a remark, which has {} for a line's number, applies to these lines."""
        if len(lines):
            first, before = self._counts.get(remark, (int(lines[0]), 0))
            self._counts[remark] = first, before + len(lines)

    def notes(self) -> Iterator[str]:
        """Yield one sentence for each remark."""
        for remark, (first, count) in self._counts.items():
            yield remark.format(first) + (f", and {count - 1:,} more like it." if count > 1 else ".")


class _EmptyLines:
    """Lines that have no values. The lines after them show whether they are rows of missing values or spacing."""

    _SKIPPED = "Skipped line {}, which has no values"

    def __init__(
        self, table: TablePosition, options: ReadOptions, line_notes: _LineNotes, has_failures: Callable[[], bool]
    ) -> None:
        self._width, self._is_request, self._line_notes = table.width, options.every_line, line_notes
        self._is_spaced, self._has_failures = table.spaced, has_failures
        self._empty_row = block_of_lines([Line(0, [""] * table.width)], table.width)
        self._lines = [np.empty(0, np.int64)]

    def remove(self, block: pa.RecordBatch) -> pa.RecordBatch:
        """Remove the empty lines from a block and remember them. In a table of one column, "" is always a row."""
        empty = pc.equal(block["defect"], _BLANK) if self._width == 1 else _equal_to([""] * self._width, block)
        if not empty.true_count:
            return block
        self._lines.append(block["line"].filter(empty).to_numpy())
        return block.filter(pc.invert(empty))

    def restore(self, block: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Yield the block with those remembered lines restored that are rows of missing values."""
        waiting, lines = np.concatenate(self._lines), block["line"].to_numpy()
        due, *self._lines = np.split(waiting, [np.searchsorted(waiting, lines[-1])])
        places = np.searchsorted(lines, due)
        are_rows = np.bincount(places)[places] > (self._longest_spacing() if len(due) else 0)
        self._line_notes.add(self._SKIPPED, due[~are_rows])
        self._line_notes.add("Read line {}, which has no values, as a row of missing values", due[are_rows])
        if are_rows.any():
            order = np.insert(np.arange(len(block)), places[are_rows], len(block))
            yield from self._pieces(pa.concat_batches([block, self._empty_row]), order)
        else:
            yield block

    def last(self, *, alone: bool) -> Iterator[pa.RecordBatch]:
        """Handle the empty lines at the end. In a file they are padding.

        In a request they are rows, except for blank lines below the rows of a single column.
        """
        lines = np.concatenate(self._lines)
        if self._is_request and (alone or self._width > 1):
            yield from self._pieces(self._empty_row, np.zeros(len(lines), int))
        else:
            self._line_notes.add(self._SKIPPED, lines)

    def _longest_spacing(self) -> int:
        if self._width == 1:
            return int(self._is_spaced)
        return 0 if self._is_request or self._has_failures() else _LONGEST_GAP

    def _pieces(self, block: pa.RecordBatch, order: np.ndarray) -> Iterator[pa.RecordBatch]:
        step = len(block) + max(1, _SURVEYED_BYTES // self._width)
        return (block.take(order[start : start + step]) for start in range(0, len(order), step))


def _non_row_finders(table: TablePosition) -> dict[str, Callable[[pa.RecordBatch], pa.Array]]:
    """Return a function that finds each kind of line that is not a row."""
    finders: dict[str, Callable[[pa.RecordBatch], pa.Array]] = {
        "is a comment": lambda block: pc.equal(block["defect"], _COMMENT)
    }
    if table.width > 1 and table.header and not all(map(is_value, table.header)):  # `cat *.csv` repeats it.
        finders["repeats the header"] = partial(_equal_to, table.header)
    return finders


def _equal_to(cells: list[str], block: pa.RecordBatch) -> pa.Array:
    same = pc.equal(block["defect"], 0)
    for position, cell in enumerate(cells):
        if not (same := pc.and_(same, pc.equal(block[position], cell))).true_count:
            break
    return same


def _checked(block: pa.RecordBatch, table: TablePosition) -> pa.RecordBatch:
    for row in np.flatnonzero(block["defect"])[:1]:
        raise ragged(block["line"][row].as_py(), block["defect"][row].as_py(), table.width)
    return block


def _ends_in_total(block: pa.RecordBatch, table: TablePosition, schema: Schema | None) -> bool:
    """Tell whether the last line is a total. It is not if its first word could be a row's category."""
    if schema is None or table.header is None or schema.own_name(table.header[0]) in schema.categorical:
        return False
    return block[0][-1].as_py().lower() in TOTALS


def _end_of_table(block: pa.RecordBatch, table: TablePosition, notes: dict[str, None], *, lone_total: bool) -> int:
    """Return the number of rows in the last block that come before any totals and footnotes."""
    lines = block["line"].to_numpy()
    for row in range(len(block) - 1, max(0, len(block) - _TAIL_ROWS), -1):
        *cells, line, defect = (column[row].as_py() for column in block.columns)
        filled, apart = [cell for cell in cells if cell], line > lines[row - 1] + 1
        worded = not any(map(is_value, filled))
        lone = table.width > 2 and filled == cells[:1] and (apart or ": " in cells[0] or cells[0].count(" ") > 2)
        if lone_total and cells[0].lower() in TOTALS and table.width > 1:
            notes[f"Skipped line {line}, which is a total."] = None
        elif (defect and (apart or worded)) or (lone and worded):
            notes[f"Skipped line {line}, which is a note below the table."] = None
        else:
            return row + 1
    return max(1, len(block) - _TAIL_ROWS + 1)
