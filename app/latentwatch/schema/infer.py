"""Decide how to read each column of a reference, and which columns would only ever drift."""

import datetime
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from latentwatch.errors import BadInput, TooLarge
from latentwatch.schema.columns import MAX_WIDTH, Column, Kind, Schema, fold
from latentwatch.schema.frames import Table, compact_dates, epoch_unit, has_names, read_categories, read_numbers
from latentwatch.schema.values import MAX_CATEGORY_LENGTH, ZERO_PADDED, as_vector, is_number

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|guid)$|^(row_?)?index$)|^Unnamed: |[a-z](Id|ID)$")
_TIME_NAME = re.compile(r"(?i:(^|[\W_])((date)?time(stamp)?|date|epoch|ts|at)($|[\W_]))|[a-z](Time|Date|At$)")
_DRESSED_NUMBER = re.compile(r"[^\w\s]{0,3} ?\d[\d\s',]*([.,]\d+)?(\W{1,2}| [^\d\s]{1,4})?")
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
_DATE = re.compile(
    rf"(\w+, )?(\d{{4}}-[01]\d$|\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(\d\d)?"
    r"|\d\d?\.\d\d?\.\d{4}|\d\d\.\d\d\.\d\d"
    rf"|\d\d?[-. ]+{_MONTH}[- ]\d\d(\d\d)?|{_MONTH} \d\d?,? \d{{4}})($|[T ,])"
)


def infer_schema(
    table: Table, *, time: str | None = None, ignore: Iterable[str] = (), keep: Iterable[str] = ()
) -> Schema:
    """`keep` names columns to monitor even if they look like ids, counters or times."""
    width = int(np.prod(table.shape[1:]))
    if width > MAX_WIDTH:
        raise TooLarge(f"a row may hold {MAX_WIDTH:,} values, and these hold {width:,}; monitor an embedding instead")
    single = isinstance(table, np.ndarray) and table.dtype.kind == "f" and table.dtype.itemsize <= 4
    named = has_names(table)
    if isinstance(table, np.ndarray):
        if table.dtype == np.uint8 and (table.ndim == 3 or table.shape[3:] in ((1,), (3,))):
            if time or ignore or keep:
                raise BadInput("images have no columns for --time, --ignore or --keep to name")
            return Schema(columns=(), image=table.shape[1 : 4 if table.shape[3:] == (3,) else 3], dtype="uint8")
        table = pd.DataFrame(table.reshape(len(table), -1), dtype=np.float64)
    names = [str(name).strip() for name in table.columns] if named else [f"x{j}" for j in range(width)]
    repeated = pd.Index(names).duplicated()
    if repeated.any():
        raise BadInput("two columns have this name", column=names[repeated.argmax()])
    time = time and find_column(time, names, "--time")
    ignored = {find_column(name, names, "--ignore") for name in ignore}
    kept = {find_column(name, names, "--keep") for name in keep}

    columns = []
    for name, (_, cells) in zip(names, table.items(), strict=True):
        if name == time:
            columns.append(Column(name, "time", "orders the rows"))
        elif name in ignored:
            columns.append(Column(name, "ignored", "as asked"))
        else:
            columns.append(_read_column(name, cells, kept=name in kept))
    return Schema(columns=tuple(columns), named=named, dtype="float32" if single else "float64", time=time)


def find_column(wanted: str, names: list[str], option: str) -> str:
    for name in sorted(names, key=lambda name: name != wanted):
        if fold(name) == fold(wanted):
            return name
    shown = ", ".join(names[:20]) + ", ..." * (len(names) > 20)
    raise BadInput(f"{option} names {wanted!r}, but the columns are {shown}")


