"""Detect a file's decimal mark, and rewrite numerals such as 1.234,5 and 1,234.5 as 1234.5.

The mark is decided once for a file, before any row is returned. The thresholds were chosen by hand.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

import pyarrow as pa
import pyarrow.compute as pc

from latentwatch.core.errors import BadInput
from latentwatch.data.readers.csv.header_detection import is_value
from latentwatch.data.readers.options import ReadOptions
from latentwatch.data.schema.coerce import is_number
from latentwatch.data.schema.units import DECIMAL_MARKS, GROUPING, NUMERAL, describe_ambiguous_mark

_ADDRESS = r"^\d{1,3}(\.[012]\d\d){3}$"  # An IP address looks like a number with points between its thousands.


def plain_numerals(cells: pa.Array, mark: str) -> pa.Array:
    """Remove the thousands separators from the numerals, and write their decimal mark as a point."""
    plain = cells
    for character in _held(cells, GROUPING[mark]):
        plain = pc.replace_substring(plain, character, "")
    if mark == "," and _held(cells, ","):
        plain = pc.replace_substring(plain, ",", ".")
    return cells if plain is cells else pc.if_else(pc.match_substring_regex(cells, NUMERAL[mark]), plain, cells)


def find_marks(
    blocks: Iterable[pa.RecordBatch], names: Mapping[int, object], separator: str, options: ReadOptions
) -> dict[int, str]:
    """Return the decimal mark of each numeric column. Read blocks until some number is unambiguous."""
    shown: dict[int, set[str]] = {}
    doubts: dict[int, tuple[int, str, bool]] = {}
    for count, block in enumerate(blocks):
        if not count:
            shown = {position: set() for position in names if _holds_numerals(block.column(position))}
        if options.decimal:
            return dict.fromkeys(shown, DECIMAL_MARKS[options.decimal])
        commas = any(_held(block.column(position), ",") for position in shown)
        only_points = False
        for position, marks in shown.items():
            if not _held(cells := block.column(position), ".,"):
                continue
            if only_points and _is_plain(cells):  # This saves running the patterns on a wide file.
                marks.add(".")
                continue
            point, comma = (pc.match_substring_regex(cells, NUMERAL[mark]) for mark in ".,")
            marks.update(m for m, a, b in ((".", point, comma), (",", comma, point)) if pc.and_not(a, b).true_count)
            only_points |= marks == {"."} and not commas
            either = pc.and_(point, comma)
            if len(marks) != 1 and (doubtful := pc.and_(either, pc.match_substring_regex(cells, "[.,]"))).true_count:
                row = pc.index(doubtful, True).as_py()
                bare = pc.match_substring_regex(cells, r"^[1-9]\d{0,2}$").true_count > 0
                doubts.setdefault(position, (block["line"][row].as_py(), cells[row].as_py(), bare))
        if not shown or any(shown.values()):
            break

    votes = Counter(mark for marks in shown.values() for mark in sorted(marks))
    usual = votes.most_common(1)[0][0] if votes else "."
    # The comma wins if both occur.
    settled = {position: min(marks, default=usual) for position, marks in shown.items()}
    for position, (line, cell, bare) in doubts.items():
        if len(shown[position]) == 1 or len(votes) == 1:
            continue
        if options.schema and options.schema.decimal:
            return {j: settled[j] if len(shown[j]) == 1 else DECIMAL_MARKS[options.schema.decimal] for j in shown}
        # Semicolons suggest decimal commas, and so does a whole number such as 274 beside 18.678.
        if votes or (separator != "," and ("," in cell or separator == ";" or bare)):
            raise BadInput(f"line {line}, column {names[position]!r}: " + describe_ambiguous_mark(cell))
    return settled


def _holds_numerals(cells: pa.Array) -> bool:
    """Tell whether a column is mostly numerals. A column of text is left unchanged, even where it says "1,2"."""
    if _is_plain(cells):
        return True
    numeral = pc.and_not(*(pc.match_substring_regex(cells, text) for text in ("|".join(NUMERAL.values()), _ADDRESS)))
    others = cells.filter(pc.invert(numeral))
    words = {e["values"]: e["counts"] for e in pc.value_counts(others).to_pylist() if not is_number(e["values"])}
    # A few words such as "unknown" may be frequent among numbers, but text such as "1,2,3" may not.
    marks = len(words) <= 3 and not any(map(is_value, words))
    weight = int(len(pc.unique(cells)) <= 20) if marks else 20
    return not words or weight * sum(words.values()) < pc.not_equal(cells, "").true_count - len(others)


def _is_plain(cells: pa.Array) -> bool:
    try:
        cells.cast(pa.float64())
    except pa.ArrowInvalid:
        return False
    return True


def _held(cells: pa.Array, characters: str) -> list[str]:
    """Return those of `characters` that may occur in the cells. It searches the raw bytes, which is faster."""
    raw = bytes(cells.buffers()[2] or b"")
    return [character for character in characters if character.encode() in raw]
