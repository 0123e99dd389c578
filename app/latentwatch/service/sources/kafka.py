"""Talk to the brokers through librdkafka. The calls block, so a source makes them all from one thread of its own."""

import logging
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from confluent_kafka import Consumer, IsolationLevel, KafkaError, KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec

from latentwatch.core.errors import BadInput, Unavailable
from latentwatch.service.sources.progress import TopicState
from latentwatch.service.sources.settings import FIXED_OPTIONS, KafkaSettings

log = logging.getLogger(__name__)

# These were chosen by hand. All partitions wait for the slowest, so each delay is shorter than librdkafka's default.
_DEFAULTS = {
    "client.id": "latentwatch",
    "log_level": "0",  # Errors come through the callback, which removes secrets from them.
    "session.timeout.ms": "10000",
    "topic.metadata.refresh.interval.ms": "10000",
    "fetch.wait.max.ms": "100",
    "fetch.queue.backoff.ms": "10",
    # A partition that is paused discards what was fetched for it, so little is fetched ahead.
    "max.partition.fetch.bytes": str(256 << 10),
    "queued.max.messages.kbytes": str(8 << 10),
}
_MOST_MESSAGES = 10_000
_TIMEOUT_SECONDS = 5
_ERROR_SECONDS = 60  # An error is logged once in this time, and is taken as the cause of failures for as long.
_NO_ID = "AAAAAAAAAAAAAAAAAAAAAA"
_SECRET_OPTION = re.compile("password|secret|passphrase|pem|jaas|config|username")


