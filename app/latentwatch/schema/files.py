"""Files to a DataFrame or an array. Text stays text here: `values` says what a cell means."""

import csv
import io
import re
import zipfile
from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from latentwatch.errors import BadInput
from latentwatch.schema.values import is_number

_SEPARATORS = "\t;,|"
_SNIFFED_ROWS = 50
_TOTALS = "total", "totals", "grand total", "sum"
_DECIMAL_COMMA = r"[+-]?(\d+|\d{1,3}(\.\d{3})+),\d+([eE][+-]?\d+)?"
_GROUPED = r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d+)?"


def read_file(source: str | Path) -> pd.DataFrame | np.ndarray:
    """Read CSV or TSV, Parquet, .npy or .npz. `data.npz:name` picks one array of an archive."""
    member = re.fullmatch(r"(.+\.npz):([^/]+)", str(source), re.IGNORECASE)
    path = Path(member[1] if member else source)
    try:
        match path.suffix.lower():
            case ".parquet" | ".pq":
                return pd.read_parquet(path)
            case ".npy":
                return np.load(path, allow_pickle=False)
            case ".npz":
                return _read_archive(path, member[2] if member else None)
            case _:
                return _read_delimited(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8 CSV, Parquet, .npy or .npz") from None
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, csv.Error, zipfile.BadZipFile, pa.ArrowException) as error:
        raise BadInput(f"cannot read {path}: {' '.join(str(error).split())}") from None


def _read_archive(path: Path, member: str | None) -> np.ndarray:
    with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        names = archive.files
        candidates = [member] if member else [name for name in names if name.lower() == "x"] or names
        if len(candidates) != 1 or candidates[0] not in names:
            raise BadInput(f"it holds the arrays {', '.join(names)}; pick one as {path.name}:NAME")
        return archive[candidates[0]]


def _read_delimited(text: str) -> pd.DataFrame:
    if not text.strip():
        raise BadInput("it is empty")
    if "\0" in text:
        raise BadInput("it is not UTF-8 text. Save it as UTF-8 CSV, Parquet, .npy or .npz")
    separator, first_line, first_row = _find_table(text)
    table = _split_cells(text, separator, first_line, len(first_row)).apply(lambda cells: cells.str.strip())
    if '"' in text and any(cells.str.contains("\n", regex=False).any() for _, cells in table.items()):
        _check_quotes(text, separator)
    filled = table != ""
    used = filled.any(axis=0)
    if len(first_row) > 1:
        table = table.loc[filled.any(axis=1), : used[used].index[-1]]
    if _is_header(table.iloc[0].tolist(), table.iloc[1:_SNIFFED_ROWS]):
        table = table.loc[:, used]
        # pandas writes its index under an empty name.
        names = [name or f"Unnamed: {position}" for position, name in enumerate(table.iloc[0])]
        table = table.iloc[1:].set_axis(names, axis=1)
    else:
        table = table.set_axis(range(table.shape[1]), axis=1)
    labels = table.iloc[:, 0].str.lower()
    if len(table) and labels.iloc[-1] in _TOTALS and (labels == labels.iloc[-1]).sum() == 1:
        raise BadInput(f"its last row is a {labels.iloc[-1]}, which is no observation; remove it")
    return _with_plain_numerals(table.reset_index(drop=True), separator)


def _split_cells(text: str, separator: str, first_line: int, width: int) -> pd.DataFrame:
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(f' \t"{separator}'):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(position) for position in range(width)]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(text.encode()),
            pyarrow.csv.ReadOptions(use_threads=False, block_size=1 << 24, skip_rows=first_line, column_names=names),
            # Blank lines are kept: they count as lines, and in a file of one column as missing values.
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_ragged,
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        if not ragged:
            raise
        raise _ragged(ragged[0].number, ragged[0].actual_columns, width) from None
    return table.to_pandas(types_mapper={pa.string(): pd.StringDtype("pyarrow")}.get)


def _check_quotes(text: str, separator: str) -> None:
    """A quote that is never closed swallows the rows below it into one cell."""
    reader, whole_lines = csv.reader(io.StringIO(text), delimiter=separator, strict=True), 0
    try:
        for _ in reader:
            whole_lines = reader.line_num
    except csv.Error:
        raise BadInput(f"line {whole_lines + 1} opens a quote that is not closed properly") from None


