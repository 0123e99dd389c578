"""Make good use of a CPU's cores and memory."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

import numpy as np
import torch

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")


def on_every_core(work: Callable[[Chunk], Result], chunks: Sequence[Chunk], threads: int) -> list[Result]:
    """Apply `work` to the chunks in parallel. This is faster than parallelising each operation, as most are small."""
    if min(threads, len(chunks)) < 2:
        return list(map(work, chunks))
    return list(_pool(threads, os.getpid()).map(work, chunks))


@cache
def keep_freed_memory() -> None:
    """Make glibc keep freed memory for the next batch, instead of returning it and then faulting it in again.

    Those page faults take up to a third of the time of scoring. glibc keeps blocks that are smaller than the largest
    one that it has seen freed, up to 32 MiB (see M_MMAP_THRESHOLD in mallopt(3)), so freeing one such block is enough.
    The whole process may then hold about 62 MiB of free memory, so call this only when a large batch needs it.
    """
    np.empty(31 << 20, np.uint8)


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Return a pool whose threads each use one core. `process` is a cache key, since a fork does not copy threads."""
    pool, everyone = ThreadPoolExecutor(threads, "latentwatch"), Barrier(threads)

    def keep_to_one_core(_: int) -> None:
        torch.get_num_threads()  # A thread's first call sets the default, which would undo the next line.
        torch.set_num_threads(1)
        everyone.wait()

    list(pool.map(keep_to_one_core, range(threads)))
    torch.set_num_threads(threads)  # Those calls also changed the default for later threads, so restore it.
    return pool
