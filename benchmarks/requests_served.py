"""What a request costs, all CPU counted, and how long it waits: beside MLServer with KSDrift and an empty route."""

import asyncio
import gc
import json
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import httpx
import numpy as np
import uvloop

import latentwatch
import peers
from common import as_time, bent_rows, cut, parser, print_header, print_row
from features import with_categories
from latentwatch.service.runtime.harness import LocalService, free_port, wait_for
from latentwatch.service.runtime.supervisor import SupervisedProcess
from usage import cpu_of, cpu_seconds

WIDTH, WINDOW, FITTED, CONNECTIONS = 64, 256, 10_000, 32
ROWS = "/v1/monitors/stream/rows"
EMPTY_APP = """
import sys, fastapi, uvicorn
app = fastapi.FastAPI()

@app.post("/v1/monitors/{name}/rows")
async def rows(name: str):
    return {"accepted": 1}

uvicorn.run(app, port=int(sys.argv[1]), log_level="error", access_log=False)
"""


def request(path: str, document: object, tail: bytes = b"") -> bytes:
    body = json.dumps(document).encode()
    split = f"inference-header-content-length: {len(body)}" if tail else "content-type: application/json"
    return (
        f"POST {path} HTTP/1.1\r\nhost: localhost\r\n{split}\r\ncontent-length: {len(body + tail)}\r\n\r\n".encode()
        + body
        + tail
    )


def as_tensor(model: str, rows: np.ndarray, *, binary: bool = False) -> bytes:
    tensor = {"name": "x", "shape": rows.shape, "datatype": "FP32"}
    tensor |= {"parameters": {"binary_data_size": rows.nbytes}} if binary else {"data": rows.ravel().tolist()}
    return request(f"/v2/models/{model}/infer", {"inputs": [tensor]}, rows.tobytes() * binary)


async def send(port: int, requests: list[bytes], rate: float) -> list[float]:
    """Each one's wait from when it was due. On bare sockets: an HTTP client would outweigh the server."""
    connections, waits = [await asyncio.open_connection("127.0.0.1", port) for _ in range(CONNECTIONS)], []
    queue, began = enumerate(requests), time.perf_counter()

    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        for number, message in queue:
            if (early := (due := began + number / rate) - time.perf_counter()) > 0:
                await asyncio.sleep(early)
                due = min(due, time.perf_counter())
            writer.write(message)
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(head.partition(b"content-length:")[2].split()[0]))
            assert head.startswith(b"HTTP/1.1 20"), body
            waits.append(time.perf_counter() - due)
        writer.close()

    await asyncio.gather(*(converse(*connection) for connection in connections))
    return waits


@dataclass(frozen=True)
class Server:
    port: int
    cpu: Callable[[], float]
    settle: Callable[[], object] = lambda: None

    def load(self, requests: list[bytes], count: int, rate: float = np.inf) -> tuple[float, float, float]:
        """CPU seconds for each request, requests a second until all are scored, and the p99 of the waits."""
        gc.freeze()  # so that the sender's own pauses are not counted as waits
        before, started = self.cpu(), time.perf_counter()
        waits = uvloop.run(send(self.port, list(islice(cycle(requests), count)), rate))
        self.settle()
        return (self.cpu() - before) / count, count / (time.perf_counter() - started), np.quantile(waits, 0.99)


def answers(port: int, path: str) -> bool:
    with suppress(httpx.TransportError):
        return httpx.get(f"http://127.0.0.1:{port}{path}", trust_env=False).is_success
    return False


def report(work: str, own: float, peer: str, theirs: float) -> None:
    print_row(work, as_time(own), peer, as_time(theirs), f"{theirs / own:.2f}×")


def whole_service(service: LocalService, monitor: str) -> Server:
    """The API, the scorer and Redis together, until every window of the monitor has its verdict."""
    port = httpx.URL(service.url).port
    return Server(port, lambda: sum(cpu_seconds(service).values()), lambda: service.settled(monitor))


