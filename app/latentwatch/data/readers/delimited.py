"""CSV, TSV and their kin."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import TextIO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from latentwatch.core.errors import BadInput, TooLarge
from latentwatch.data.readers.byte_source import TextSource
from latentwatch.data.readers.header_detection import HEAD_LINES, Line, find_table, is_value, usual_width
from latentwatch.data.readers.options import NO_LABELS, ChunkReader, ReadOptions
from latentwatch.data.readers.row_filter import block_of, block_of_lines, grid_source
from latentwatch.data.schema.columns import Schema, are_positions
from latentwatch.data.schema.units import NUMERAL

MAX_FIELDS = 20_000
MAX_BODY_CELLS = 8_000_000

_SEPARATORS = "\t;,|"
_LEAST_LINES = 256  # in a block, or a wide file would spend its time on the overhead of each column

csv.field_size_limit(max(csv.field_size_limit(), 1 << 22))  # a cell may hold an embedding


def rows_from_text(body: bytes, schema: Schema | None = None) -> tuple[list[str], list[list[str]]]:
    """Read a request's body, which is UTF-8. Return the columns' names, if it has a header, and the rows."""
    names: list[str] = []
    rows: list[list[str]] = []
    reading = ReadOptions(schema=schema, every_line=True)
    try:
        for chunk in read_delimited(TextSource(lambda: io.BytesIO(body), "utf-8"), reading).chunks():
            if (len(rows) + len(chunk)) * chunk.shape[1] > MAX_BODY_CELLS:
                raise TooLarge(f"a request may have {MAX_BODY_CELLS:,} cells; send the rows in several requests")
            names = [] if chunk.attrs[NO_LABELS] else list(map(str, chunk.columns))
            rows += chunk.to_numpy(object).tolist()
    except (UnicodeError, csv.Error) as error:
        raise BadInput(f"the body is not CSV: {error}") from None
    return [] if are_positions(names) and not (schema and schema.goes_by_name(names)) else names, rows


def read_delimited(text: TextSource, reading: ReadOptions) -> ChunkReader:
    with text.open() as file:
        skipped = sum(1 for _ in islice(file, max(0, (reading.header or 0) - 1)))
        head = list(islice(file, HEAD_LINES))
    separator = _find_separator(head, reading)
    records = _split(head, separator, skipped + 1)
    if (widest := max((len(record.cells) for record in records), default=0)) > MAX_FIELDS:
        raise TooLarge(f"a line may have {MAX_FIELDS:,} fields, and one has {widest:,}")
    layout = find_table(records, reading)
    least_bytes = _LEAST_LINES * min(map(len, head[len(head) // 2 :])) if layout.width > 100 else 0

    def blocks(size: int) -> Iterator[pa.RecordBatch]:
        with text.open() as file:
            first = 1 + sum(1 for _ in islice(file, layout.start - 1))
            while lines := file.readlines(max(size, least_bytes)):
                block = _parse_regular(lines, separator, layout.width, first)
                if block is None:
                    block = block_of_lines(_split(lines, separator, first, file), layout.width)
                first += len(lines)
                yield block

    return grid_source(blocks, layout, separator, reading)


def _find_separator(head: list[str], reading: ReadOptions) -> str:
    """The one that splits lines most evenly. csv.Sniffer is misled by titles and by decimal commas."""
    first, *rest = [line.strip() for line in head if line.strip()] or [""]
    if rest and all(any(re.match(pattern, line) for pattern in NUMERAL.values()) for line in rest):
        named = not is_value(first) and not re.search(f"[{_SEPARATORS}]", first)
        if (named or reading.decimal == "comma") and any("," in line for line in rest):
            return ";"  # one column, whose commas are within its numbers
    evenness = {}
    for separator in _SEPARATORS:
        if any(separator in line for line in head):
            width, count = usual_width(_split(head, separator, 1))
            if width > 1:
                evenness[separator] = count
    if evenness:
        return max(evenness, key=evenness.__getitem__)
    words = (rest or [first])[-1].split()
    spaced = len(first.split()) >= len(words) > 1 and sum(map(is_value, words)) > len(words) / 2
    return " " if spaced else ","


def _split(lines: list[str], separator: str, first: int, rest: TextIO | None = None) -> list[Line]:
    """The records that start in `lines`. What the last one needs of `rest` is added to `lines`."""

    def further() -> Iterator[str]:
        for line in rest or ():
            lines.append(line)
            yield line

    reader = csv.reader(chain(lines[:], further()), delimiter=separator, skipinitialspace=True)
    records, done, count = [], 0, len(lines)
    try:
        while done < count:
            records.append(Line(first + done, next(reader)))
            if rest and reader.line_num > done + 1:
                # A quote that is never closed would swallow the rows below it into one cell.
                next(csv.reader(lines[done : reader.line_num], reader.dialect, strict=True))
            done = reader.line_num
    except csv.Error:
        raise BadInput(f"line {first + done} opens a quote that is not closed properly") from None
    return records


def _parse_regular(lines: list[str], separator: str, width: int, first: int) -> pa.RecordBatch | None:
    """Several times quicker than `_split`, but only for lines that are one whole row each."""
    text = "".join(lines)
    if separator == " " or ('"' in text and (lines[-1].count('"') % 2 or f'{separator} "' in text)):
        return None
    names, raw = [str(position) for position in range(width)], text.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(raw),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=len(raw) + 1, column_names=names),
            pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    if len(table) != len(lines):
        return None
    columns = [cells.combine_chunks() for cells in table.columns]
    return block_of(columns, np.arange(first, first + len(lines)), np.zeros(len(lines)))
