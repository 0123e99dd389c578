"""Decide how to read each column of a reference, and which columns would only ever drift."""

import datetime
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from latentwatch.errors import BadInput, TooLarge
from latentwatch.schema.columns import MAX_WIDTH, Column, Schema, fold
from latentwatch.schema.frames import Table, has_names, read_categories, read_numbers
from latentwatch.schema.roles import ID_NAME, numeric_role, sentinel
from latentwatch.schema.shapes import has_channels, image_schema
from latentwatch.schema.values import (
    MAX_CATEGORY_LENGTH,
    as_category,
    as_number,
    as_vector,
    is_list_text,
    is_number,
)

TYPES = "number", "category", "id"

_NO_IMAGES = "Read the values as plain numbers. If they are images, give them as uint8, before any normalising."
_DRESSED_NUMBER = re.compile(r"[^\w\s]{0,3} ?\d[\d\s',]*([.,]\d+)?(\W{1,2}| [^\d\s]{1,4})?")
_CODE = r"0\d+|\d+(_\d+)+"  # float() would read 007 and 18_24
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_DATE = re.compile(
    rf"(\w+, )?(\d{{4}}-[01]\d$|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?"
    r"|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d|[0-2]?\d:[0-5]\d(:[0-5]\d(\.\d+)?)?"
    rf"|\d\d?[-. ]+{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})($|[T ,])"
)


def infer_schema(
    table: Table,
    *,
    time: str | None = None,
    ignore: Iterable[str] = (),
    keep: Iterable[str] = (),
    types: Mapping[str, str] | None = None,
    missing: Iterable[str | float] = (),
) -> Schema:
    """`keep` names columns to monitor even if they look like ids, counters or times; `types` says as what.

    `missing` has further marks of a missing value, each for every column or, as "COLUMN=VALUE", for one.
    """
    if isinstance(table, np.ndarray) and (images := image_schema(table)):
        if time or ignore or keep or types or missing:
            raise BadInput("images have no columns for --time, --ignore, --keep, --type or --missing")
        return images
    width = _check_width(int(np.prod(table.shape[1:])))
    single = isinstance(table, np.ndarray) and table.dtype.kind == "f" and table.dtype.itemsize <= 4
    named, shape = has_names(table), table.shape[1:] if table.ndim > 2 else ()
    notes = (_NO_IMAGES,) if isinstance(table, np.ndarray) and has_channels(table) else ()
    if isinstance(table, np.ndarray):
        table = pd.DataFrame(table.reshape(len(table), -1), dtype=np.float64)
    names = [str(name).strip() for name in table.columns] if named else [f"x{j}" for j in range(width)]
    _check_distinct(names)
    time = time and find_column(time, names, "--time")
    dotted = {name: fold(name) for name in names if "." in name}
    ignored = {name for wanted in ignore for name in _with_members(wanted, table, names, dotted)}
    declared = {find_column(name, names, "--keep"): "kept" for name in keep}
    for name, kind in (types or {}).items():
        if kind not in TYPES:
            raise BadInput(f"--type takes COLUMN=number, COLUMN=category or COLUMN=id, not {kind!r}")
        declared[find_column(name, names, "--type")] = kind
    marks = _marks_by_column(missing, names)

    columns = []
    for name, (_, cells) in zip(names, table.items(), strict=True):
        if name == time:
            columns.append(Column(name, "time", "orders the rows"))
        elif name in ignored or declared.get(name) == "id":
            columns.append(Column(name, "ignored" if name in ignored else "id", "as asked"))
        else:
            columns.append(_read_column(name, cells, declared.get(name), tuple(marks[name])))
    schema = Schema(
        columns=tuple(columns),
        named=named,
        shape=shape,
        dtype="float32" if single else "float64",
        time=time,
        notes=notes,
    )
    _check_width(schema.width)
    _check_distinct(list(schema.monitored))
    return schema


def find_column(wanted: str, names: list[str], option: str) -> str:
    if wanted in names:
        return wanted
    for name in names:
        if fold(name) == fold(wanted):
            return name
    shown = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
    raise BadInput(f"{option} names {wanted!r}, but the columns are {shown}")


def _check_width(width: int) -> int:
    if width > MAX_WIDTH:
        raise TooLarge(f"a row may hold {MAX_WIDTH:,} values, and these hold {width:,}; monitor an embedding instead")
    return width


def _check_distinct(names: list[str]) -> None:
    if (repeated := pd.Index(names).duplicated()).any():
        raise BadInput("two columns have this name", column=names[repeated.argmax()])


def _with_members(wanted: str, table: pd.DataFrame, names: list[str], dotted: dict[str, str]) -> list[str]:
    """The column of that name, or else those that came from an object of that name, which may be null in some rows."""
    prefix = f"{fold(wanted)}."
    members = [name for name, folded in dotted.items() if folded.startswith(prefix)]
    if members and fold(wanted) not in map(fold, names):
        return members
    name = find_column(wanted, names, "--ignore")
    return [name, *members] if members and table.iloc[:, names.index(name)].isna().all() else [name]


def _marks_by_column(missing: Iterable[str | float], names: list[str]) -> dict[str, list[str]]:
    marks = defaultdict(list)
    for entry in missing:
        column, _, value = str(entry).rpartition("=")
        if (mark := as_category(value)) is not None:
            for name in [find_column(column, names, "--missing")] if column else names:
                marks[name].append(mark)
    return marks


