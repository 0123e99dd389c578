"""Each kind of row, flow and detector: `fit`, and a window of 256 rows through Python, `check` and HTTP."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

import latentwatch
from common import as_time, bent_rows, fastest, parser, print_header, print_row
from latentwatch.cli.commands import app
from latentwatch.cli.send import send_rows
from latentwatch.fit_options import DETECTOR_NAMES
from latentwatch.flows import FLOWS
from latentwatch.service.runtime.harness import LocalService, wait_for
from usage import cpu_seconds

WINDOW, FITTED = 256, 6000


def with_categories(numbers: np.ndarray, rng: np.random.Generator) -> pd.DataFrame:
    """Ten of the numbers, and six categories with 5 to 30 values each."""
    categories = {f"kind{j}": rng.choice([f"v{i}" for i in range(5 * j)], len(numbers)) for j in range(1, 7)}
    return pd.DataFrame(numbers[:, :10]).add_prefix("n").assign(**categories)


def cases(rng: np.random.Generator) -> Iterator[tuple[str, np.ndarray | pd.DataFrame, dict]]:
    numbers = bent_rows(FITTED + 256 * WINDOW, 16, rng)
    records = with_categories(numbers, rng)
    pictures = gaussian_filter(rng.standard_normal((FITTED + 8 * WINDOW, 32, 32, 3), np.float32), (0, 1.5, 1.5, 0.7))
    yield "16 numbers", numbers, {}
    yield "Records: 10 numbers, 6 categories", records, {}
    yield "Images of 32 × 32 × 3", (128 + 300 * pictures).clip(0, 255).astype(np.uint8), {}
    yield (
        "A signal, 4 segments of 64",
        np.sin(np.cumsum(rng.normal(0.3, 0.1, (1 << 18, 1)), 0)),
        {"segment": 64, "window": 4},
    )
    yield from ((f"`--flow {flow}`", numbers, {"flow": flow}) for flow in FLOWS)
    yield from (
        (f"`--detector {name}`", numbers, {"detector": name, "flow": "whiten"})
        for name in DETECTOR_NAMES
        if name != "auto"
    )


def check(*arguments: object) -> None:
    """The command itself, less the start of Python and torch."""
    with redirect_stdout(StringIO()):
        app(["check", *map(str, arguments)], standalone_mode=False)


def is_served(service: LocalService, name: str) -> bool:
    return service.http.get(f"/v1/monitors/{name}").is_success


def start_up(folder: Path) -> None:
    def python(*arguments: str) -> partial:
        return partial(subprocess.run, [sys.executable, *arguments], stdout=subprocess.DEVNULL, check=True)

    jobs = {
        "`import torch`": python("-c", "import torch"),
        "`latentwatch --help`": python("-m", "latentwatch", "--help"),
        "`import latentwatch_client`": python("-c", "from latentwatch_client import Client"),
        "`latentwatch check` of one window": python(
            "-m", "latentwatch", "check", "m0", f"{folder}/one.npy", f"--models={folder}/models"
        ),
    }
    times, started = dict(zip(jobs, fastest(*jobs.values()), strict=True)), time.perf_counter()
    with LocalService(folder / "models", folder / "start", "--device=cpu"):
        times["`latentwatch serve`, until ready"] = time.perf_counter() - started
    print_header("Start-up", "Time", "Of `import torch`")
    for name, seconds in times.items():
        print_row(name, as_time(seconds), f"{seconds / times['`import torch`']:.2f}")


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    device = options.parse_args().device
    print_header("Rows, or setting", "`fit`", "Python", "`check`", "`send` and the service")
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalService(Path(scratch, "all"), Path(scratch), f"--device={device}") as service,
    ):
        folder = Path(scratch)
        for number, (label, rows, settings) in enumerate(cases(np.random.default_rng(0))):
            fitted, name, started = (
                FITTED * settings.get("segment", 1) // settings.get("window", 1),
                f"m{number}",
                time.perf_counter(),
            )
            reference = latentwatch.fit(rows[:fitted], device=device, **settings)
            fitting, traffic = time.perf_counter() - started, rows[fitted:]
            reference.save(folder / "all" / name)
            file = folder / ("rows.csv" if isinstance(rows, pd.DataFrame) else "rows.npy")
            traffic.to_csv(file, index=False) if isinstance(rows, pd.DataFrame) else np.save(file, traffic)
            if not number:
                reference.save(folder / "models" / name)
                np.save(folder / "one.npy", traffic[:WINDOW])
            windows = [traffic[start : start + WINDOW] for start in range(0, len(traffic), WINDOW)]
            command = partial(check, name, file, f"--models={folder}/all", f"--device={device}")
            times = fastest(partial(reference.test_many, windows), command, repeats=2)
            wait_for(partial(is_served, service, name), "the monitor")
            send_rows(service.url, name, traffic[:WINDOW])
            service.settled(name)
            before = sum(cpu_seconds(service).values()) + time.process_time()
            send_rows(service.url, name, file)
            service.settled(name)
            times.append(sum(cpu_seconds(service).values()) + time.process_time() - before)
            print_row(label, as_time(fitting), *(as_time(seconds / len(windows)) for seconds in times))
        start_up(folder)


if __name__ == "__main__":
    main()
