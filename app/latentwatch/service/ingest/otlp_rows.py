"""Turn the model calls in an OTLP request into a monitor's rows. A call that cannot be read is left out alone.

A row holds only the columns that its monitor uses. So no prompt is stored unless the monitor has a column for it.
"""

from dataclasses import dataclass, field
from typing import Any

from latentwatch.core.errors import BadInput
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.from_records import batch_from_rows
from latentwatch.data.schema.names import compact_name
from latentwatch.service.ingest import limits
from latentwatch.service.ingest import otlp_conventions as conventions
from latentwatch.service.ingest.otlp_conventions import Reader, reader_of
from latentwatch.service.ingest.otlp_records import Record, Signal, read_records
from latentwatch.service.ingest.request import RawRequest

# Redis looks up a key for each call, and does nothing else meanwhile. The Collector's usual batch has 8,192 spans.
MAX_CALLS = 20_000


@dataclass(slots=True)
class Calls:
    """The id and the idempotency key of each call that became a row, and the number of records that were rejected."""

    ids: list[str | None] = field(default_factory=list)
    keys: list[str | None] = field(default_factory=list)
    rejected: int = 0
    column: str | None = None  # This is the first column that could not be read.

    def reject(self, column: str | None = None) -> None:
        """Count a record that cannot become a row."""
        self.rejected, self.column = self.rejected + 1, self.column or column


def read_batch(request: RawRequest, signal: Signal, schema: Schema) -> tuple[Batch, Calls]:
    """Read a request for a monitor that has a reference. A column that a call lacks is missing."""
    if not schema.named and schema.only_content and schema.only_content.kind == "text":
        readers = {schema.only_content.name: reader_of("prompt")}
    elif schema.named and not schema.image:
        readers = {column.name: reader_of(column.name) for column in schema.columns if column.monitored}
        readers |= {schema.time: reader_of(schema.time, is_time=True)} if schema.time else {}
    else:
        raise BadInput("this monitor's columns have no names, so they cannot be found in a span")
    _, batch, calls = _read(request, signal, readers, schema)
    return batch, calls


def read_for_learning(request: RawRequest, signal: Signal, placeholder: Schema) -> tuple[list[Any], Calls]:
    """Read a request for a monitor that learns. It gets the usual columns, and those that its options name."""
    named = {compact_name(column.name): column.name for column in placeholder.columns}
    texts = [column for column in conventions.TEXT_COLUMNS if compact_name(column.name) in named]
    known = Schema(columns=(*conventions.USUAL_COLUMNS, *texts))
    readers = {column.name: reader_of(column.name) for column in known.columns}
    readers |= {name: reader_of(name) for name in named.values() if not known.own_name(name)}
    # The known columns are checked already, because one wrong value could make the first fit fail.
    rows, _, calls = _read(request, signal, readers, known)
    return rows, calls


def _read(
    request: RawRequest, signal: Signal, readers: dict[str, Reader], schema: Schema
) -> tuple[list[Any], Batch, Calls]:
    calls, found, size = Calls(), [], 0
    for record in read_records(request.inflated(), signal):
        try:
            if record is None:
                calls.reject()
            elif conventions.is_model_call(record):
                row = _row_of(record, readers)
                found.append((row, conventions.id_of_call(record), key := conventions.key_of_call(record)))
                # An attribute of a resource is sent once, and is then repeated in each row.
                size += sum(len(str(cell)) for cell in (key, *row.values()) if not isinstance(cell, int | float | None))
        except ValueError as error:
            calls.reject(getattr(error, "column", None))
        limits.check(len(found) + calls.rejected, MAX_CALLS, "model calls")
        limits.check(len(found) * max(schema.width, len(readers)), limits.MAX_VALUES, "values")
        limits.check(size, limits.MAX_BODY_BYTES, "characters in its rows")
    try:
        batch = _batch_of(found, schema)
    except BadInput:
        found = [call for call in found if _suits(call[0], schema, calls)]
        batch = _batch_of(found, schema)
    calls.ids, calls.keys = [call[1] for call in found], [call[2] for call in found]
    return [call[0] for call in found], batch, calls


def _row_of(record: Record, readers: dict[str, Reader]) -> dict[str, Any]:
    row = {}
    for column, read in readers.items():
        try:
            row[column] = read(record)
        except ValueError as error:
            raise BadInput(str(error), column=column) from None
    return row


def _batch_of(found: list[tuple[dict[str, Any], str | None, str | None]], schema: Schema) -> Batch:
    return batch_from_rows(schema, [call[0] for call in found], [call[1] for call in found])[0]


def _suits(row: dict[str, Any], schema: Schema, calls: Calls) -> bool:
    try:
        batch_from_rows(schema, [row])
    except BadInput as error:
        calls.reject(error.column)
        return False
    return True
