"""Decide how to read each column of a reference, and leave out the columns that would always drift.

The shares and sample sizes here and in the other `infer_` modules were chosen by hand. The options `keep` and `types`
override a wrong guess.
"""

import datetime
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Literal

import numpy as np
import pandas as pd

from latentwatch.core.errors import BadInput, TooLarge, option
from latentwatch.core.plurals import plural
from latentwatch.data.schema.coerce import (
    MAX_CATEGORY_LENGTH,
    as_category,
    as_number,
    as_vector,
    is_base64_vector,
    is_list_text,
    is_number,
)
from latentwatch.data.schema.columns import MAX_WIDTH, Column
from latentwatch.data.schema.from_pandas import read_categories, read_numbers
from latentwatch.data.schema.infer_contents import FREE_TEXT, PHOTOS, content_note
from latentwatch.data.schema.infer_numbers import describe_numbers, missing_note, numbers_if_any
from latentwatch.data.schema.infer_units import FEW_VALUES, with_unit
from latentwatch.data.schema.infer_words import MissingWords
from latentwatch.data.schema.names import normalize_name
from latentwatch.data.schema.numeric_heuristics import ID_NAME, day_reason
from latentwatch.data.schema.schema import Schema
from latentwatch.data.schema.shapes import has_channels, image_schema
from latentwatch.data.schema.tables import Table, has_names
from latentwatch.data.schema.times import holds_times

TYPES = "number", "category", "id", "text", "image"

_TIMES = "holds dates or times"
_NO_IMAGES = "Read the values as plain numbers. If they are images, give them as uint8, before any normalising."


def infer_schema(
    table: Table,
    *,
    time: str | None = None,
    ignore: Iterable[str] = (),
    keep: Iterable[str] = (),
    types: Mapping[str, str] | None = None,
    missing: Iterable[str | float] = (),
    decimal: str | None = None,
    as_photos: bool = False,
) -> Schema:
    """Infer the schema of a reference from its rows.

    Args:
        table: The rows, as `tables.as_table` returns them.
        time: The column that orders the rows.
        ignore: Columns to leave out.
        keep: Columns to monitor even if they look like ids, counters or times.
        types: For each named column, one of `TYPES`.
        missing: Further marks of a missing value. "COLUMN=VALUE" applies to one column, and a plain value to all.
        decimal: "point" or "comma", for a number such as "1.200 €".
        as_photos: Rows that are images become one image column, for an encoder, and are not watched as pixels.
    """
    if as_photos and _are_images(table):
        return Schema(columns=(Column("image", "image"),), named=False)
    if isinstance(table, np.ndarray) and (images := image_schema(table)):
        for name, given in ("time", time), ("ignore", ignore), ("keep", keep), ("types", types), ("missing", missing):
            if given:
                raise BadInput("images have no columns, so " + option(name) + " cannot be used")
        return images
    width = _check_width(int(np.prod(table.shape[1:])))
    single = isinstance(table, np.ndarray) and table.dtype.kind == "f" and table.dtype.itemsize <= 4
    named, shape = has_names(table), table.shape[1:] if table.ndim > 2 else ()
    notes = (_NO_IMAGES,) if isinstance(table, np.ndarray) and has_channels(table) else ()
    if isinstance(table, np.ndarray):
        table = pd.DataFrame(table.reshape(len(table), -1), dtype=None if table.dtype.kind in "iu" else np.float64)
    names = [str(name).strip() for name in table.columns] if named else [f"x{j}" for j in range(width)]
    _check_distinct(names)
    time = time and find_column(time, names, "time")
    dotted = {name: normalize_name(name) for name in names if "." in name}
    ignored = {name for wanted in ignore for name in _with_members(wanted, table, names, dotted)}
    declared = {find_column(name, names, "keep"): "keep" for name in keep}
    for name, kind in (types or {}).items():
        if kind not in TYPES:
            raise BadInput(option("types") + f" takes one of {', '.join(TYPES)} for a column, not {kind!r}")
        declared[find_column(name, names, "types")] = kind
    marks = marks_by_column(missing, names)

    columns: list[Column] = []
    for name, (_, cells) in zip(names, table.items(), strict=True):
        if name == time:
            columns.append(Column(name, "time", "orders the rows"))
        elif name in ignored or declared.get(name) == "id":
            columns.append(Column(name, "ignored" if name in ignored else "id", "as asked"))
        elif declared.get(name) in ("text", "image"):
            columns.append(Column(name, "text" if declared[name] == "text" else "image"))
        else:
            columns.append(_read_column(name, cells, declared.get(name), tuple(marks[name]), decimal))
        if declared.get(name) == "keep" and name not in ignored:
            _check_kept(columns[-1])
    words = MissingWords(table, columns)
    for position, (column, (_, cells)) in enumerate(zip(columns, table.items(), strict=True)):
        if column.kind == "category":
            settled = words.settle(column, cells, declared=declared.get(column.name) == "category")
            columns[position] = replace(settled, note=settled.note + column.note)
    dtype: Literal["float32", "float64"] = "float32" if single else "float64"
    schema = Schema(columns=tuple(columns), named=named, shape=shape, dtype=dtype, time=time, notes=notes)
    _check_width(schema.width)
    _check_distinct(list(schema.monitored))
    return schema