def _read_column(name: str, cells: pd.Series, declared: str | None, marks: tuple[str, ...]) -> Column:
    present = cells.dropna()
    if isinstance(cells.dtype, pd.StringDtype):
        present = present[present != ""]
    sample = present.iloc[:: max(1, len(present) // 200)].tolist()
    categorical = declared == "category" or (declared != "number" and isinstance(cells.dtype, pd.CategoricalDtype))
    if not categorical and (listed := _read_lists(name, sample)):
        return replace(listed, note=listed.note + _missing_note(len(present), len(cells)) * listed.monitored)
    if declared not in TYPES and any(isinstance(cell, datetime.date | datetime.time | pd.Period) for cell in sample):
        return Column(name, "time", "holds dates or times")
    dated = [bool(_DATE.match(cell)) for cell in sample if isinstance(cell, str) and not is_number(cell)]
    if not declared and sum(dated) > 0.8 * len(dated) > 0.4 * sum(map(_has_value, sample)):
        return Column(name, "time", "holds dates or times")

    if declared == "number":
        return _number_column(name, read_numbers(cells, name, marks), marks, guess=False)
    if not categorical and (numbers := _numbers_if_any(name, cells, marks, kept=bool(declared))) is not None:
        return _number_column(name, numbers, marks, guess=not declared)
    if not declared and present.astype(str).str.len().max() > MAX_CATEGORY_LENGTH:
        return Column(name, "ignored", "free text")
    values = pd.Series(read_categories(cells, name, marks), dtype=object).dropna()
    distinct = values.nunique()
    if not declared and distinct > 30 and distinct > (0.2 if ID_NAME.search(name) else 0.6) * len(values):
        wordy = values.str.count(" ").mean() > 1
        return Column(name, "ignored", "free text") if wordy else Column(name, "id", "most values occur once")
    note = f"{distinct:,} value{'s' * (distinct != 1)}{_missing_note(len(values), len(cells))}"
    return Column(name, "category", note, missing=marks)


def _has_value(cell: object) -> bool:
    return not is_number(cell) or not np.isnan(as_number(cell))


def _missing_note(present: int, total: int) -> str:
    return f", {total - present:,} missing" if present < total else ""


def _read_lists(name: str, sample: list[object]) -> Column | None:
    objects = any(isinstance(cell, list | tuple | set | dict | np.ndarray | bytes) for cell in sample)
    if not objects and not any(isinstance(cell, str) and is_list_text(cell) for cell in sample):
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
        raise BadInput(f"its lists were cut short with '...' when it was saved; or --ignore {name!r}", column=name)
    if length > 0 and count > 0.95 * lengths.total():
        return Column(name, "vector", f"{length:,} number{'s' * (length != 1)} each", length)
    if lengths[-1] > lengths.total() / 2:
        return Column(name, "ignored", "holds objects other than lists of numbers") if objects else None
    return Column(name, "ignored", "holds lists of different lengths" if lengths else "has no values")


def _number_column(name: str, numbers: np.ndarray, marks: tuple[str, ...], *, guess: bool) -> Column:
    known = numbers[np.isfinite(numbers)]
    for mark in filter(is_number, marks):
        known = known[(known != as_number(mark)) & (known != np.float32(as_number(mark)))]
    if len(known) == 0:
        return Column(name, "ignored", "has no values")
    if guess and (left_out := numeric_role(name, known)):
        return Column(name, *left_out)
    remark = ""
    if guess and (odd := sentinel(known)) is not None and f"{odd:.7g}" not in marks:
        if odd < 0:
            column = _number_column(name, numbers, (*marks, f"{odd:.7g}"), guess=True)
            return replace(column, note=f"{column.note} (written {odd:.7g})") if column.monitored else column
        remark = f"; if {odd:.7g} means missing, give --missing {odd:.7g}"  # it may as well be a cap
    low, high = known.min(), known.max()
    note = f"always {low:g}" if low == high else f"{low:g} to {high:g}"
    return Column(name, "number", note + _missing_note(len(known), len(numbers)) + remark, missing=marks)


def _numbers_if_any(name: str, cells: pd.Series, marks: tuple[str, ...], *, kept: bool) -> np.ndarray | None:
    """The column as numbers, or None if it holds categories."""
    if cells.dtype.kind not in "biufm" and pd.api.types.infer_dtype(cells) not in ("floating", "integer"):
        text = cells.dropna().astype("string[pyarrow]")
        if text.str.fullmatch(_CODE).any() and not text.str.contains(r"\d\.|\.\d").any():
            return None
    try:
        return read_numbers(cells, name, marks)
    except BadInput as error:
        if kept:
            return None
        counts = cells.value_counts()
        numeric = np.array([is_number(cell) or cell in marks for cell in counts.index])
        # A stray word must not turn a column of measurements into categories.
        if numeric.sum() > 20 and counts[numeric].sum() > (0.5 if (~numeric).sum() <= 3 else 0.9) * counts.sum():
            raise BadInput(
                f"{error}, among numbers. If it means missing, give it to --missing; "
                f"if the column holds codes, give --type {f'{name}=category'!r}"
                + "; if it is a heading, give --header LINE"
                * (error.row == 0)
            ) from None
        dressed = sum(bool(_DRESSED_NUMBER.fullmatch(str(cell)[:100])) for cell in counts.index[:200])
        if len(counts) > 30 and dressed > 0.9 * min(200, len(counts)) and not ID_NAME.search(name):
            hint = f"{error}. Write plain numbers, without units or brackets, or use --ignore {name!r}"
            raise BadInput(hint) from None
        return None
