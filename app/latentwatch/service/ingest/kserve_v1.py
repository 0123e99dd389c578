"""Decode `instances` and `inputs`, as KServe's V1 protocol, TensorFlow Serving and MLflow take them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from latentwatch.core.errors import BadInput
from latentwatch.data.request_cells import is_base64_cell, takes_photos
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.from_numpy import is_list_valued
from latentwatch.data.schema.names import compact_name
from latentwatch.data.schema.text_cells import MESSAGES, is_conversation
from latentwatch.service.ingest import limits
from latentwatch.service.ingest.files import BareCell
from latentwatch.service.ingest.json_schema import EXAMPLE_ROW, ROWS, object_of
from latentwatch.service.ingest.payload import Array, Payload, RowList, are_lists_of_values, check_names
from latentwatch.service.ingest.request import RawRequest, parse_json
from latentwatch.service.ingest.wire_format import WireFormat

BODY = object_of("instances", instances=ROWS)


def decode(request: RawRequest) -> Payload:
    """Decode a JSON request."""
    return from_document(parse_json(request.utf8()))


def from_document(document: Any) -> Payload:
    """Decode a request that is already parsed."""
    given = document.get("inputs", document.get("instances")) if isinstance(document, dict) else None
    if isinstance(given, str):
        return BareCell(given)
    if not isinstance(given, list | dict):
        raise BadInput('expected {"instances": [...]} or {"inputs": [...]}')
    return Instances(given)


@dataclass(slots=True)
class Instances(Payload):
    """Instances as they were sent. Only the schema can tell whether {"x": [1, 2]} is two rows or one."""

    given: list[Any] | dict[str, Any]

    def _records(self) -> list[Any]:
        return _as_rows(self.given, None).records()

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        return _as_rows(self.given, schema).batch(schema)

    def _holds_only_pixels(self) -> bool:
        return isinstance(self.given, list) and are_lists_of_values(self.given)


def _as_rows(given: list[Any] | dict[str, Any], schema: Schema | None) -> Payload:
    given = _without_tensor_name(given, schema)
    instances = given if isinstance(given, list) else [given]
    limits.check(len(instances), limits.MAX_ROWS, "rows")
    if schema is None and instances and all(isinstance(one, str) for one in instances):
        return RowList(instances)
    if instances and not any(isinstance(one, list | dict) for one in instances):
        return Array(np.array(instances, object))
    rows: list[Any] = []
    for instance in instances:
        rows += _rows_of(_without_tensor_name(instance, schema), schema)
        limits.check(len(rows), limits.MAX_ROWS, "rows")
    return RowList(rows)


def _without_tensor_name(given: Any, schema: Schema | None) -> Any:
    """Unwrap a model's only input, whose name is not that of a column."""
    if schema and isinstance(given, dict) and len(given) == 1 and not schema.goes_by_name(list(given)):
        (tensor,) = given.values()
        return tensor if isinstance(tensor, list) else given
    return given


def _rows_of(instance: Any, schema: Schema | None) -> list[Any]:
    """Return the rows in one instance. docs/integrations/model-servers.md lists the forms."""
    if _holds_one_content(instance, schema):
        return [instance]
    if isinstance(instance, list) and instance and all(isinstance(one, dict) for one in instance):
        if all(len(one) == 1 for one in instance):
            merged = {name: cell for one in instance for name, cell in one.items()}
            if len(merged) == len(instance):  # There is one object for each feature.
                return [merged]
        return instance
    if not isinstance(instance, dict) or not instance:
        return [instance]
    columns = list(instance.values())
    if all(isinstance(column, dict) for column in columns):
        if schema and all(compact_name(name) in schema.objects for name in instance):
            return [instance]
        labels = dict.fromkeys(label for column in columns for label in column)  # These are pandas' row labels.
        limits.check(len(labels) * len(columns), limits.MAX_VALUES, "values")
        columns = [list(map(column.get, labels)) for column in columns]
    elif not all(isinstance(column, list) for column in columns) or _holds_one_vector(instance, schema):
        return [instance]
    check_names(list(instance))
    limits.check(len(columns[0]), limits.MAX_ROWS, "rows")
    for name, column in zip(instance, columns, strict=True):
        if len(column) != len(columns[0]):
            raise BadInput(f"has {len(column)} values, and the first column has {len(columns[0])}", column=name)
    return [dict(zip(instance, row, strict=True)) for row in zip(*columns, strict=True)]


def _holds_one_content(instance: Any, schema: Schema | None) -> bool:
    """Tell whether the instance has one file, conversation or array of pixels, which may look like several rows."""
    if not isinstance(instance, dict):
        return bool(schema and schema.only_content and instance and is_conversation(instance))
    if any(map(is_base64_cell, instance.values())):
        return True
    if schema is None:
        return is_conversation(instance.get(MESSAGES))
    if not schema.contents:
        return False
    is_content = _is_pixels if takes_photos(schema) else is_conversation
    return is_conversation(instance.get(MESSAGES)) or all(cell and is_content(cell) for cell in instance.values())


def _is_pixels(cell: Any) -> bool:
    """Tell whether nested lists are one photo. They have two axes, or three of which one holds the colours."""
    sizes = []
    while isinstance(cell, list) and cell:
        sizes.append(len(cell))
        cell = cell[0]
    return isinstance(cell, int | float) and (len(sizes) == 2 or (len(sizes) == 3 and min(sizes[::2]) <= 4))


def _holds_one_vector(instance: dict[str, list[Any]], schema: Schema | None) -> bool:
    return schema is not None and any(
        cells and not isinstance(cells[0], list) and is_list_valued(schema, name) for name, cells in instance.items()
    )


FORMAT = WireFormat(
    summary="KServe V1",
    paths=("/v1/models/{name}:predict",),
    bodies={"application/json": BODY},
    example={"instances": [EXAMPLE_ROW]},
    decode=decode,
    reply=lambda _: {"predictions": []},
)