def compare_records(folder: Path) -> None:
    """Named records with categories beside arrays of the same width, each under its own default reference."""
    rng = np.random.default_rng(0)
    numbers = bent_rows(FITTED + 64 * WINDOW, 16, rng)
    tables = {"arrays": numbers, "records": with_categories(numbers, rng)}
    for name, table in tables.items():
        latentwatch.fit(table[:FITTED], device="cpu").save(folder / "models" / name)
    arrays, records = (cut(table[FITTED:], WINDOW) for table in tables.values())
    turns = (
        ("records", [request("/v1/monitors/records/rows", {"rows": some.to_dict("records")}) for some in records]),
        ("arrays", [request("/v1/monitors/arrays/rows", {"rows": some.tolist()}) for some in arrays]),
        ("arrays", [as_tensor("arrays", some, binary=True) for some in arrays]),
    )
    with LocalService(folder / "models", folder / "state", "--device=cpu") as service:
        runs = [[whole_service(service, name).load(sent, 1024)[0] for name, sent in turns] for _ in range(3)]
    own, as_lists, binary = np.min(runs, 0)
    print_header("CPU for 256 rows of 16 columns", "Per request", "Against JSON lists", "Against binary")
    kinds = "Numbers, in binary", "Numbers, as JSON lists", "Named records: 10 numbers, 6 categories"
    for kind, seconds in zip(kinds, (binary, as_lists, own), strict=True):
        print_row(kind, as_time(seconds), f"{seconds / as_lists:.2f}×", f"{seconds / binary:.2f}×")


def compare(ours: Server, rival: Server, empty: Server, rows: np.ndarray) -> None:
    single_rows, windows = rows[:, None], rows.reshape(-1, WINDOW, WIDTH)
    lists, for_rival = (
        [request(ROWS, {"rows": row.tolist()}) for row in single_rows],
        [as_tensor("rows", row) for row in single_rows],
    )
    objects = [request(ROWS, {"rows": [{f"x{j}": value for j, value in enumerate(row.tolist())}]}) for row in rows]
    turns = (ours, lists, 25_600), (ours, objects, 25_600), (empty, lists, 25_600), (rival, for_rival, 2560)
    runs = np.array([[server.load(requests, count) for server, requests, count in turns] for _ in range(3)])
    (as_list, as_object, nothing, theirs), peaks = runs[..., 0].min(0), runs[..., 1].max(0)
    report("CPU, one row as a JSON list", as_list, "MLServer", theirs)
    report("", as_list, "an empty route", nothing)
    report("CPU, one row as a JSON object", as_object, "an empty route", nothing)

    turns = [(ours, [as_tensor("stream", some, binary=binary) for some in windows], 512) for binary in (False, True)]
    turns.append((rival, [as_tensor("windows", some) for some in windows], 32))
    as_json, binary, theirs = np.min([[server.load(*rest)[0] for server, *rest in turns] for _ in range(3)], 0)
    report("CPU, 256 rows in JSON", as_json, "MLServer", theirs)
    report("CPU, 256 rows in binary", binary, "MLServer, in JSON", theirs)

    own_rate, their_rate = peaks[0] / 2, peaks[3] / 2
    turns = (rival, for_rival, their_rate), (ours, lists, own_rate), (ours, lists, their_rate)
    theirs, *own = np.median([[s.load(sent, int(5 * rate), rate)[2] for s, sent, rate in turns] for _ in range(3)], 0)
    report(
        f"p99 wait at half of each one's peak: {own_rate:,.0f} and {their_rate:,.0f} a second",
        own[0],
        "MLServer",
        theirs,
    )
    report(f"p99 wait with both at {their_rate:,.0f} a second", own[1], "MLServer", theirs)


def compare_peers(folder: Path) -> None:
    reference, rows = np.split(bent_rows(FITTED + 64 * WINDOW, WIDTH, np.random.default_rng(0)), [FITTED])
    with ExitStack() as stack:
        empty_port = free_port()
        latentwatch.fit(reference, device="cpu").save(folder / "models" / "stream")
        empty = stack.enter_context(SupervisedProcess("empty", [sys.executable, "-c", EMPTY_APP, str(empty_port)]))
        service = stack.enter_context(LocalService(folder / "models", folder / "state", "--device=cpu"))
        pid, port = stack.enter_context(peers.mlserver(reference, WINDOW))
        ready = (empty_port, "/openapi.json"), (port, "/v2/models/rows/ready"), (port, "/v2/models/windows/ready")
        wait_for(lambda: all(answers(*one) for one in ready), "the peers")
        print_header("Per request", "latentwatch", "Peer", "Its figure", "Ratio")
        compare(
            whole_service(service, "stream"),
            Server(port, lambda: cpu_of(pid)),
            Server(empty_port, lambda: cpu_of(empty.process.pid)),
            rows,
        )


def main() -> None:
    parts = {"peers": compare_peers, "records": compare_records}
    options = parser(__doc__, data=False)
    options.add_argument("--only", nargs="+", default=list(parts), choices=list(parts))
    for name in options.parse_args().only:
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
