"""`latentwatch check` on a file and on one ten times larger: time and peak memory, in each format that streams."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from common import parser, print_header, print_row

NUMBERS = [f"x{position}" for position in range(16)]
FORMATS = "csv", "csv.gz", "unsorted.csv", "jsonl", "parquet", "npy"
PIECE = 20_000


def pieces(rows: int, *, shuffled: bool = False) -> Iterator[pd.DataFrame]:
    rng = np.random.default_rng(rows)
    for start in range(0, rows, PIECE):
        count = min(PIECE, rows - start)
        seconds = rng.integers(0, rows, count) if shuffled else start + np.arange(count)
        frame = pd.DataFrame(rng.normal(size=(count, len(NUMBERS))).round(4), columns=NUMBERS)
        yield frame.assign(plan=rng.choice(["free", "basic", "gold"], count), at=1_700_000_000 + seconds)


def write(path: Path, rows: int) -> None:
    """A piece at a time: a child's peak memory starts from its parent's."""
    with pa.output_stream(path) as file:  # which gzips by the name
        if path.suffix == ".npy":
            header = {"descr": "<f8", "fortran_order": False, "shape": (rows, len(NUMBERS))}
            np.lib.format.write_array_header_1_0(file, header)
        writer = None
        for frame in pieces(rows, shuffled="unsorted" in path.name):
            if path.suffix == ".npy":
                file.write(frame[NUMBERS].to_numpy().tobytes())
            elif path.suffix == ".jsonl":
                file.write(frame.to_json(orient="records", lines=True).encode())
            else:
                table = pa.table(frame)
                kind = pyarrow.parquet.ParquetWriter if path.suffix == ".parquet" else pyarrow.csv.CSVWriter
                (writer := writer or kind(file, table.schema)).write(table)
        if writer:
            writer.close()


def run(folder: Path, *arguments: str) -> tuple[float, float, float]:
    """Seconds on the clock, seconds of CPU, and the peak of resident memory in MB."""
    started = time.perf_counter()
    command, environment = [sys.executable, "-m", "latentwatch", *arguments], os.environ | {"OMP_NUM_THREADS": "1"}
    with tempfile.TemporaryFile() as output:
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 1):
            output.seek(0)
            sys.exit(output.read().decode())
    peak = usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    return time.perf_counter() - started, usage.ru_utime + usage.ru_stime, peak


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--rows", type=int, default=100_000, help="in the smaller file")
    options.add_argument("--formats", nargs="+", choices=FORMATS, default=FORMATS)
    arguments = options.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print_header("File", "Rows", "MB", "Seconds", "CPU s", "CPU s less start-up", "Peak MB")
        for suffix in arguments.formats:
            path, monitor = folder / f"rows.{suffix}", "array" if suffix == "npy" else "table"
            if not (folder / "models" / monitor).exists():
                write(path, 20_000)
                run(folder, "fit", path.name, f"--name={monitor}", *["--time=at"] * (monitor == "table"))
            start_up = None
            for rows in 256, arguments.rows, 10 * arguments.rows:
                write(path, rows)
                seconds, cpu, peak = run(folder, "check", monitor, path.name, "--device=cpu")
                start_up = start_up or cpu
                figures = path.stat().st_size / 1e6, seconds, cpu, cpu - start_up
                print_row(suffix, f"{rows:,}", *(f"{figure:,.1f}" for figure in figures), f"{peak:,.0f}")
            path.unlink()


if __name__ == "__main__":
    main()
