"""Chunks of windows, spread over torch's threads. That beats spreading each operation, most of which are small."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from threading import Barrier
from typing import TypeVar

import torch

Chunk = TypeVar("Chunk")
Result = TypeVar("Result")


def on_every_core(work: Callable[[Chunk], Result], chunks: Sequence[Chunk], threads: int) -> list[Result]:
    if min(threads, len(chunks)) < 2:
        return list(map(work, chunks))
    return list(_pool(threads, os.getpid()).map(work, chunks))


@cache
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """`process` is only a key: a forked child has none of its parent's threads."""
    pool, everyone = ThreadPoolExecutor(threads, "latentwatch"), Barrier(threads)

    def keep_to_one_core(_: int) -> None:
        torch.get_num_threads()  # a thread takes the default on its first call, which would undo the next line
        torch.set_num_threads(1)
        everyone.wait()

    list(pool.map(keep_to_one_core, range(threads)))
    torch.set_num_threads(threads)  # the default for later threads, which those calls changed too
    return pool