def _are_images(table: Table) -> bool:
    """Tell whether each row is one image, with no column name."""
    if isinstance(table, np.ndarray):
        return table.ndim > 2
    first = table.iloc[0, 0]
    return table.shape[1] == 1 and not has_names(table) and (np.ndim(first) > 1 or not isinstance(first, str))


def find_column(wanted: str, names: list[str], option_name: str) -> str:
    """Return the column that the user named in an option, or raise an error that lists the columns."""
    if wanted in names:
        return wanted
    for name in names:
        if normalize_name(name) == normalize_name(wanted) or (
            name == f"x{wanted}" and normalize_name(wanted).isdecimal()
        ):
            return name
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    raise BadInput(option(option_name) + f" names {wanted!r}, but the columns are {shown}")


def _check_kept(column: Column) -> None:
    """Refuse a column that the user asked for, but in which no drift could be seen."""
    if not column.monitored and column.note != "has no values":
        advice = "Monitor a number that you derive from it, such as its length or an embedding"
        if kind := {FREE_TEXT: "text", PHOTOS: "image"}.get(column.note):
            advice = "Give " + option("types", {column.name: kind})
        raise BadInput(option("keep") + f" cannot monitor it: {column.note}. " + advice, column=column.name)


def _check_width(width: int) -> int:
    if width > MAX_WIDTH:
        raise TooLarge(f"a row may hold {MAX_WIDTH:,} values, and these hold {width:,}; monitor an embedding instead")
    return width


def _check_distinct(names: list[str]) -> None:
    if (repeated := pd.Index(names).duplicated()).any():
        raise BadInput("two columns have this name", column=names[repeated.argmax()])


def _with_members(wanted: str, table: pd.DataFrame, names: list[str], dotted: dict[str, str]) -> list[str]:
    """Return the column with this name, or the fields of the object with this name, which may be null in some rows."""
    prefix = f"{normalize_name(wanted)}."
    members = [name for name, normalized in dotted.items() if normalized.startswith(prefix)]
    if members and normalize_name(wanted) not in map(normalize_name, names):
        return members
    name = find_column(wanted, names, "ignore")
    return [name, *members] if members and table.iloc[:, names.index(name)].isna().all() else [name]


def marks_by_column(missing: Iterable[str | float], names: list[str]) -> dict[str, list[str]]:
    """Return the marks of a missing value that the option `missing` gives to each column."""
    marks = defaultdict(list)
    for entry in missing:
        column, _, value = str(entry).rpartition("=")
        if (mark := as_category(value, exact=True)) is not None:
            for name in [find_column(column, names, "missing")] if column else names:
                marks[name].append(mark)
    return marks


