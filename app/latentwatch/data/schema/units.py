"""Read durations, and numbers with a unit such as "$1,200.00". Requests use this, so it avoids pandas."""

import math
import re
import unicodedata
from typing import NamedTuple

from latentwatch.core.errors import option

DECIMAL_MARKS = {"point": ".", "comma": ","}

_GAPS = "'’ \xa0\u202f"  # noqa: RUF001
GROUPING = {".": "," + _GAPS, ",": "." + _GAPS}  # These are the thousands separators for each decimal mark.
NUMERAL = {
    mark: rf"^[-+−]?(\d*|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)([{mark}]\d+)?([eE][-+]?\d+)?$"
    for mark, grouping in GROUPING.items()
}

_MAX_LENGTH = 64  # Chosen by hand. Longer text is refused before any pattern runs on it.
_QUANTITY = re.compile(
    r"(?P<sign>[-+]?)(?P<before>[^\d\s().,+-]{0,4})\s?(?P<late_sign>[-+]?)"
    rf"(?P<digits>[.,]?\d(?:[\d.,{_GAPS}]*\d)?(?:[eE][-+]?\d+)?)(?P<space>\s?)(?P<after>(?:[^\d\s.,]\D{{0,19}}[23]?)?)"
)

_AMOUNT = r"\d+(?:\.\d+)?"
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "min": 60, "s": 1, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_PART = re.compile(rf"({_AMOUNT}) ?(min|ms|us|µs|ns|[dhms]) ?")
_PARTS = re.compile(f"(?:{_PART.pattern})+")
_ISO = re.compile(rf"P(?=.)(?:{_AMOUNT}D)?(?:T(?=.)(?:{_AMOUNT}H)?(?:{_AMOUNT}M)?(?:{_AMOUNT}S)?)?")
_DAYS_AND_CLOCK = re.compile(r"(?:(-?\d+) days?,? ?)?(?:([-+]?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?)?")


class Quantity(NamedTuple):
    """A numeral and its unit.

    Attributes:
        numeral: The sign, the digits and the separators as they were written.
        unit: The unit, which may be empty.
        is_evident: True for "5%" or "36 months", and False for "5G" or "SKU 12", which may be names.
    """

    numeral: str
    unit: str
    is_evident: bool

    def fits(self, decimal: str) -> bool:
        """Tell whether the numeral is valid with this decimal mark."""
        return bool(re.match(NUMERAL[decimal], self.numeral))

    def has_unit(self, unit: str) -> bool:
        """Tell whether the quantity has this unit, in the singular or the plural."""
        return singular(self.unit) == singular(unit)


def describe_ambiguous_mark(numeral: str) -> str:
    """Return the error message for a numeral such as 1.200, which has two possible values."""
    problem = f"the {'comma' if ',' in numeral else 'point'} in {numeral!r} may mark decimals or thousands"
    return f"{problem}. Name the decimal mark with " + option("decimal", "point") + " or " + option("decimal", "comma")


def singular(unit: str) -> str:
    """Drop a plural ending, so that "1 month" and "2 months" have the same unit. "ms" is left as it is."""
    return unit.removesuffix("s") if len(unit) > 2 else unit


def split_quantity(text: str) -> Quantity | None:
    """Split text into a numeral and a unit, or return None if it is not written that way."""
    text = text.strip().replace("−", "-")
    in_brackets = text[:1] + text[-1:] == "()"  # Accountants write a negative amount in this way.
    if len(text) > _MAX_LENGTH or not (parts := _QUANTITY.fullmatch(text[1:-1] if in_brackets else text)):
        return None
    before, after = parts["before"], parts["after"]
    is_money = any(unicodedata.category(character) == "Sc" for character in before + after)
    has_symbol = is_money or after.startswith(("%", "‰", "°"))
    if (before and not is_money and not re.fullmatch("[A-Z]{3}", before)) or (in_brackets and not is_money):
        return None
    if after and not (has_symbol or after[0].isalpha()):
        return None
    numeral = "-" * in_brackets + parts["sign"] + parts["late_sign"] + parts["digits"]
    return Quantity(numeral, f"{before} {after}".strip(), has_symbol or bool(after and parts["space"]))


def read_quantity(text: str, unit: str, decimal: str) -> float | None:
    """Return the number that the text gives in this unit, or None if it has another unit or decimal mark."""
    quantity = split_quantity(text)
    if quantity is None or not quantity.has_unit(unit) or not quantity.fits(decimal):
        return None
    return float(re.sub(f"[{GROUPING[decimal]}]", "", quantity.numeral).replace(",", "."))


def read_duration(text: str) -> float | None:
    """Return the seconds in a duration as pandas, Python, PostgreSQL, Go or ISO 8601 writes it, or else None."""
    if not 0 < len(text := text.strip()) <= _MAX_LENGTH:
        return None
    if text == "NaT":
        return math.nan
    if clock := _DAYS_AND_CLOCK.fullmatch(text):
        days, sign, hours, minutes, seconds = clock.groups("0")
        rest = 3600 * int(hours) + 60 * int(minutes) + float(seconds)
        return 86400 * int(days) + (-rest if sign == "-" else rest)
    unsigned = text.removeprefix("-")
    if not (_ISO.fullmatch(unsigned) or _PARTS.fullmatch(unsigned)):
        return None
    total = sum(float(amount) * _SECONDS[unit] for amount, unit in _PART.findall(unsigned.lower()))
    return total if unsigned == text else -total
