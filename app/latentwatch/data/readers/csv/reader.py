"""Read CSV, TSV and other delimited text, from a file or from a request.

The limits on fields and cells were chosen by hand, to bound the memory that one input can take.
"""

import csv
import io
from collections.abc import Iterator
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.csv

from latentwatch.core.errors import BadInput, TooLarge
from latentwatch.data.readers.byte_source import TextSource
from latentwatch.data.readers.csv.dialect import find_separator, split_lines
from latentwatch.data.readers.csv.header_detection import HEAD_LINES, find_table
from latentwatch.data.readers.csv.row_filter import block_of, block_of_lines, read_blocks
from latentwatch.data.readers.options import ChunkReader, ReadOptions
from latentwatch.data.schema import Schema
from latentwatch.data.schema.names import are_positions
from latentwatch.data.schema.tables import NO_LABELS

MAX_FIELDS = 20_000
MAX_BODY_CELLS = 8_000_000

_LEAST_LINES = 256  # A wide file is read in blocks of at least this many lines, as each column has a fixed cost.


def rows_from_text(body: bytes, schema: Schema | None = None) -> tuple[list[str], list[list[str]]]:
    """Read a request's body, which is UTF-8. Return the columns' names, if it has a header, and the rows."""
    names: list[str] = []
    rows: list[list[str]] = []
    options = ReadOptions(schema=schema, every_line=True)
    try:
        for chunk in read_delimited(TextSource(lambda: io.BytesIO(body), "utf-8"), options).chunks():
            if (len(rows) + len(chunk)) * chunk.shape[1] > MAX_BODY_CELLS:
                raise TooLarge(f"a request may have {MAX_BODY_CELLS:,} cells; send the rows in several requests")
            names = [] if chunk.attrs[NO_LABELS] else list(map(str, chunk.columns))
            rows += chunk.to_numpy(object).tolist()
    except (UnicodeError, csv.Error) as error:
        raise BadInput(f"the body is not CSV: {error}") from None
    return [] if are_positions(names) and not (schema and schema.goes_by_name(names)) else names, rows


def read_delimited(text: TextSource, options: ReadOptions) -> ChunkReader:
    """Detect the separator and the header of delimited text, and return a reader of its rows."""
    with text.open() as file:
        skipped = sum(1 for _ in islice(file, max(0, (options.header or 0) - 1)))
        head = list(islice(file, HEAD_LINES))
    separator = find_separator(head, options)
    records = split_lines(head, separator, skipped + 1)
    if (widest := max((len(record.cells) for record in records), default=0)) > MAX_FIELDS:
        raise TooLarge(f"a line may have {MAX_FIELDS:,} fields, and one has {widest:,}")
    table = find_table(records, options)
    least_bytes = _LEAST_LINES * min(map(len, head[len(head) // 2 :])) if table.width > 100 else 0

    def blocks(size: int) -> Iterator[pa.RecordBatch]:
        with text.open() as file:
            first = 1 + sum(1 for _ in islice(file, table.start - 1))
            while lines := file.readlines(max(size, least_bytes)):
                block = _parse_regular(lines, separator, table.width, first)
                if block is None:
                    block = block_of_lines(split_lines(lines, separator, first, file), table.width)
                first += len(lines)
                yield block

    return read_blocks(blocks, table, separator, options)


def _parse_regular(lines: list[str], separator: str, width: int, first: int) -> pa.RecordBatch | None:
    """Parse lines with Arrow, which is faster than `split_lines`. Return None unless each line is one whole row."""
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