class KafkaClient:
    """One member of a source's consumer group.

    Attributes:
        assigned: The partitions that the group has given to this member.
        rebalances: The number of times that they were given or taken away. It voids whatever was being read.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings, self._topic, options = settings, settings.topic, settings.read_options()
        self._secrets = [
            value
            for name, value in options.items()
            if settings.options[name].value is None or _SECRET_OPTION.search(name)
        ]
        own = {"bootstrap.servers": settings.bootstrap_servers, "group.id": settings.group_id("")}
        self._config: dict[str, Any] = _DEFAULTS | options | FIXED_OPTIONS | own | {"error_cb": self._note}
        self._errors: dict[str, float] = {}  # When each error was last logged.
        self._consumer: Any = None
        self._paused: set[int] = set()
        self._starts: Mapping[int, int] = {}
        self._generation = ""
        self.assigned: list[int] = []
        self.rebalances = 0
        try:
            self._admin = AdminClient(self._config)
            Consumer(self._config | {"bootstrap.servers": ""}).close()  # Some options are checked only by a consumer.
        except KafkaException as error:
            raise BadInput(f"the source {settings.name!r}: {self._without_secrets(error.args[0].str())}") from None

    def describe_topic(self) -> TopicState:
        """Ask the brokers for the topic's id, and for the range of each partition."""
        try:
            cluster = self._admin.list_topics(self._topic, timeout=_TIMEOUT_SECONDS)
            if error := (topic := cluster.topics[self._topic]).error:
                raise Unavailable(f"Kafka does not serve the topic ({error.name()})")
            firsts = self._offsets(topic.partitions, OffsetSpec.earliest())
            ends = self._offsets(topic.partitions, OffsetSpec.latest())
            topic_id = _NO_ID
            if cluster.controller_id in cluster.brokers:  # librdkafka asks only the controller for the id.
                asked = self._admin.describe_topics(TopicCollection([self._topic]), request_timeout=_TIMEOUT_SECONDS)
                topic_id = str(asked[self._topic].result().topic_id)
            return TopicState(None if topic_id == _NO_ID else topic_id, firsts, ends)
        except KafkaException as error:
            self._admin.poll(0)
            raise Unavailable(f"Kafka cannot be reached ({self.recent_errors() or error.args[0].name()})") from None
        finally:
            self._admin.poll(0)

    def _offsets(self, partitions: Iterable[int], which: Any) -> dict[int, int]:
        asked = {TopicPartition(self._topic, partition): which for partition in partitions}
        if not asked:
            raise Unavailable("the topic has no partitions yet")
        # The end includes open transactions, so that the other partitions wait for their messages.
        level = IsolationLevel.READ_UNCOMMITTED
        found = self._admin.list_offsets(asked, isolation_level=level, request_timeout=_TIMEOUT_SECONDS)
        offsets = dict(sorted((one.partition, future.result().offset) for one, future in found.items()))
        # If a broker goes away during the request, librdkafka reports no error, and gives its partitions -1001.
        if min(offsets.values()) < 0:
            raise Unavailable("Kafka cannot be reached (a partition's leader did not answer)")
        return offsets

    def use_generation(self, generation: str) -> None:
        """Become a new member if the position has a new generation, because librdkafka remembers a deleted topic."""
        if generation != self._generation:
            self.leave()
            self._generation = generation

    def fetch(self, starts: Mapping[int, int], seconds: float) -> tuple[dict[int, list[Any]], dict[int, int]]:
        """Return the next messages by partition, and the offset at which each partition was seen to end.

        The first call joins the group. A partition that is assigned during the call starts at its offset in `starts`.
        """
        self._starts, rebalances = starts, self.rebalances
        if self._consumer is None:
            self._consumer = Consumer(self._config | {"group.id": self._settings.group_id(self._generation)})
            self._consumer.subscribe([self._topic], on_assign=self._assign, on_revoke=self._revoke)
        messages: dict[int, list[Any]] = {partition: [] for partition in self.assigned}
        ends, fetched = {}, self._consumer.consume(_MOST_MESSAGES, seconds)
        if self.rebalances != rebalances:  # The messages may be from before it, or from after it.
            return {}, {}
        for message in fetched:
            if (error := message.error()) is None:
                messages[message.partition()].append(message)
            elif error.code() == KafkaError._PARTITION_EOF:
                ends[message.partition()] = message.offset()
            else:
                self._note(error)
        return messages, ends

    def seek(self, partition: int, offset: int) -> bool:
        """Read a partition from this offset on. Return False if it is not ready for that yet."""
        try:
            self._consumer.seek(TopicPartition(self._topic, partition, offset))
        except KafkaException:
            return False
        return True

    @property
    def paused(self) -> frozenset[int]:
        """Return the partitions that are not being fetched."""
        return frozenset(self._paused)

    def pause_only(self, partitions: set[int]) -> None:
        """Stop fetching these partitions, and fetch all others. The member stays in its group."""
        if more := partitions - self._paused:
            self._consumer.pause([TopicPartition(self._topic, partition) for partition in more])
        if fewer := self._paused - partitions:
            self._consumer.resume([TopicPartition(self._topic, partition) for partition in fewer])
        self._paused = partitions

    def wait(self, seconds: float) -> None:
        """Fetch nothing for a time, but stay in the group. Every partition needs `seek` afterwards."""
        if self._consumer is None:
            return time.sleep(seconds)
        self.pause_only(set(self.assigned))
        self.fetch(self._starts, seconds)

    def publish_offsets(self, offsets: Mapping[int, int]) -> None:
        """Commit the offsets of this member's partitions, for tools that show a group's lag. We never read them."""
        if own := [TopicPartition(self._topic, p, offsets[p]) for p in self.assigned if p in offsets]:
            with suppress(KafkaException):
                self._consumer.commit(offsets=own, asynchronous=True)

    def leave(self) -> None:
        """Leave the group, so that the others take over at once. The next `fetch` joins it as a new member."""
        if self._consumer is not None:
            self._consumer.close()
        self._consumer, self._paused, self.assigned = None, set(), []
        self.rebalances += 1

    def recent_errors(self) -> str:
        """Return librdkafka's names for the errors of the last minute."""
        return ", ".join(name.strip("_") for name, at in self._errors.items() if time.monotonic() - at < _ERROR_SECONDS)

    def _assign(self, consumer: Any, partitions: list[Any]) -> None:
        consumer.assign(
            [TopicPartition(one.topic, one.partition, self._starts.get(one.partition, 0)) for one in partitions]
        )
        consumer.resume(partitions)  # A pause outlasts a rebalance.
        self.assigned, self._paused = sorted(one.partition for one in partitions), set()
        self.rebalances += 1
        log.info("%s: reading partitions %s of %s", self._settings.monitor, self.assigned, self._topic)

    def _revoke(self, *_: Any) -> None:
        self.assigned, self._paused = [], set()
        self.rebalances += 1

    def _note(self, error: Any) -> None:
        now, text = time.monotonic(), self._without_secrets(error.str())
        if error.fatal():
            raise SystemExit(f"librdkafka cannot go on: {text}")  # `serve` starts the process again.
        if now - self._errors.get(error.name(), now - _ERROR_SECONDS) >= _ERROR_SECONDS:
            self._errors[error.name()] = now
            log.warning("%s: Kafka, for the topic %s: %s", self._settings.monitor, self._topic, text)

    def _without_secrets(self, text: str) -> str:
        for secret in sorted(self._secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text
