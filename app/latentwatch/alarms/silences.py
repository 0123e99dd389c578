"""Decide which incidents a monitor's silences hold back. The code is pure.

The whole monitor can have one silence, and so can each of its columns. An incident is silenced while the monitor is,
or while every column that the incident names is.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from latentwatch.alarms.events import Event, incident_event
from latentwatch.alarms.run import incident_document
from latentwatch.alarms.state import Incident
from latentwatch.core.errors import TooLarge
from latentwatch.core.results import Silence

MOST_COLUMNS = 100  # Chosen by hand, because every poll of a monitor reads its silences.
_PART_SEPARATOR = re.compile(r"[\[ .]")  # As in "embedding[3]", a signal's "pressure level", or "user.age".


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnSilence:
    """Hold back the incidents of one column and of its parts, such as a vector's elements. Times are in Unix seconds.

    `unrelated` has the other columns whose names only look like parts, as "price usd" does beside "price".
    """

    since: float
    until: float
    reason: str = ""
    unrelated: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Silences:
    """Hold the latest silence of a monitor, and of each of its columns.

    The records outlast their silences, because receivers are reminded of what is still open at the end of one.
    """

    monitor: Silence | None = None
    columns: dict[str, ColumnSilence] = field(default_factory=dict)

    def until(self, start: Event) -> float:
        """Return when the latest silence of an incident or problem ends or ended, or 0 if it has had none."""
        whole = self.monitor.until if self.monitor else 0
        names = named_columns(start.data) if self.columns and start.topic == "drift" else []
        found = [one for name in names if (one := self._of_column(name))]
        if not found or len(found) < len(names):
            return whole
        until = min(one.until for one in found)
        return max(whole, until) if max(one.since for one in found) < until else whole  # They may not have overlapped.

    def silenced(self, incidents: Iterable[Incident], now: float) -> dict[str, float]:
        """Return the time until which each silenced incident is held back, by its id."""
        if not self.monitor and not self.columns:
            return {}
        return {one.id: until for one in incidents if (until := self.until(incident_event("", one))) > now}

    def unsilenced_columns(self, incidents: Iterable[Incident], now: float) -> dict[str, list[str]]:
        """Return, by id, the other columns of each incident that is not silenced although some of its columns are."""
        found = {}
        for incident in incidents:
            names = incident_columns(incident)
            others = [name for name in names if not ((one := self._of_column(name)) and one.until > now)]
            if 0 < len(others) < len(names) and not self.silenced([incident], now):
                found[incident.id] = others
        return found

    def of_monitor(self, now: float) -> Silence | None:
        """Return the silence of the whole monitor, if it is in force."""
        return self.monitor if self.monitor and self.monitor.seconds_left(now) else None

    def of_columns(self, now: float) -> dict[str, Silence]:
        """Return the silences of columns that are in force, by column."""
        return {name: Silence(one.until, one.reason) for name, one in self.columns.items() if one.until > now}

    def begun(self, silence: Silence, columns: Collection[str], all_columns: Collection[str], now: float) -> Self:
        """Return the silences with a new one for each of `columns`, or for the whole monitor if there are none."""
        if not columns:
            return replace(self, monitor=silence)
        records = dict(self.columns)
        for name in columns:
            unrelated = tuple(other for other in all_columns if name in all_columns and _is_part(other, name))
            records[name] = ColumnSilence(since=now, until=silence.until, reason=silence.reason, unrelated=unrelated)
        if sum(one.until > now for one in records.values()) > MOST_COLUMNS:
            raise TooLarge(f"at most {MOST_COLUMNS} columns can be silenced at once; silence the whole monitor instead")
        latest = sorted(records.items(), key=lambda item: item[1].until)[-2 * MOST_COLUMNS :]
        return replace(self, columns=dict(sorted(latest)))

    def ended(self, columns: Collection[str], now: float) -> Self:
        """Return the silences after those of `columns` have ended, or after all have if no column is given."""
        ending = [name for name in self.of_columns(now) if name in columns or not columns]
        records = self.columns | {name: replace(self.columns[name], until=now) for name in ending}
        monitor = Silence(now) if self.of_monitor(now) and not columns else self.monitor
        return replace(self, monitor=monitor, columns=records)

    def _of_column(self, name: str) -> ColumnSilence | None:
        """Return the silence that lasts longest, of those that cover a column or a part of one."""
        covering = (
            one
            for column, one in self.columns.items()
            if is_within(name, column) and not any(is_within(name, other) for other in one.unrelated)
        )
        return max(covering, key=lambda one: one.until, default=None)


def is_within(name: str, column: str) -> bool:
    """Say whether a name is that of a column, or has the form of the name of one of its parts."""
    return name == column or _is_part(name, column)


def _is_part(name: str, column: str) -> bool:
    return name.startswith(column) and bool(_PART_SEPARATOR.match(name, len(column)))


def named_columns(incident: Mapping[str, Any]) -> list[str]:
    """Return the columns that an incident's JSON says have changed. A slice's own column is not one of them."""
    changed = [one["name"] for one in incident.get("features", ()) if one["change"]]
    subjects = [one["subject"]["column"] for one in incident.get("findings", ())]
    return [name for name in dict.fromkeys([*changed, *subjects]) if name]


def incident_columns(incident: Incident) -> list[str]:
    """Return the columns that an incident says have changed."""
    return named_columns(incident_document(incident))
