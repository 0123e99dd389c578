"""Count the refusals that cannot be counted in Redis.

The workers behind one port share the counts through a memory-mapped file, because a scrape reaches only one worker.
"""

import mmap
import os
import tempfile
from typing import IO, Literal

import numpy as np

Kind = Literal["unavailable", "unauthorized"]
_KINDS = "unavailable", "unauthorized"


def counters_file(workers: int) -> IO[bytes]:
    """Return a new file with room for the counters of this many workers."""
    file = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
    os.ftruncate(file.fileno(), 8 * len(_KINDS) * workers)
    return file


class SharedCounters:
    """One worker's view of the counters. It writes only its own row, so no lock is needed."""

    def __init__(self, descriptor: int, worker: int) -> None:
        self._all = np.frombuffer(mmap.mmap(descriptor, 0), np.int64).reshape(-1, len(_KINDS))
        self._worker = worker

    def add(self, kind: Kind) -> None:
        """Count one refusal."""
        self._all[self._worker, _KINDS.index(kind)] += 1

    def total(self, kind: Kind) -> int:
        """Return the count over all workers."""
        return int(self._all[:, _KINDS.index(kind)].sum())
