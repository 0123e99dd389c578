"""How time and memory grow with the window, the columns and the reference. Each line runs in a fresh process."""

import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np

import latentwatch
from common import as_time, bent_rows, fastest, parser, print_header, print_row, use_one_core

WINDOWS = 8, 256, 8192, 100_000
# The reference's rows and columns, the windows, and other options.
CASES = [
    (10_000, 64, WINDOWS, {}),
    *((10_000, columns, [256], {}) for columns in (3, 384, 3072)),
    *((rows, 16, [256], {}) for rows in (1000, 10_000, 100_000, 1_000_000)),
    (100_000, 64, [256], {}),
    (100_000, 3, [1000], {"detector": "ddks", "flow": "identity"}),
]


def _peak_mb() -> str:
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f}"


def fit(folder: str, rows: int, columns: int, options: dict) -> list[str]:
    table, started = bent_rows(rows, columns, np.random.default_rng(0)), time.perf_counter()
    latentwatch.fit(table, **options).save(folder)
    return [as_time(time.perf_counter() - started), _peak_mb()]


def score(folder: str, columns: int, size: int, device: str) -> list[str]:
    reference, count = latentwatch.load(folder, device), max(1, min(16_384, (1 << 22) // columns) // size)
    windows = bent_rows(count * size, columns, np.random.default_rng(1)).reshape(count, size, columns)
    (seconds,) = fastest(lambda: reference.test_many(windows), repeats=4)
    return [as_time(seconds / count), as_time(seconds / count / size), _peak_mb()]


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    device = options.parse_args().device
    print_header("Reference", "`fit`", "Peak MB", "Window", "Per window", "Per row", "Peak MB")
    with ProcessPoolExecutor(1, get_context("spawn"), use_one_core, max_tasks_per_child=1) as fresh:
        for rows, columns, sizes, settings in CASES:
            with tempfile.TemporaryDirectory() as folder:
                fitted = fresh.submit(fit, folder, rows, columns, settings | {"device": device}).result()
                left = [f"{rows:,} × {columns:,}" + ", `ddks`" * bool(settings), *fitted]
                for size in sizes:
                    print_row(*left, f"{size:,}", *fresh.submit(score, folder, columns, size, device).result())
                    left = [""] * 3


if __name__ == "__main__":
    main()
