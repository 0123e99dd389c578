"""Detect the separator of a text file, and split its lines into cells."""

import csv
import re
from collections.abc import Iterator
from itertools import chain
from typing import TextIO

from latentwatch.core.errors import BadInput
from latentwatch.data.readers.csv.header_detection import Line, is_value, usual_width
from latentwatch.data.readers.options import ReadOptions
from latentwatch.data.schema.units import NUMERAL

_SEPARATORS = "\t;,|"

csv.field_size_limit(max(csv.field_size_limit(), 1 << 22))  # A cell may hold an embedding.


def find_separator(head: list[str], options: ReadOptions) -> str:
    """Return the separator that splits the lines most evenly.

    `csv.Sniffer` is not used, because titles and decimal commas mislead it.
    """
    first, *rest = [line.strip() for line in head if line.strip()] or [""]
    if rest and all(any(re.match(pattern, line) for pattern in NUMERAL.values()) for line in rest):
        named = not is_value(first) and not re.search(f"[{_SEPARATORS}]", first)
        if (named or options.decimal == "comma") and any("," in line for line in rest):
            return ";"  # There is one column, and the commas are inside its numbers.
    evenness = {}
    for separator in _SEPARATORS:
        if any(separator in line for line in head):
            width, count = usual_width(split_lines(head, separator, 1))
            if width > 1:
                evenness[separator] = count
    if evenness:
        return max(evenness, key=evenness.__getitem__)
    words = (rest or [first])[-1].split()
    spaced = len(first.split()) >= len(words) > 1 and sum(map(is_value, words)) > len(words) / 2
    return " " if spaced else ","


def split_lines(lines: list[str], separator: str, first: int, rest: TextIO | None = None) -> list[Line]:
    """Return the records that start in `lines`, whose first line has the number `first`.

    If the last record continues in `rest`, the lines that it takes from there are appended to `lines`.
    """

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
