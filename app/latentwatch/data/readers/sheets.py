"""Read a sheet of a workbook as text, by the same rules as CSV."""

import datetime
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import pyarrow as pa
from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from latentwatch.core.errors import BadInput, option
from latentwatch.data.readers.csv.header_detection import HEAD_LINES, Line, find_table
from latentwatch.data.readers.csv.row_filter import block_of_lines, read_blocks
from latentwatch.data.readers.options import ChunkReader, ReadOptions
from latentwatch.data.schema.names import normalize_name

_NOTES_ROWS = 20  # Chosen by hand. Beside a longer sheet, one with at most this many rows is a cover or a legend.


def read_workbook(path: Path, options: ReadOptions) -> ChunkReader:
    """Read the sheet that the user named, or the only sheet that holds a table."""
    with path.open("rb") as file:
        workbook = CalamineWorkbook.from_filelike(file)
        sheet = _choose(workbook, options.sheet)

    def lines(start: int) -> Iterator[Line]:
        for number, cells in enumerate(sheet.iter_rows() if sheet.height else (), 1):
            if number >= start:
                yield Line(number, [_text(cell, options.decimal) for cell in cells])

    table = find_table(list(islice(lines(options.header or 1), HEAD_LINES)), options)
    if len(workbook.sheet_names) > 1:
        table.notes.append(f"Read the sheet {sheet.name!r}.")

    def blocks(size: int) -> Iterator[pa.RecordBatch]:
        rest = lines(table.start)
        while some := list(islice(rest, max(1, size // (16 * table.width)))):
            yield block_of_lines(some, table.width)

    return read_blocks(blocks, table, ",", options)


def _choose(workbook: CalamineWorkbook, wanted: str | None) -> CalamineSheet:
    worksheets = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    if wanted is None:
        names = [sheet.name for sheet in worksheets if sheet.visible == SheetVisibleEnum.Visible]
    else:
        names = [sheet.name for sheet in worksheets if normalize_name(sheet.name) == normalize_name(wanted)]
    sheets = [workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    tables = [s for s in sheets if s.height > _NOTES_ROWS] or [s for s in sheets if s.height] or sheets[:1]
    if len(tables) != 1:
        listed = ", ".join(repr(sheet.name) for sheet in tables or worksheets)
        raise BadInput(f"it has the sheets {listed}; pick one with " + option("sheet"))
    return tables[0]


def _text(cell: object, decimal: str | None) -> str:
    if isinstance(cell, datetime.timedelta):
        cell = cell.total_seconds()
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    if decimal == "comma":  # The option is for numbers stored as text, so real numbers must be written in the same way.
        return text.replace(".", ",")
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text  # Unlike 1.234, 1.2340 is not ambiguous.
