"""Rows a second for each core of the API, of Redis and of a scorer, from the CPU time that each spends on a stream.

The reference is the default one, on correlated columns. Redis is the private one, which syncs every write.
"""

import io
import json
import math
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import latentwatch
from common import parser, print_header, print_row
from latentwatch.service.runtime.harness import LocalService
from usage import cpu_seconds

TARGET = 1_000_000  # rows a second
SENDERS = 8


def as_npy(rows: np.ndarray) -> bytes:
    np.save(body := io.BytesIO(), rows)
    return body.getvalue()


def as_json(rows: np.ndarray) -> bytes:
    return json.dumps({"rows": rows.round(6).tolist()}).encode()


def measure(service: LocalService, name: str, bodies: list[bytes], requests: int) -> dict[str, float]:
    """CPU seconds, by role."""

    def post(request: int) -> None:
        body, headers = bodies[request % len(bodies)], {"idempotency-key": uuid.uuid4().hex}
        service.http.post(f"/v1/monitors/{name}/rows", content=body, headers=headers).raise_for_status()

    before = cpu_seconds(service)
    with ThreadPoolExecutor(SENDERS) as pool:
        list(pool.map(post, range(requests)))
    service.settled(name)
    return {role: seconds - before[role] for role, seconds in cpu_seconds(service).items()}


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--rows", type=int, default=500_000, help="for each line; a 25th of it at one row a request")
    options.add_argument("--columns", type=int, nargs="+", default=[16, 64])
    asked, rng = options.parse_args(), np.random.default_rng(0)
    roles = "API", "Redis", "scorer"
    print_header("Columns", "Request", *(f"{role}, rows/s a core" for role in roles), f"Cores for {TARGET:,} rows/s")
    for columns in asked.columns:
        mixing = rng.normal(size=(columns, columns))
        rows = rng.normal(size=(10_000 + 65_536, columns)) @ mixing
        with tempfile.TemporaryDirectory() as folder:
            latentwatch.fit(rows[:10_000], device="cpu").save(Path(folder, "models", "stream"))
            with LocalService(Path(folder, "models"), Path(folder), "--device=cpu") as service:
                for form, encode, size in (".npy", as_npy, 256), ("JSON", as_json, 256), ("JSON", as_json, 1):
                    bodies = [encode(part) for part in rows[10_000:].reshape(-1, size, columns)]
                    requests = asked.rows // max(size, 25)
                    measure(service, "stream", bodies, 8)
                    spent = measure(service, "stream", bodies, requests)
                    rates = [requests * size / max(spent[role], 0.01) for role in roles]
                    cores = " + ".join(str(math.ceil(TARGET / rate)) for rate in rates)
                    print_row(columns, f"{size} as {form}", *(f"{float(f'{rate:.2g}'):,.0f}" for rate in rates), cores)


if __name__ == "__main__":
    main()
