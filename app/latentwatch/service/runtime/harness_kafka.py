"""Run librdkafka's own test brokers on loopback, for the benchmarks and the tests. They speak Kafka's real protocol.

confluent-kafka can start them, but cannot control them, so this calls the library that its wheel holds.
"""

import ctypes
from pathlib import Path
from typing import Any, Self

import confluent_kafka


class LocalKafka:
    """Two brokers in this process. Each partition keeps only its latest 5 MiB, or 100,000 batches."""

    def __enter__(self) -> Self:
        package = Path(confluent_kafka.__file__).parent
        wheel_files = *package.parent.glob("confluent_kafka.libs/librdkafka*"), *package.glob(".dylibs/librdkafka*")
        self._library = ctypes.CDLL(str(wheel_files[0]))
        config, text = self._pointer("conf_new"), ctypes.create_string_buffer(512)
        self._library.rd_kafka_conf_set(config, b"log_level", b"0", text, ctypes.c_size_t(len(text)))
        self._client = self._pointer("new", 0, config, text, ctypes.c_size_t(len(text)))
        self._cluster = self._pointer("mock_cluster_new", self._client, 2)
        self.servers = ctypes.string_at(self._pointer("mock_cluster_bootstraps", self._cluster)).decode()
        self.control("set_controller_id", 1)
        self.control("group_initial_rebalance_delay_ms", 0)
        return self

    def __exit__(self, *_: object) -> None:
        self.control("cluster_destroy")
        self._library.rd_kafka_destroy(self._client)

    def control(self, action: str, *arguments: Any) -> None:
        """Call the function `rd_kafka_mock_ACTION` of rdkafka_mock.h."""
        plain = (one.encode() if isinstance(one, str) else one for one in arguments)
        getattr(self._library, f"rd_kafka_mock_{action}")(self._cluster, *plain)

    def create_topic(self, name: str, partitions: int) -> None:
        """Create a topic."""
        self.control("topic_create", name, partitions, 1)

    def producer(self, **options: Any) -> confluent_kafka.Producer:
        """Return a producer for these brokers. An underscore in an option's name stands for a dot."""
        named = {name.replace("_", "."): value for name, value in options.items()}
        return confluent_kafka.Producer({"bootstrap.servers": self.servers, "log_level": 0} | named)

    def _pointer(self, function: str, *arguments: Any) -> ctypes.c_void_p:
        call = getattr(self._library, f"rd_kafka_{function}")
        call.restype = ctypes.c_void_p
        return ctypes.c_void_p(call(*arguments))
