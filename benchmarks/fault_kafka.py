"""Kafka as the source of the fault run: its topics, its sender, its faults and its audit."""

import itertools
import json
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from confluent_kafka import Consumer

from fault_site import MONITORS, Site, paused, send_signal
from latentwatch.service.runtime.harness import children_of
from latentwatch.service.runtime.harness_kafka import LocalKafka
from latentwatch.service.store.connection import key

PARTITIONS = 5
SESSION_MS = 2000  # short, because a rebalance of the test brokers takes about this long
MEMBERSHIP = {"session.timeout.ms": SESSION_MS, "heartbeat.interval.ms": 300}
SOURCE = """
[[sources]]
type = "kafka"
bootstrap_servers = "{servers}"
topic = "{name}"
monitor = "{name}"
group = "{name}"
[sources.options]
"""


class KafkaFaults:
    """One topic for each monitor, whose partitions the two APIs share."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self.brokers, self.sent, self.lock = stack.enter_context(LocalKafka()), Counter(), threading.Lock()
        self.producers = []
        options = "".join(f"{name} = {value}\n" for name, value in MEMBERSHIP.items())
        for name in MONITORS:
            self.brokers.create_topic(name, PARTITIONS)
        config = folder / "kafka.toml"
        config.write_text("".join(SOURCE.format(servers=self.brokers.servers, name=one) + options for one in MONITORS))
        self.api_options = [f"--config={config}"]

    def send(self, site: Site, sender: int, seed: int, stop: threading.Event) -> dict[str, dict[str, list]]:
        """By monitor and id, the rows that the brokers took. Some messages are bad, and some are tombstones."""
        rng, produced, failures = np.random.default_rng([seed, sender]), {name: {} for name in MONITORS}, []
        producer = self.brokers.producer(enable_idempotence=True)
        self.producers.append(producer)
        for message in itertools.takewhile(lambda _: not stop.wait(0.04), itertools.count()):
            name, drifting = MONITORS[rng.integers(2)], time.monotonic() % 6 < 1.5 and not site.calm.is_set()
            rows = rng.normal([9 * drifting, 0], size=(rng.integers(1, 6), 2)).tolist()
            ids = [f"{sender}-{message}-{row}" for row in range(len(rows))]
            kind = rng.choice(["good", "bad", "tombstone"], p=[0.97, 0.02, 0.01])
            if kind == "good":
                produced[name].update(zip(ids, rows, strict=True))
            else:
                rows[-1][-1] = "not a number"
            value = None if kind == "tombstone" else json.dumps({"rows": rows, "ids": ids})
            partition = int(rng.integers(PARTITIONS))
            with self.lock:
                producer.produce(name, value, partition=partition, on_delivery=lambda error, _: failures.append(error))
                producer.poll(0)
                self.sent.update([(name, "messages"), (name, kind)])
        assert not producer.flush(60), "the brokers did not take every message"
        assert not any(failures), "the brokers refused a message"
        return produced

    def faults(self, site: Site) -> dict:
        """Each of these kills a process or causes a rebalance, and strikes while rows are being stored."""

        def reader() -> int:
            site.wait(lambda: len(readers(site)) == 2, "both readers")
            return site.rng.choice(readers(site))

        def outlast_the_session() -> None:
            with paused(reader()):
                site.rest(SESSION_MS / 1000, SESSION_MS / 1000)
                await_rows(site)  # The other has taken over, so this one wakes up with stale partitions.

        def join_and_leave() -> None:
            name = site.rng.choice(MONITORS)
            stranger = Consumer(
                {"bootstrap.servers": self.brokers.servers, "group.id": name, "log_level": 0} | MEMBERSHIP
            )
            stranger.subscribe([name])
            site.wait(lambda: stranger.poll(0) or stranger.assignment(), "a third member to get partitions")
            stranger.close()

        def kill_broker() -> None:
            with self.lock:  # The senders wait, because the test brokers may store a retried message twice.
                assert not any(producer.flush(60) for producer in self.producers), "the brokers took too long"
                self.brokers.control("broker_set_down", broker := site.rng.choice([1, 2]))
                site.rest(0.5, 1.5)
                self.brokers.control("broker_set_up", broker)

        faults = {
            "kill a reader": lambda: send_signal(reader(), signal.SIGKILL),
            "stop a reader": lambda: send_signal(reader(), signal.SIGTERM),
            "pause a reader beyond its session": outlast_the_session,
            "a third member joins and leaves": join_and_leave,
            "kill a broker": kill_broker,
        } | {kind: site.faults()[kind] for kind in ("kill an API", "kill Redis")}
        return {kind: lambda fault=fault: (await_rows(site), fault()) for kind, fault in faults.items()}

    def is_read(self, site: Site) -> bool:
        return all(progress(site, name)["messages"] >= self.sent[name, "messages"] for name in MONITORS)

    def audit(self, site: Site, name: str) -> Iterator[str]:
        counted, sent = progress(site, name), self.sent
        print(f"{name}: {counted['messages']:,} messages, of which {counted['skipped']:,} were skipped")
        expected = {"messages": sent[name, "messages"], "skipped": sent[name, "bad"], "expired": 0}
        if not expected.items() <= counted.items():
            yield f"the source counts {counted}, and not {expected}"


def progress(site: Site, name: str) -> dict:
    return json.loads(site.client.hget(key(name, "state"), f"source:{name}"))


def readers(site: Site) -> list[int]:
    families = (children_of(api.process.pid).items() for api in site.apis)
    return [pid for family in families for pid, command in family if "runtime.source_worker" in command]


def await_rows(site: Site) -> None:
    site.wait(lambda: site.count("rows").all(), "Redis")
    rows = site.count("rows")
    site.wait(lambda: (site.count("rows") > rows).all(), "rows from Kafka")