def _read_column(
    name: str, cells: pd.Series, declared: str | None, marks: tuple[str, ...], decimal: str | None
) -> Column:
    """Decide how to read one column. `declared` is one of `TYPES`, "keep" or None."""
    present = cells.dropna()
    if isinstance(cells.dtype, pd.StringDtype):
        present = present[present != ""]
    # The sample shows what the cells hold, which a numeric dtype says already.
    sample = [] if cells.dtype.kind in "iuf" else present.iloc[:: max(1, len(present) // 200)].tolist()
    categorical = declared == "category" or (declared != "number" and isinstance(cells.dtype, pd.CategoricalDtype))
    if not categorical and (note := content_note(sample)):
        return Column(name, "ignored", note)
    if not categorical and (listed := _read_lists(name, sample)):
        return (
            replace(listed, note=listed.note + missing_note(len(present), len(cells))) if listed.monitored else listed
        )
    if declared not in TYPES and any(isinstance(cell, datetime.date | pd.Period) for cell in sample):
        return Column(name, "time", _TIMES)

    is_duration = any(isinstance(cell, datetime.timedelta | np.timedelta64) for cell in sample)
    column = Column(name, "number", missing=marks, duration=is_duration)
    texts = [str(cell) for cell in sample if isinstance(cell, str | datetime.time) and not _is_plain_number(cell)]
    if texts and not categorical and (formatted := with_unit(column, present, decimal, declared=bool(declared))):
        return describe_numbers(formatted, cells, read_numbers(cells, formatted), declared)
    are_times = len(texts) > 0.5 * sum(map(_has_value, sample)) and holds_times(texts)
    if are_times and not declared:
        return Column(name, "time", _TIMES)
    if declared == "number":
        return describe_numbers(column, cells, read_numbers(cells, column), declared)
    if not categorical and (numbers := numbers_if_any(column, cells, forced=bool(declared))) is not None:
        described = describe_numbers(column, cells, numbers, declared)
        # A column may hold nothing but a word such as None, which is then its one value.
        is_one_word = np.isnan(numbers).all() and {str(cell).strip() for cell in sample} in ({"NA"}, {"None"})
        if not (is_one_word and (cells.hasnans or len(present) < len(cells))):
            return described
    return _category_column(name, cells, present, marks, declared)


def _category_column(
    name: str, cells: pd.Series, present: pd.Series, marks: tuple[str, ...], declared: str | None
) -> Column:
    """Return a category column, unless its values would always be new. `MissingWords` completes its note."""
    if declared != "category" and present.astype(str).str.len().max() > MAX_CATEGORY_LENGTH:
        return Column(name, "ignored", FREE_TEXT)
    values = pd.Series(read_categories(cells, Column(name, "category", missing=marks)), dtype=object).dropna()
    distinct = values.unique()
    if not declared and 0 < len(distinct) <= 366 and all(len(v) < 4 and v.isdecimal() for v in distinct):  # noqa: SIM102
        if reason := day_reason(name, values.to_numpy(np.float64)):
            return Column(name, "time", reason)
    is_named_id = ID_NAME.search(name) and not declared
    is_unique = len(distinct) > max(FEW_VALUES, (0.2 if is_named_id else 0.6) * len(values))
    if is_unique and declared != "category":
        wordy = values.str.count(" ").mean() > 1
        return Column(name, "ignored", FREE_TEXT) if wordy else Column(name, "id", "most values occur once")
    remark = "; most occur once, so only missing and repeated values can be seen" if is_unique else ""
    return Column(name, "category", remark, missing=marks, exact=True)


def _is_plain_number(cell: object) -> bool:
    return is_number(cell) and "_" not in str(cell)  # float() would accept 2024_01_13.


def _has_value(cell: object) -> bool:
    return not is_number(cell) or not np.isnan(as_number(cell))


def _is_embedding_in_base64(cell: object) -> bool:
    """Tell an embedding from a key or a hash in base64, whose bytes give floats of every size."""
    if not is_base64_vector(cell):
        return False
    sizes = np.abs(as_vector(cell))
    return len(sizes) >= 16 and bool(sizes.max() < 1e4 and (np.median(sizes) > 1e-6 or not sizes.any()))


def _read_lists(name: str, sample: list[object]) -> Column | None:
    """Return a vector or ignored column if the cells are lists or objects, and None if they are not."""
    objects = any(isinstance(cell, list | tuple | set | dict | np.ndarray | bytes) for cell in sample)
    is_listed = any(isinstance(cell, str) and is_list_text(cell) for cell in sample)
    if not (objects or is_listed or (sample and all(map(_is_embedding_in_base64, sample)))):
        return None
    lengths: Counter[int] = Counter()
    for cell in sample:
        try:
            lengths[len(as_vector(cell))] += 1
        except ValueError:
            cut_short = isinstance(cell, str) and bool(re.match(r"\[[-+\s\d.,e]+\.\.\.", cell))
            lengths[-2 if cut_short else -1] += 1
    del lengths[0]
    length, count = lengths.most_common(1)[0] if lengths else (0, 0)
    if length == -2:
        problem = "its lists were cut short with '...' when it was saved. Save them in full, or give "
        raise BadInput(problem + option("ignore", [name]), column=name)
    if length > 0 and count > 0.95 * lengths.total():
        return Column(name, "vector", f"{plural(length, 'number')} each", length)
    if lengths[-1] > lengths.total() / 2:
        return Column(name, "ignored", "holds objects other than lists of numbers") if objects else None
    return Column(name, "ignored", "holds lists of different lengths" if lengths else "has no values")
