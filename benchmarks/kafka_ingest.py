"""What a row costs to take in from Kafka, one row to a message, beside one-row HTTP requests. It needs Linux.

The figures are CPU time: that of all the reading processes, with librdkafka's threads, and that of Redis. The scorer,
the brokers and the senders are left out on both sides. So no scorer runs, and the rows wait in Redis.
"""

import json
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pandas as pd
import redis
import uvloop

import latentwatch
from common import parser, print_header, print_row
from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.runtime.harness import LocalService, wait_for
from latentwatch.service.runtime.harness_kafka import LocalKafka
from latentwatch.service.store.connection import key
from requests_served import request, send
from usage import cpu_of

WIDTH, PARTITIONS = 16, 12
SOURCE = '[[sources]]\ntype = "kafka"\nbootstrap_servers = "{}"\ntopic = "rows"\nmonitor = "stream"\n'


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--messages", type=int, default=100_000, help="the brokers keep about 120,000")
    options.add_argument("--requests", type=int, default=10_000)
    options.add_argument("--replicas", type=int, default=1)
    asked = options.parse_args()
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(2000, WIDTH))).add_prefix("f")
    reference = latentwatch.fit(frame, window=256, detector="god2ks", flow="identity", projections=4)
    forms = {"a JSON object": frame.to_dict("records"), "a JSON list": frame.to_numpy().tolist()}
    with ExitStack() as stack:
        folder, brokers = Path(stack.enter_context(tempfile.TemporaryDirectory())), stack.enter_context(LocalKafka())
        reference.save(folder / "models" / "stream")
        brokers.create_topic("rows", PARTITIONS)
        (folder / "serve.toml").write_text(SOURCE.format(brokers.servers))
        url, server = stack.enter_context(private_redis(folder / "redis"))
        flags = f"--redis={url}", "--role=api", f"--config={folder}/serve.toml"
        services = [
            stack.enter_context(LocalService(folder / "models", folder / f"state-{number}", *flags))
            for number in range(asked.replicas)
        ]
        client, producer = stack.enter_context(redis.Redis.from_url(url, protocol=2)), brokers.producer(linger_ms=20)
        readers = [pid for service in services for pid in service.pids("source_worker")]

        def stored() -> int:
            return int(client.hget(key("stream", "state"), "rows") or 0)

        def cost(pids: list[int], count: int, deliver: Callable[[int], object]) -> float:
            """CPU seconds for each row, until all are stored."""
            counted = [*pids, server.process.pid]
            before, goal = sum(map(cpu_of, counted)), stored() + count
            deliver(count)
            wait_for(lambda: stored() >= goal, "the rows")
            assert stored() == goal
            return (sum(map(cpu_of, counted)) - before) / count

        print_header(f"One row of {WIDTH} numbers as", "HTTP, µs", "Kafka, µs", "Share", "Rows a second for one core")
        for form, rows in forms.items():
            values = [json.dumps(row).encode() for row in rows]
            requests = [request("/v1/monitors/stream/rows", {"rows": [row]}) for row in rows]

            def produce(count: int, values: list[bytes] = values) -> None:
                for number, value in enumerate(islice(cycle(values), count)):
                    producer.produce("rows", value, partition=number % PARTITIONS)
                    if number % 10_000 == 0:
                        producer.poll(0)
                assert not producer.flush(60)

            def post(count: int, requests: list[bytes] = requests) -> None:
                uvloop.run(send(services[0].http.base_url.port, list(islice(cycle(requests), count)), np.inf))

            cost(readers, 1000, produce)  # The readers start, and join their group.
            time.sleep(12 * (asked.replicas > 1))  # A rebalance of the test brokers takes this long.
            kafka = cost(readers, asked.messages, produce)
            post(200)
            http = cost([services[0].child.process.pid], asked.requests, post)
            print_row(form, f"{http * 1e6:.1f}", f"{kafka * 1e6:.1f}", f"{kafka / http:.2f}", f"{1 / kafka:,.0f}")


if __name__ == "__main__":
    main()