def _read_column(name: str, cells: pd.Series, *, kept: bool) -> Column:
    present = cells.dropna()
    sample = present.iloc[:: max(1, len(present) // 200)].tolist()
    if sample and isinstance(sample[0], list | np.ndarray):
        return Column(name, "vector", length=len(as_vector(sample[0])))
    if any(isinstance(cell, list | dict | np.ndarray | bytes) for cell in sample):
        raise BadInput(f"holds lists or objects; spread them over columns, or use --ignore {name!r}", column=name)
    sample = [cell for cell in sample if cell != ""]
    moments = datetime.date | datetime.time
    if any(isinstance(cell, moments) for cell in sample):
        return Column(name, "time", "holds dates or times")
    if not kept and sum(bool(_DATE.match(str(cell))) for cell in sample) > 0.8 * len(sample):
        return Column(name, "time", "holds dates")

    numbers = None if isinstance(cells.dtype, pd.CategoricalDtype) else _numbers_if_any(name, cells, kept=kept)
    if numbers is not None:
        known = numbers[np.isfinite(numbers)]
        if len(known) == 0:
            return Column(name, "ignored", "has no values")
        if not kept and (left_out := _numeric_role(name, known)):
            return Column(name, *left_out)
        low, high = known.min(), known.max()
        note = f"always {low:g}" if low == high else f"{low:g} to {high:g}"
        return Column(name, "number", note + _missing_note(len(known), len(cells)))

    if not kept and present.astype(str).str.len().max() > MAX_CATEGORY_LENGTH:
        return Column(name, "ignored", "free text")
    values = pd.Series(read_categories(cells, name), dtype=object).dropna()
    distinct = values.nunique()
    if not kept and distinct > 30 and distinct > (0.2 if _ID_NAME.search(name) else 0.6) * len(values):
        wordy = values.str.count(" ").mean() > 1
        return Column(name, "ignored", "free text") if wordy else Column(name, "id", "most values occur once")
    return Column(
        name, "category", f"{distinct:,} value{'s' * (distinct != 1)}{_missing_note(len(values), len(cells))}"
    )


def _missing_note(present: int, total: int) -> str:
    return f", {total - present:,} missing" if present < total else ""


def _numbers_if_any(name: str, cells: pd.Series, *, kept: bool) -> np.ndarray | None:
    """The column as numbers, or None if it holds categories."""
    if cells.dtype.kind not in "biufm":
        text = cells.dropna().astype("string[pyarrow]")
        padded = text[text.str.fullmatch(ZERO_PADDED)]
        if len(padded) and not text.str.contains(".", regex=False).any():
            return None
    try:
        return read_numbers(cells, name)
    except BadInput as error:
        if kept:
            return None
        counts = cells.value_counts()
        numeric = np.array([is_number(cell) for cell in counts.index])
        # A stray word must not turn a column of measurements into categories.
        if numeric.sum() > 20 and counts[numeric].sum() > 0.9 * counts.sum():
            hint = f"{error}, among numbers. Correct that cell; or --keep the column as categories, or --ignore it"
            raise BadInput(hint) from None
        dressed = sum(bool(_DRESSED_NUMBER.fullmatch(str(cell))) for cell in counts.index[:200])
        if len(counts) > 30 and dressed > 0.9 * min(200, len(counts)) and not _ID_NAME.search(name):
            hint = f"{error}. Write plain numbers, without units, brackets or spaces, or use --ignore {name!r}"
            raise BadInput(hint) from None
        return None


def _numeric_role(name: str, known: np.ndarray) -> tuple[Kind, str] | None:
    count, distinct = len(known), len(np.unique(known))
    if distinct < 20:
        return None
    whole = bool((known == np.round(known)).all())
    steps = np.diff(known)
    rising = (steps >= 0).mean() > 0.99 or (steps <= 0).mean() > 0.99
    if compact_dates(known) is not None:
        return "time", "holds dates"
    if epoch_unit(known) and (_TIME_NAME.search(name) or (rising and distinct > 0.5 * count)):
        return "time", "holds Unix times"
    # A sorted measurement crowds in the middle; a counter or a clock advances at a steady pace.
    if rising and distinct > 0.5 * count:
        steady = np.abs(np.linspace(known[0], known[-1], count) - known).max() < 0.12 * np.ptp(known)
        if steady or _TIME_NAME.search(name):
            return ("id", "counts the rows") if whole and not _TIME_NAME.search(name) else ("time", "only ever rises")
    if distinct == count and np.isclose(steps, np.median(steps), rtol=1e-3, atol=0).mean() > 0.5:
        return "id", "counts the rows"
    if whole and _ID_NAME.search(name) and distinct > 0.2 * count:
        return "id", "is named like an id"
    # Measurements this dense would repeat by chance: about count² / 2·range times, or more.
    if whole and distinct == count and count**2 > 20 * np.ptp(known):
        return "id", "never repeats a value"
    return None
