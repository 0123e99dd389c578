"""Request bodies: the CPU that each format costs to decode, and how long a large one holds up a small one."""

import io
import json
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

import latentwatch
from common import fastest, parser, print_header, print_row
from latentwatch.service.ingest import mlflow, native, open_inference
from latentwatch.service.ingest.request import RawRequest, parse_json
from latentwatch.service.runtime.harness import LocalService

WIDTH = 64


def messages(frame: pd.DataFrame) -> dict[str, tuple[Callable, RawRequest]]:
    def as_json(document: object) -> RawRequest:
        return RawRequest(json.dumps(document).encode(), {})

    values, saved = frame.to_numpy(np.float32), io.BytesIO()
    np.save(saved, np.ascontiguousarray(values))
    tensor = {"name": "x", "shape": list(values.shape), "datatype": "FP32"}
    head = json.dumps({"inputs": [tensor | {"parameters": {"binary_data_size": values.nbytes}}]}).encode()
    lines = frame.to_json(orient="records", lines=True, double_precision=15).encode()
    return {
        "JSON lists": (native.decode, as_json({"rows": frame.to_numpy().tolist()})),
        "JSON objects": (native.decode, as_json({"rows": frame.to_dict("records")})),
        "JSON Lines": (native.decode, RawRequest(lines, {"content-type": "application/x-ndjson"})),
        "CSV": (native.decode, RawRequest(frame.to_csv(index=False).encode(), {"content-type": "text/csv"})),
        "MLflow split": (
            mlflow.decode,
            RawRequest(as_json({"dataframe_split": frame.to_dict("split")}).body, {"content-type": "application/json"}),
        ),
        "v2 JSON": (open_inference.decode, as_json({"inputs": [tensor | {"data": frame.to_numpy().ravel().tolist()}]})),
        "v2 binary": (
            open_inference.decode,
            RawRequest(head + values.tobytes(), {open_inference.JSON_LENGTH: str(len(head))}),
        ),
        ".npy": (native.decode, RawRequest(saved.getvalue(), {})),
    }


def waits_during(job: Callable[[], object], probe: Callable[[], object]) -> tuple[float, np.ndarray]:
    """The job's time, and that of each probe made meanwhile, in ms."""
    with ThreadPoolExecutor(1) as pool:
        marks = [time.perf_counter()]
        running = pool.submit(job)
        while not running.done() or len(marks) < 2:
            probe()
            marks.append(time.perf_counter())
        running.result()
    return (marks[-1] - marks[0]) * 1e3, np.diff(marks) * 1e3


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--quick", action="store_true")
    rows = 2000 if options.parse_args().quick else 24_000  # as JSON, nearly the largest body that is allowed
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, WIDTH))).add_prefix("f")
    reference = latentwatch.fit(frame[:2000], window=256, detector="god2ks", flow="identity", projections=8)
    schema = reference.manifest.schema

    print_header(f"Format, {WIDTH} floats a row", "µs to decode one row", "µs a row, of 1,000")
    for (name, (decode, one)), (_, many) in zip(
        messages(frame[:1]).items(), messages(frame[:1000]).values(), strict=True
    ):
        seconds = fastest(*(lambda m=m, decode=decode: decode(m).batch(schema) for m in (one, many)), repeats=9)
        print_row(name, f"{seconds[0] * 1e6:.0f}", f"{seconds[1] * 1e3:.2f}")

    large = {name: message.body for name, (_, message) in messages(frame).items() if name in ("JSON lists", ".npy")}
    print_header(f"While {rows:,} rows are taken as", "That takes, ms", "Others wait: median, ms", "Longest, ms")

    def report(name: str, job: Callable[[], object], probe: Callable[[], object]) -> None:
        total, waits = waits_during(job, probe)
        print_row(name, f"{total:.0f}", f"{np.median(waits):.1f}", f"{waits.max():.1f}")

    report("JSON lists, only parsed, in a thread", lambda: parse_json(large["JSON lists"]), lambda: time.sleep(0.001))
    with tempfile.TemporaryDirectory() as folder:
        reference.save(Path(folder, "models", "wide"))
        with LocalService(Path(folder, "models"), Path(folder, "state")) as service, httpx.Client(timeout=60) as other:
            route, small = f"{service.url}/v1/monitors/wide/rows", {"rows": [[0.0] * WIDTH]}
            for name, body in large.items():
                other.post(route, content=body).raise_for_status()  # the first starts a worker
                service.settled("wide")
                report(
                    f"{name}, by the service",
                    lambda body=body: other.post(route, content=body).raise_for_status(),
                    lambda: service.http.post(route, json=small).raise_for_status(),
                )


if __name__ == "__main__":
    main()
