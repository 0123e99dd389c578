"""Define the state that the rule for measured quality carries from one set of labels to the next."""

import numpy as np
from msgspec import Struct

from latentwatch.alarms.performance.records import LABELLED
from latentwatch.alarms.state import Incident

KEPT_ROWS = 2560  # Chosen by hand. These give an accuracy to within about one point, and take 130 kB.


class OpenDrop(Struct, frozen=True):
    """Hold an open incident, with the scope and the statistic whose sum must fall to zero before it resolves."""

    incident: Incident
    scope: int
    statistic: int


class PerformanceState(Struct, frozen=True, kw_only=True):
    """Hold all that the rule remembers. msgspec can encode it, and `PerformanceState()` is that of a new monitor.

    Attributes:
        version: The `Task.version` that the rest belongs to.
        opened: The number of incidents so far, which makes their ids.
        blocks: The number of blocks of labels that have been weighed, which times the reviews.
        labelled: The bytes of the latest labelled rows, in the order of their arrival.
        sums: The bytes of each scope's and statistic's cumulative sum.
        starts: The bytes of the position among the labelled rows at which each sum last left zero.
        open: The open incidents, the oldest first.
    """

    version: str = ""
    opened: int = 0
    blocks: int = 0
    labelled: bytes = b""
    sums: bytes = b""
    starts: bytes = b""
    open: tuple[OpenDrop, ...] = ()

    @property
    def rows(self) -> np.ndarray:
        """Return the latest labelled rows."""
        return np.frombuffer(self.labelled, LABELLED)

    @property
    def incidents(self) -> list[Incident]:
        """Return the open incidents, the newest first."""
        return [one.incident for one in reversed(self.open)]
