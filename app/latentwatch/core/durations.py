"""Parse and write lengths of time as people write them."""

import re

from latentwatch.core.errors import BadInput

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}
_DURATION = re.compile(
    r"(\d+(?:\.\d+)?) ?(s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?|w(?:eeks?)?|y(?:ears?)?)?"
)


def parse_duration(text: str) -> float:
    """Return the seconds in text such as "90s", "10m", "12h" or "30 days". A plain number means seconds."""
    match = _DURATION.fullmatch(text.strip().lower())
    if not match or float(match[1]) == 0:
        raise BadInput(f"{text!r} is not a length of time; write it like 90s, 10m, 12h or 30d")
    return float(match[1]) * _UNITS[(match[2] or "s")[0]]


def write_duration(seconds: float) -> str:
    """Write seconds as `parse_duration` reads them, in the largest unit up to days that gives a whole number."""
    unit = next((unit for unit in "dhm" if seconds % _UNITS[unit] == 0), "s")
    return f"{seconds / _UNITS[unit]:.12g}{unit}"
