"""The CPU that a request of one row costs the API, Redis and the scorer together, against an empty FastAPI route."""

import asyncio
import json
import sys
import tempfile
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

import latentwatch
from common import parser, print_header, print_row
from latentwatch.runtime.child import Child
from latentwatch.runtime.local import LocalService, free_port, wait_for
from usage import cpu_seconds

WIDTH = 64
CONNECTIONS = 32
EMPTY_APP = """
import sys, time, fastapi, uvicorn
app = fastapi.FastAPI()

@app.post("/v1/monitors/{name}/rows")
async def rows(name: str):
    return {"accepted": 1}

@app.get("/cpu")
async def cpu():
    return time.process_time()

uvicorn.run(app, port=int(sys.argv[1]), log_level="error", access_log=False)
"""


def as_request(row: object) -> bytes:
    body = json.dumps({"rows": [row]}).encode()
    head = "POST /v1/monitors/stream/rows HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json"
    return f"{head}\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body


async def send(port: int, requests: list[bytes]) -> None:
    """On bare sockets, since an HTTP client would take more CPU than the server."""

    async def connection(share: list[bytes]) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for request in share:
            writer.write(request)
            reply = await reader.readuntil(b"}")
            assert reply.startswith(b"HTTP/1.1 20"), reply
        writer.close()

    await asyncio.gather(*(connection(requests[first::CONNECTIONS]) for first in range(CONNECTIONS)))


def empty_cpu(port: int) -> float:
    try:
        return httpx.get(f"http://127.0.0.1:{port}/cpu", trust_env=False).json()
    except httpx.TransportError:
        return 0.0


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--requests", type=int, default=40_000)
    count, port = options.parse_args().requests, free_port()
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(5000 + count, WIDTH))).add_prefix("f")
    forms = {"list": frame[5000:].to_numpy().tolist(), "object": frame[5000:].to_dict("records")}
    with tempfile.TemporaryDirectory() as folder, Child("empty", [sys.executable, "-c", EMPTY_APP, str(port)]):
        latentwatch.fit(frame[:5000], device="cpu").save(Path(folder, "models", "stream"))
        with LocalService(Path(folder, "models"), Path(folder, "state"), "--device=cpu") as service:
            wait_for(lambda: empty_cpu(port), "the empty app")

            def measure(requests: list[bytes]) -> list[float]:
                before = [*cpu_seconds(service).values(), empty_cpu(port)]
                asyncio.run(send(httpx.URL(service.url).port, requests))
                service.settled("stream")
                ours = cpu_seconds(service).values()
                asyncio.run(send(port, requests))
                return list((np.array([*ours, empty_cpu(port)]) - before) / len(requests) * 1e6)

            roles = (f"{role}, µs" for role in cpu_seconds(service))
            print_header(f"{WIDTH} floats, {CONNECTIONS} connections", *roles, "Empty route, µs", "Ratio")
            for form, rows in forms.items():
                requests = [as_request(row) for row in rows]
                measure(requests[:1000])
                *ours, empty = measure(requests)
                print_row(form, *(f"{one:.0f}" for one in (*ours, empty)), f"{sum(ours) / empty:.1f}")


if __name__ == "__main__":
    main()
