"""Cells of text, from a CSV file or a sheet, to rows: without blank lines, repeated headers, totals and footnotes."""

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
from latentwatch.data.schema.coerce import TOTALS
from latentwatch.data.schema.schema import Schema
from latentwatch.data.schema.tables import NO_LABELS, NO_NULL

_SURVEYED_BYTES = 1 << 18  # at a time; fixed, so that no decision depends on the size of a chunk
_TAIL_ROWS = 50
_LONGEST_GAP = 99  # more empty rows in succession are a feed that failed, and no spacing
_FEWEST_GAPS = 10  # fewer may be the space between the sections of a sheet, whatever their lengths
_COMMENT, _BLANK = -1, -2


def block_of(columns: Sequence[pa.Array], lines: ArrayLike, misfits: ArrayLike) -> pa.RecordBatch:
    """`misfits` has the number of fields of each line that has the wrong number, `_COMMENT`, `_BLANK` or 0."""
    trimmed = [pc.utf8_trim_whitespace(cells) for cells in columns]
    counts = [pa.array(np.asarray(numbers, np.int64)) for numbers in (lines, misfits)]
    return pa.record_batch([*trimmed, *counts], [*map(str, range(len(columns))), "line", "misfit"])


def block_of_lines(lines: Iterable[Line], width: int) -> pa.RecordBatch:
    rows, numbers, misfits, wrong = [], [], [], []
    for number, cells in lines:
        misfit = 0
        if len(cells) != width:
            if width > 1 and not "".join(cells).strip():
                continue
            if width > 1 and cells[0].startswith("#" if len(cells) == 1 else ("# ", "##")):
                misfit = _COMMENT
            elif not cells:
                misfit = _BLANK
            elif len(cells) < width or "".join(cells[width:]).strip():
                misfit = len(cells)
                wrong.append((number, misfit))
            if len(wrong) > _TAIL_ROWS:  # too many for footnotes
                raise ragged(*wrong[0], width)
            cells = (cells + [""] * width)[:width]
        rows.append(cells)
        numbers.append(number)
        misfits.append(misfit)
    columns = zip(*rows, strict=True) if rows else [()] * width
    return block_of([pa.array(cells, pa.large_string()) for cells in columns], numbers, misfits)


def grid_source(
    blocks: Callable[[int], Iterable[pa.RecordBatch]], layout: TablePosition, separator: str, options: ReadOptions
) -> ChunkReader:
    """`blocks` gives the lines from `layout.start` on, about so many bytes at a time."""
    notes = dict.fromkeys(layout.notes)
    has_failures = cache(lambda: _has_uneven_gaps(blocks(_SURVEYED_BYTES), layout.width))
    rows = partial(_rows, layout=layout, options=options, notes=notes, has_failures=has_failures)
    marks = find_marks(rows(blocks(_SURVEYED_BYTES)), layout.names, separator, options)

    def chunks() -> Iterator[pd.DataFrame]:
        for block in rows(blocks(options.chunk_bytes)):
            columns = [plain_numerals(block[j], marks[j]) if j in marks else block[j] for j in layout.names]
            cells = {j: pd.arrays.ArrowStringArray(column) for j, column in enumerate(columns)}
            frame = pd.DataFrame(cells, copy=False).set_axis(list(layout.names.values()), axis=1)
            frame.attrs = {NO_NULL: True, NO_LABELS: layout.header is None}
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
    layout: TablePosition,
    options: ReadOptions,
    notes: dict[str, None],
    has_failures: Callable[[], bool],
) -> Iterator[pa.RecordBatch]:
    """The end of each block waits for the next, since the last lines of a file may be no rows."""
    held, totals, fillers, tally = None, 0, _fillers(layout), _Tally()
    gaps = _Gaps(layout, options, tally, has_failures)
    for block in map(gaps.take_out, blocks):
        for kind, find in fillers.items():
            if (mask := find(block)).true_count:
                tally.add(f"Skipped line {{}}, which {kind}", block["line"].filter(mask).to_numpy())
                block = block.filter(pc.invert(mask))
        totals += pc.is_in(pc.utf8_lower(block[0]), pa.array(TOTALS, pa.large_string())).true_count
        if held is not None and len(held) > 2 * _TAIL_ROWS:
            yield from gaps.put_back(_checked(held[:-_TAIL_ROWS], layout))
            held = held[-_TAIL_ROWS:]
        held = block if held is None else pa.concat_batches([held, block])
    if held:
        if options.every_line:
            end = len(held) - (len(held) > 1 and totals == 1 and _ends_in_total(held, layout, options.schema))
        else:
            end = _end_of_table(held, layout, notes, lone_total=totals == 1)
        yield from gaps.put_back(_checked(held[:end], layout))
    yield from gaps.last(alone=not held)
    notes.update(dict.fromkeys(tally.notes()))


class _Tally:
    """For each remark, the first line that it is about, and how many there are."""

    def __init__(self) -> None:
        self._counts: dict[str, tuple[int, int]] = {}

    def add(self, remark: str, lines: np.ndarray) -> None:
        if len(lines):
            first, before = self._counts.get(remark, (int(lines[0]), 0))
            self._counts[remark] = first, before + len(lines)

    def notes(self) -> Iterator[str]:
        for remark, (first, count) in self._counts.items():
            yield f"{remark.format(first)}{f', and {count - 1:,} more like it' * (count > 1)}."


