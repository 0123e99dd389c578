"""Infer the schema of rows that hold a model's predictions, and perhaps its labels."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from latentwatch.core.errors import BadInput, option
from latentwatch.data.schema.infer import find_column, infer_schema, marks_by_column
from latentwatch.data.schema.schema import Schema
from latentwatch.data.schema.tables import Table, has_names


def infer_schema_with_model(
    table: Table,
    predictions: Sequence[str],
    label: str | None,
    *,
    ignore: Iterable[str] = (),
    keep: Iterable[str] = (),
    **options: Any,
) -> Schema:
    """Do what `infer_schema` does, but never monitor the label, and always monitor the predictions."""
    if not predictions:
        return infer_schema(table, ignore=ignore, keep=keep, **options)
    if isinstance(table, np.ndarray) and table.ndim > 2:
        raise BadInput(option("prediction") + " needs a table, and these rows have several axes")
    names = [str(name).strip() if has_names(table) else f"x{j}" for j, name in enumerate(_labels_of(table))]
    outputs = [find_column(name, names, "prediction") for name in predictions]
    if (label := label and find_column(label, names, "label")) in outputs:
        raise BadInput("it cannot be both the prediction and the label", column=label)
    ignore = [*ignore, label] if label else list(ignore)
    schema = infer_schema(table, ignore=ignore, keep=keep, **options)
    if left_out := [column for column in schema.columns if column.name in outputs and not column.monitored]:
        # Whole-number scores may look like ids or times.
        like_ids = [column.name for column in left_out if column.kind != "ignored"]
        schema = infer_schema(table, ignore=ignore, keep=[*keep, *like_ids], **options)
    columns = []
    for column in schema.columns:
        if column.name in outputs and not column.monitored:
            raise BadInput(f"a prediction must be monitored, but it is left out ({column.note})", column=column.name)
        if column.name == label and column.kind != "ignored":
            raise BadInput("it cannot be both the time and the label", column=label)
        if column.name in outputs:
            column = replace(column, note="; ".join(filter(None, ["the prediction", column.note])))
        if column.name == label:
            marks = marks_by_column(options.get("missing", ()), names)[column.name]
            column = replace(column, note="the label", missing=tuple(marks))
        columns.append(column)
    return schema.replace(columns=tuple(columns), label=label or None)


def _labels_of(table: Table) -> Iterable[object]:
    return range(table.shape[1]) if isinstance(table, np.ndarray) else table.columns
