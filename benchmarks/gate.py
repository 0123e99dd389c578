"""Time the gate on one row: of a table against an empty route, and of text against the encoder alone."""

import json
import socket
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import latentwatch
from common import as_time, bent_rows, parser, print_header, print_row
from latentwatch.service.runtime.harness import LocalService

ROUNDS, WARM_UP = 300, 50
WORDS = (
    "my card account transfer payment has not arrived was declined why is the fee so high can I change cancel a new "
    "pin top up pending refund please help how long does it take to get money from abroad exchange rate wrong twice"
)


def prompts(count: int, rng: np.random.Generator) -> list[str]:
    """Distinct texts of about twelve words, which is the mean length in Banking77."""
    return [" ".join(rng.choice(WORDS.split(), rng.integers(8, 17))) for _ in range(count)]


def round_trip(connection: socket.socket, method: str, path: str, rows: list | None = None) -> Callable[[], None]:
    """A request on a bare socket. An HTTP library would take longer than the empty route does."""
    body = b"" if rows is None else json.dumps({"rows": rows}).encode()
    request = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body

    def call() -> None:
        connection.sendall(request)
        reply = connection.recv(65536)
        assert reply.startswith(b"HTTP/1.1 200"), reply
        while not reply.endswith(b"}"):
            reply += connection.recv(65536)

    return call


def medians(*series: list[Callable[[], object]]) -> list[float]:
    """The series take turns of ten calls, so that a busy machine slows all alike."""
    times: list[list[float]] = [[] for _ in series]
    for start in range(0, ROUNDS + WARM_UP, 10):
        for own, calls in zip(times, series, strict=True):
            for call in calls[start : start + 10]:
                started = time.perf_counter()
                call()
                own.append(time.perf_counter() - started)
    return [median(own[WARM_UP:]) for own in times]


def main() -> None:
    parser(__doc__, data=False).parse_args()
    rng, count = np.random.default_rng(0), ROUNDS + WARM_UP
    table = pd.DataFrame(bent_rows(3000 + count, 8, rng)).add_prefix("x")
    table = table.assign(plan=rng.choice(list("abc"), len(table)), region=rng.choice(list("nesw"), len(table)))
    references = {
        "table": latentwatch.fit(table[:3000], flow="whiten"),
        "flow": latentwatch.fit(table[:3000], flow="realnvp"),
        "text": latentwatch.fit({"prompt": prompts(1500, rng)}, types={"prompt": "text"}),
    }
    encoder, texts = references["text"].fitted.contents.columns[0].encoder, prompts(count, rng)
    rows = table[3000:].to_dict("records")
    with tempfile.TemporaryDirectory() as folder:
        for name, reference in references.items():
            reference.save(Path(folder, "models", name))
        with LocalService(Path(folder, "models"), Path(folder, "state"), "--device=cpu") as service:
            for name, row in ("table", rows[0]), ("flow", rows[0]), ("text", "hello"):
                service.http.post(f"/v1/monitors/{name}/novelty", json=[]).raise_for_status()
                # A verdict shows that the scorer has loaded the reference too, and is idle.
                window = [row] * references[name].manifest.window
                service.http.post(f"/v1/monitors/{name}/rows", json=window).raise_for_status()
                service.settled(name)
            with socket.create_connection(("127.0.0.1", service.http.base_url.port)) as connection:

                def calls(name: str, given: list) -> list[Callable[[], None]]:
                    return [round_trip(connection, "POST", f"/v1/monitors/{name}/novelty", [row]) for row in given]

                empty = [round_trip(connection, "GET", "/healthz")] * count
                empty, plain, flow = medians(empty, calls("table", rows), calls("flow", rows))
                bare, text = medians([lambda one=one: encoder([one]) for one in texts], calls("text", texts))
    print_header("One row", "The gate", "Compared with", "Its time")
    print_row("10 columns, `--flow whiten`", as_time(plain), "An empty route", as_time(empty))
    print_row("10 columns, `--flow realnvp`", as_time(flow), "An empty route", as_time(empty))
    print_row("A prompt of about 12 words", as_time(text), "The encoder", as_time(bare))


if __name__ == "__main__":
    main()
