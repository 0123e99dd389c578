"""Apply options of `fit` to a refit. An option that is not given stays as the served reference has it.

The kept rows hold only the monitored columns, as the reference read them. So a refit can leave a column out or read
it in another way, but it cannot add one.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from latentwatch.core.errors import BadInput, option
from latentwatch.core.wording import shorten
from latentwatch.data.manifest import Manifest
from latentwatch.data.schema import Batch, Column, Schema
from latentwatch.data.schema.coerce import as_category
from latentwatch.fit_options import FitOptions

_FIT_INSTEAD = "; run `latentwatch fit` on a file instead"


def plan_refit(manifest: Manifest, given: Mapping[str, Any]) -> tuple[FitOptions, Schema]:
    """Return the options and the columns of the new reference. `given` has fields of `FitOptions`, by name."""
    for key in "label", "threshold":
        if given.get(key) is not None:
            raise BadInput("the kept rows have no labels, so a refit cannot change " + option(key) + _FIT_INSTEAD)
    keywords = FitOptions.for_refit(manifest).keywords()
    given = {key: _merged(keywords[key], value, manifest.schema) for key, value in given.items()}
    schema = _revise_schema(manifest.schema, FitOptions(**keywords | given))
    for key in "context", "slices":  # An earlier choice does not outlast its column.
        keywords[key] = [name for name in keywords[key] if name in schema.monitored]
    options = FitOptions(**keywords | given)
    for key in "context", "slices", "prediction":
        for name in getattr(options, key):
            _require_kept(_find(schema, name, key))
    before = [_find(manifest.schema, name, "prediction") for name in manifest.prediction]
    after = [_find(schema, name, "prediction") for name in options.prediction]
    if before and [(one.name, one.kind) for one in before] != [(one.name, one.kind) for one in after]:
        raise BadInput("a refit cannot change the columns of " + option("prediction") + _FIT_INSTEAD)
    return options, schema


def revise_batch(batch: Batch, old: Schema, new: Schema) -> Batch:
    """Return rows that were read with the schema `old` as the schema `new` reads them."""
    if new == old:
        return batch
    cells: dict[str, Any] = dict(zip(old.monitored, [*batch.numbers.T, *batch.categories.T], strict=True))
    for before, after in zip(old.columns, new.columns, strict=True):
        if after != before and after.kind in ("number", "category"):
            read = after.read_number if after.kind == "number" else after.read_category
            try:
                cells[after.name] = [read(cell) for cell in cells[after.name]]
            except ValueError:  # Its message would quote a row.
                raise BadInput("some of its values are not numbers", column=after.name) from None
    numbers = np.array([cells[name] for name in new.numeric], new.dtype).reshape(-1, len(batch)).T
    for marks in new.missing_numbers:
        numbers[numbers == marks.astype(new.dtype)] = np.nan
    categories = np.array([cells[name] for name in new.categorical], object).reshape(-1, len(batch)).T
    return replace(batch, numbers=numbers, categories=categories)


def _merged(earlier: Any, given: Any, schema: Schema) -> Any:
    """Return an option's new value. If it is given for some columns, the other columns keep their earlier values."""
    if isinstance(earlier, dict) and isinstance(given, dict) and all(map(schema.own_name, given)):
        return earlier | {schema.own_name(name): value for name, value in given.items()}
    return given


def _revise_schema(schema: Schema, options: FitOptions) -> Schema:
    if options.time is not None and _find(schema, options.time, "time").name != schema.time:
        raise BadInput("a refit cannot change " + option("time") + _FIT_INSTEAD)
    for name in options.keep:
        _require_kept(_find(schema, name, "keep"))
    columns = {column.name: column for column in schema.columns}
    for name, kind in options.types.items():
        column = _find(schema, name, "types")
        columns[column.name] = _as_kind(column, kind)
    for entry in options.missing:
        name, _, value = str(entry).rpartition("=")
        for column in [columns[_find(schema, name, "missing").name]] if name else list(columns.values()):
            if column.kind in ("number", "category") and (mark := as_category(value, exact=True)) is not None:
                columns[column.name] = replace(column, missing=tuple(dict.fromkeys([*column.missing, mark])))
    for name in options.ignore:
        for member in schema.objects.get(name, [name]):
            if (column := _find(schema, member, "ignore")).monitored:
                columns[column.name] = _as_kind(column, "ignored")
    if not (revised := schema.replace(columns=tuple(columns.values()))).width:
        raise BadInput("no column is left to monitor")
    return revised


def _as_kind(column: Column, kind: Any) -> Column:
    if kind == column.kind:
        return column
    if kind in ("id", "ignored") and (column.kind in ("number", "category", "vector") or not column.monitored):
        return Column(column.name, kind, "as asked")
    _require_kept(column)
    if {kind, column.kind} != {"number", "category"} or column.duration or column.unit is not None:
        raise BadInput("a refit cannot change how this column is read" + _FIT_INSTEAD, column=column.name)
    return Column(column.name, kind, "as asked", missing=column.missing, optional=column.optional)


def _require_kept(column: Column) -> None:
    if not column.monitored:
        raise BadInput("it is not monitored, so the kept rows lack its values" + _FIT_INSTEAD, column=column.name)


def _find(schema: Schema, name: str, key: str) -> Column:
    own = schema.own_name(name) or schema.own_name(f"x{name}" if name.isdecimal() else name)
    for column in schema.columns:
        if column.name == own:
            return column
    names = shorten(", ".join(column.name for column in schema.columns), 400)
    raise BadInput(option(key) + f" names {shorten(name)!r}, but the columns are: {names or 'none'}")
