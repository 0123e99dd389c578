"""Choose and order the monitors for the list of all monitors."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from latentwatch.service.status import MonitorStatus
from latentwatch.service.ui import presenter, words
from latentwatch.service.ui.model import Paged

_PAGE_SIZE = 50  # Chosen by hand.


class FleetRow(NamedTuple):
    """One monitor in the list. A broken one has no status."""

    name: str
    state: str
    headline: str
    status: MonitorStatus | None


@dataclass(frozen=True, slots=True)
class Fleet:
    """One page of the monitors that match a search and a state, the most urgent first. `counts` covers all monitors."""

    rows: Paged[FleetRow]
    counts: Mapping[str, int]
    search: str
    state: str | None

    @classmethod
    def of(
        cls, statuses: Sequence[MonitorStatus], broken: Mapping[str, str], search: str, state: str | None, page: int
    ) -> Self:
        """Make the list. `broken` says why each monitor that is not served is not."""
        rows = [FleetRow(one.name, presenter.state_of(one), presenter.headline(one), one) for one in statuses]
        rows += [FleetRow(name, "broken", words.sentence(cause), None) for name, cause in broken.items()]
        rows.sort(key=lambda row: (words.urgency(row.state), row.name))
        found = [row for row in rows if search.strip().lower() in row.name.lower() and state in (None, row.state)]
        return cls(Paged.of(found, page, _PAGE_SIZE), Counter(row.state for row in rows), search, state)
