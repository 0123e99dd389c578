"""Define a source's stored position, and how it follows the topic. The code is pure, apart from a random token."""

import uuid
from dataclasses import dataclass

import msgspec
import numpy as np
from msgspec.structs import replace

from latentwatch.service.sources.merge import Merged

_MEMORY = 0.98  # Chosen by hand. The share of skipped messages covers about the last 50.


@dataclass(frozen=True, slots=True)
class TopicState:
    """What the brokers say about a topic. `id` is None if they give none, as those before Kafka 2.8 do."""

    id: str | None
    firsts: dict[int, int]
    ends: dict[int, int]


class Progress(msgspec.Struct, frozen=True, kw_only=True):
    """How far a source has stored its topic. It changes only by compare-and-set, together with the rows.

    Attributes:
        generation: A token that changes whenever offsets stop meaning what they meant.
        topic_id: The id that the brokers gave the topic.
        offsets: The next offset to store from each partition.
        skipped_share: The share of the latest messages that were skipped.
        expired_at: When the brokers were last found to have deleted messages that were not read.

    The other fields are those of `SourceReport`.
    """

    generation: str
    topic_id: str | None
    offsets: dict[int, int]
    messages: int = 0
    skipped: int = 0
    skipped_share: float = 0
    last_skipped: str | None = None
    expired: int = 0
    expired_at: float = 0

    def lag(self, topic: TopicState) -> int:
        """Return the number of offsets that the brokers have, and that are not stored yet."""
        return sum(max(0, end - max(self.offsets.get(p, 0), topic.firsts[p])) for p, end in topic.ends.items())

    def after(self, merged: Merged, topic: TopicState, now: float) -> "Progress":
        """Return the progress once these messages are stored."""
        skipped, expired, last_skipped = merged.headers["skipped"], 0, self.last_skipped
        for partition, taken in merged.taken.items():
            deleted_up_to = min(topic.firsts[partition], taken.stop)
            expired += max(0, deleted_up_to - taken.start - int((taken.headers["offset"] < deleted_up_to).sum()))
            last_skipped = taken.last_skipped if taken.headers["skipped"].any() else last_skipped
        ages = len(skipped) - 1 - np.flatnonzero(skipped)
        return replace(
            self,
            offsets=self.offsets | {partition: taken.stop for partition, taken in merged.taken.items()},
            messages=self.messages + len(skipped),
            skipped=self.skipped + len(ages),
            skipped_share=float(self.skipped_share * _MEMORY ** len(skipped) + (1 - _MEMORY) * (_MEMORY**ages).sum()),
            last_skipped=last_skipped,
            expired=self.expired + expired,
            expired_at=now if expired else self.expired_at,
        )


def follow_topic(stored: Progress | None, topic: TopicState, start: str) -> Progress:
    """Return the progress that suits the topic. `stored` must have been read before the brokers were asked."""
    generation = uuid.uuid4().hex[:12]
    if stored is None:
        offsets = topic.firsts if start == "earliest" else topic.ends
        return Progress(generation=generation, topic_id=topic.id, offsets=offsets)
    has_shrunk = any(offset > topic.ends.get(partition, -1) for partition, offset in stored.offsets.items())
    if (topic.id != stored.topic_id) if topic.id and stored.topic_id else has_shrunk:
        # The topic was made again, so all of its messages are new.
        return replace(stored, generation=generation, topic_id=topic.id, offsets=topic.firsts)
    offsets = topic.firsts | stored.offsets  # A partition that was added is read from its start.
    if has_shrunk:  # The brokers have lost the end of a partition. What is left of it has been stored.
        return replace(
            stored, generation=generation, offsets={p: min(offsets[p], end) for p, end in topic.ends.items()}
        )
    return replace(stored, topic_id=topic.id or stored.topic_id, offsets=offsets)
