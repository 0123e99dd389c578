"""Format states, times and numbers for people to read."""

import time
from datetime import UTC, datetime

from latentwatch.core.plurals import plural

_UNITS = ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)
_TONES = {"alarm": "bad", "critical": "bad", "ok": "good", "waiting": "quiet", "learning": "quiet"}
_URGENCY = "bad", "unsure", "quiet", "good"


def tone(state: str) -> str:
    """Choose the colour of a state or a severity. Only a monitor that is known to be healthy looks healthy."""
    return _TONES.get(state, "unsure")


def urgency(state: str) -> int:
    """Return the place of a state in a list that has the most urgent first."""
    return _URGENCY.index(tone(state))


def sentence(text: str) -> str:
    """Give a text a capital letter and a full stop."""
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


def duration(seconds: float) -> str:
    """Format a length of time in the largest unit that it holds at least twice."""
    unit, length = next((one for one in _UNITS if seconds >= 2 * one[1]), _UNITS[-1])
    return plural(round(max(0, seconds) / length), unit)


def ago(moment: float) -> str:
    """Say how long ago a Unix time was."""
    return "just now" if (age := time.time() - moment) < 10 else f"{duration(age)} ago"


def clock(moment: float | None, pattern: str = "%Y-%m-%d %H:%M:%S UTC") -> str:
    """Format a time. Return nothing for one outside the calendar, since a file's time column may be a counter."""
    try:
        return "" if moment is None else f"{datetime.fromtimestamp(moment, UTC):{pattern}}"
    except (OverflowError, ValueError, OSError):
        return ""