def _ragged(line: int, fields: int, width: int) -> BadInput:
    return BadInput(f"line {line} has {fields} field{'s' * (fields != 1)}, and most lines have {width}")


def _find_table(text: str) -> tuple[str, int, list[str]]:
    """The separator that splits rows most evenly, and where the table starts below any title."""
    candidates = []
    for separator in _SEPARATORS:
        rows = list(islice(csv.reader(io.StringIO(text[: 1 << 22]), delimiter=separator), _SNIFFED_ROWS))
        widths = Counter(len(row) for row in rows if any(cell.strip() for cell in row))
        if widths:
            width, count = max(widths.items(), key=lambda item: (item[1], item[0]))
            candidates.append(((width > 1, count), separator, width, rows))
    _, separator, width, rows = max(candidates, key=lambda candidate: candidate[0])
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    least = 2 if max(filled) > 2 else 1  # a spreadsheet pads its title with separators
    for line, row in enumerate(rows):
        if len(row) == width and filled[line] >= least:
            return separator, line, row
        if filled[line] > max(2, width // 2):
            raise _ragged(line + 1, len(row), width)
    raise BadInput("it holds no table")


def _is_header(first: list[str], below: pd.DataFrame) -> bool:
    """A first row is data if it has numbers wherever the rows below do, unless they look like labels."""

    def numeral(cell: str) -> bool:
        return is_number(cell.replace(",", ""))

    numeric = [position for position in range(len(first)) if all(map(numeral, below.iloc[:, position]))]
    counting = [cell for cell in first if cell] == [str(i) for i in range(sum(map(bool, first)))]
    if counting or not numeric or not all(numeral(first[position]) for position in numeric):
        return True
    # Years or wavelengths: rising whole numbers, above columns of fractions.
    labels = [int(first[position]) for position in numeric if first[position].isdecimal()]
    fractional = all(
        below.iloc[:, position].str.contains(r"[.,]\d*[1-9]").mean() > 0.8 for position in numeric if len(below)
    )
    return len(labels) == len(numeric) > 1 and labels == sorted(set(labels)) and fractional


def _with_plain_numerals(table: pd.DataFrame, separator: str) -> pd.DataFrame:
    """Rewrite 1.234,5 or 1,234.5 as 1234.5. One value that can be read only one way settles the file."""
    with_commas = {}
    for position in range(table.shape[1]):
        column = table.iloc[:, position]
        cells = column[has_comma := column.str.contains(",", regex=False)]
        decimal, grouped = cells.str.fullmatch(_DECIMAL_COMMA), cells.str.fullmatch(_GROUPED)
        if (
            len(cells)
            and (decimal | grouped).all()
            and all(map(is_number, column[~has_comma].str.replace(".", "").unique()))
        ):
            with_commas[position] = cells, (decimal & ~grouped).any(), (grouped & ~decimal).any()
    if not with_commas:
        return table
    some_decimal = any(decimal for _, decimal, _ in with_commas.values())
    some_grouped = any(grouped for _, _, grouped in with_commas.values())
    points = [table.iloc[:, i].str.fullmatch(r"[+-]?\d*\.(\d{1,2}|\d{4,})").any() for i in range(table.shape[1])]
    if not (some_decimal or some_grouped):
        some_grouped = any(points) or separator == ","
    if some_decimal == some_grouped or (some_decimal and any(points[position] for position in with_commas)):
        position, (cells, _, _) = next(iter(with_commas.items()))
        problem = f"the comma in {cells.iloc[0]!r} may mark decimals or thousands; save numbers without grouping"
        raise BadInput(problem, row=int(cells.index[0]), column=str(table.columns[position]))
    for position in range(table.shape[1]):
        cells = table.iloc[:, position]
        if some_grouped and position in with_commas:
            table.isetitem(position, cells.str.replace(",", ""))
        elif some_decimal and not points[position] and (position in with_commas or separator != ","):
            numeral = cells.str.fullmatch(rf"{_DECIMAL_COMMA}|[+-]?[1-9]\d{{0,2}}(\.\d{{3}})+")
            table.isetitem(position, cells.mask(numeral, cells.str.replace(".", "").str.replace(",", ".")))
    return table
