"""Format states, times and numbers for people to read."""

import re
import shlex
import time
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from latentwatch.alarms import Incident
from latentwatch.core.plurals import plural

Unit = Literal["window", "batch"]
PLURALS: dict[Unit, str] = {"window": "windows", "batch": "batches"}

_UNITS = ("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1)
_TONES = {"critical": "bad", "ok": "good", "waiting": "quiet", "learning": "quiet"}
_URGENCY = "critical", "broken", "degraded", "stale", "warning", "learning", "waiting", "ok"


def tone(state: str) -> str:
    """Choose the colour of a state or a severity. Only a monitor that is known to be healthy looks healthy."""
    return _TONES.get(state, "unsure")


def urgency(state: str) -> int:
    """Return the place of a state in a list that has the most urgent first."""
    return _URGENCY.index(state)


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


def between(earliest: float | None, latest: float | None) -> str:
    """Say when something happened that lies between two times. Return nothing if the later one is unknown."""
    first, last = clock(earliest), clock(latest)
    if not last or not first or first >= last:
        return last and f"{'about' if first == last else 'by'} {last}"
    day = first.partition(" ")[0]
    return f"between {first.removesuffix(' UTC')} and {last.removeprefix(day).strip()}"


def count_incidents(incidents: Iterable[Incident]) -> str:
    """Count incidents by severity, as in "1 critical incident and 2 warnings"."""
    severities = [incident.severity for incident in incidents]
    counts = (severities.count("critical"), "critical incident"), (severities.count("warning"), "warning")
    return " and ".join(plural(count, noun) for count, noun in counts if count)


def command(*words: str) -> list[str]:
    """Write a latentwatch command for a shell, in parts that each start at an option, where a line may break."""
    return re.split(r" (?=--)", shlex.join(["latentwatch", *words]))
