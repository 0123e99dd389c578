"""What `client.log(row)` costs its caller, against `json.dumps(row)`; and what importing the client costs."""

import json
import logging
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

import latentwatch
from common import fastest, parser, print_header, print_row
from latentwatch.service.runtime.harness import LocalService, free_port
from latentwatch_client import Client


def tables() -> dict[str, pd.DataFrame]:
    rng = np.random.default_rng(0)
    small = {"age": rng.integers(18, 80, 600), "score": rng.normal(size=600), "plan": rng.choice(["a", "b"], 600)}
    names = [f"feature_{i}" for i in range(256)]
    return {
        "small": pd.DataFrame(small),
        "wide": pd.DataFrame(rng.normal(size=(600, 256)), columns=names),
        "counts": pd.DataFrame(rng.integers(0, 100, (600, 256)), columns=names),
    }


def between_predictions(calls: list[Callable], row: object, count: int) -> np.ndarray:
    """Each call's times in µs. The sender works meanwhile, so any wait for it is included."""
    times = np.empty((count, len(calls)))
    for step in range(count):
        for position, call in enumerate(calls):
            time.sleep(0.0002)  # a model that computes without the GIL
            started = time.perf_counter()
            call(row)
            times[step, position] = time.perf_counter() - started
    return times.T * 1e6


def in_a_loop(calls: list[Callable], row: object, count: int) -> list[float]:
    jobs = [lambda call=call: [call(row) for _ in range(count)] for call in calls]
    return [seconds / count * 1e6 for seconds in fastest(*jobs)]


def cpu_of_all_threads(client: Client, row: object, count: int) -> float:
    client.flush()
    started = time.process_time()
    for _ in range(count):
        client.log(row)
    client.flush()
    return (time.process_time() - started) / count * 1e6


def import_seconds(module: str, repeats: int) -> float:
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(repeats))


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--quick", action="store_true")
    quick = options.parse_args().quick
    count = 200 if quick else 1500
    logging.getLogger("latentwatch_client").setLevel(logging.ERROR)
    frames = tables()
    small, wide, counts = (frame.to_dict("records")[0] for frame in frames.values())
    array = frames["wide"].to_numpy()[0]
    cases = [  # the name, the monitor, the row, and how json.dumps would take it
        ("dict of 3", "small", small, json.dumps),
        ("list of 3", "small", list(small.values()), json.dumps),
        ("dict of 256 floats", "wide", wide, json.dumps),
        ("dict of 256 small integers", "counts", counts, json.dumps),
        ("dict of 256 NumPy floats", "wide", dict(zip(wide, array, strict=True)), json.dumps),
        ("array of 256 floats", "wide", array, lambda row: json.dumps(row.tolist())),
    ]
    with tempfile.TemporaryDirectory() as folder:
        models = Path(folder) / "models"
        for name, frame in frames.items():
            latentwatch.fit(frame, window=64, detector="god2ks", flow="identity", projections=8).save(models / name)
        with LocalService(models, Path(folder) / "state") as service:
            print("\nµs a row, as `log` / `json.dumps`. The last column adds the sender's thread, up to delivery.")
            print_header("Row", "Service", "In a loop", "Between predictions: mean", "99th percentile", "All threads")
            for label, monitor, row, dumps in cases:
                for state, url in ("up", service.url), ("down", f"http://127.0.0.1:{free_port()}"):
                    client = Client(monitor, url)
                    paced = between_predictions([client.log, dumps], row, 2 * count)
                    figures = in_a_loop([client.log, dumps], row, count), paced.mean(1), np.percentile(paced, 99, 1)
                    whole = f"{cpu_of_all_threads(client, row, count):.1f}" if state == "up" else ""
                    assert not client.stats().dropped, client.stats()
                    client.close(0)
                    print_row(label, state, *(f"{ours:.1f} / {theirs:.1f}" for ours, theirs in figures), whole)
    print_header("Import", "Seconds")
    for module in "latentwatch_client", "torch":
        print_row(module, f"{import_seconds(module, 1 if quick else 5):.3f}")


if __name__ == "__main__":
    main()