class _Gaps:
    """Lines without any value. Only what follows them tells rows of missing values from spacing or padding."""

    _SKIPPED = "Skipped line {}, which has no values"

    def __init__(
        self, layout: TablePosition, options: ReadOptions, tally: _Tally, has_failures: Callable[[], bool]
    ) -> None:
        self._width, self._is_request, self._tally = layout.width, options.every_line, tally
        self._is_spaced, self._has_failures = layout.spaced, has_failures
        self._empty_row = block_of_lines([Line(0, [""] * layout.width)], layout.width)
        self._lines = [np.empty(0, np.int64)]

    def take_out(self, block: pa.RecordBatch) -> pa.RecordBatch:
        """In a table of one column, a written "" is a row wherever it stands."""
        empty = pc.equal(block["misfit"], _BLANK) if self._width == 1 else _equal_to([""] * self._width, block)
        if not empty.true_count:
            return block
        self._lines.append(block["line"].filter(empty).to_numpy())
        return block.filter(pc.invert(empty))

    def put_back(self, block: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """The block, with the rows that belong above any of its own."""
        waiting, lines = np.concatenate(self._lines), block["line"].to_numpy()
        due, *self._lines = np.split(waiting, [np.searchsorted(waiting, lines[-1])])
        places = np.searchsorted(lines, due)
        are_rows = np.bincount(places)[places] > (self._longest_spacing() if len(due) else 0)
        self._tally.add(self._SKIPPED, due[~are_rows])
        self._tally.add("Read line {}, which has no values, as a row of missing values", due[are_rows])
        if are_rows.any():
            order = np.insert(np.arange(len(block)), places[are_rows], len(block))
            yield from self._pieces(pa.concat_batches([block, self._empty_row]), order)
        else:
            yield block

    def last(self, *, alone: bool) -> Iterator[pa.RecordBatch]:
        """Those at the end are a file's padding. In a request they are rows, except for blank lines below a row."""
        lines = np.concatenate(self._lines)
        if self._is_request and (alone or self._width > 1):
            yield from self._pieces(self._empty_row, np.zeros(len(lines), int))
        else:
            self._tally.add(self._SKIPPED, lines)

    def _longest_spacing(self) -> int:
        if self._width == 1:
            return int(self._is_spaced)
        return 0 if self._is_request or self._has_failures() else _LONGEST_GAP

    def _pieces(self, block: pa.RecordBatch, order: np.ndarray) -> Iterator[pa.RecordBatch]:
        step = len(block) + max(1, _SURVEYED_BYTES // self._width)
        return (block.take(order[start : start + step]) for start in range(0, len(order), step))


def _fillers(layout: TablePosition) -> dict[str, Callable[[pa.RecordBatch], pa.Array]]:
    """How to find each kind of line that is no row."""
    fillers: dict[str, Callable[[pa.RecordBatch], pa.Array]] = {
        "is a comment": lambda block: pc.equal(block["misfit"], _COMMENT)
    }
    if layout.width > 1 and layout.header and not all(map(is_value, layout.header)):  # as after `cat *.csv`
        fillers["repeats the header"] = partial(_equal_to, layout.header)
    return fillers


def _equal_to(cells: list[str], block: pa.RecordBatch) -> pa.Array:
    same = pc.equal(block["misfit"], 0)
    for position, cell in enumerate(cells):
        if not (same := pc.and_(same, pc.equal(block[position], cell))).true_count:
            break
    return same


def _checked(block: pa.RecordBatch, layout: TablePosition) -> pa.RecordBatch:
    for row in np.flatnonzero(block["misfit"])[:1]:
        raise ragged(block["line"][row].as_py(), block["misfit"][row].as_py(), layout.width)
    return block


def _ends_in_total(block: pa.RecordBatch, layout: TablePosition, schema: Schema | None) -> bool:
    """Only where the word cannot be a row's category."""
    if schema is None or layout.header is None or schema.own_name(layout.header[0]) in schema.categorical:
        return False
    return block[0][-1].as_py().lower() in TOTALS


def _end_of_table(block: pa.RecordBatch, layout: TablePosition, notes: dict[str, None], *, lone_total: bool) -> int:
    lines = block["line"].to_numpy()
    for row in range(len(block) - 1, max(0, len(block) - _TAIL_ROWS), -1):
        *cells, line, misfit = (column[row].as_py() for column in block.columns)
        filled, apart = [cell for cell in cells if cell], line > lines[row - 1] + 1
        worded = not any(map(is_value, filled))
        lone = layout.width > 2 and filled == cells[:1] and (apart or ": " in cells[0] or cells[0].count(" ") > 2)
        if lone_total and cells[0].lower() in TOTALS and layout.width > 1:
            notes[f"Skipped line {line}, which is a total."] = None
        elif (misfit and (apart or worded)) or (lone and worded):
            notes[f"Skipped line {line}, which is a note below the table."] = None
        else:
            return row + 1
    return max(1, len(block) - _TAIL_ROWS + 1)
