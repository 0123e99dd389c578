"""What the benchmarks share: the command line, timing, and tables."""

import argparse
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from threadpoolctl import threadpool_limits

ROOT = Path(__file__).resolve().parents[1]


def use_one_core() -> None:
    torch.set_num_threads(1)
    threadpool_limits(1)


def in_parallel(work: Callable, jobs: Sequence[tuple]) -> Iterator:
    """One process per core, with results in order. Not for anything that is timed."""
    with ProcessPoolExecutor(mp_context=get_context("spawn"), initializer=use_one_core) as pool:
        yield from pool.map(work, *zip(*jobs, strict=True)) if jobs else ()


def parser(description: str | None, *, data: bool = True) -> argparse.ArgumentParser:
    """Also confines the process to one core, which is what every time is stated for."""
    use_one_core()
    options = argparse.ArgumentParser(description=description)
    if data:
        options.add_argument("--data", type=Path, required=True, help="the folder that docs/benchmarks.md describes")
    return options


def fastest(*jobs: Callable[[], object], repeats: int = 5) -> list[float]:
    """Each job's best time in seconds. They take turns, so that a busy machine slows all alike."""
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for position, job in enumerate(jobs):
            started = time.perf_counter()
            job()
            best[position] = min(best[position], time.perf_counter() - started)
    return best


def bent_rows(rows: int, columns: int, rng: np.random.Generator) -> np.ndarray:
    """Mixed and curved columns, so that `auto` has a reason to train its slowest flow. All draws share one law."""
    hidden = rng.standard_normal((rows, columns), np.float32)
    hidden[:, 1::2] += hidden[:, :-1:2] ** 2
    return hidden + hidden @ (
        0.8 / columns**0.5 * np.random.default_rng(0).standard_normal((columns, columns), np.float32)
    )


def as_time(seconds: float) -> str:
    unit, scale = ("s", 1) if seconds >= 0.9995 else ("ms", 1e3) if seconds >= 0.9995e-3 else ("µs", 1e6)
    return f"{seconds * scale:.3g} {unit}"


def fill_page(page: Path, sections: dict[str, str]) -> None:
    """Replace what stands between `<!-- NAME -->` and `<!-- end -->`."""
    text = page.read_text()
    for name, section in sections.items():
        before, marker, rest = re.split(f"(<!-- {name} -->\n)", text)
        text = f"{before}{marker}{section}\n{rest[rest.index('<!-- end -->') :]}"
    page.write_text(text)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print("|" + " --- |" * len(names))


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def cut(rows: Sequence, size: int) -> Iterable:
    return [rows[start : start + size] for start in range(0, len(rows) - size + 1, size)]
