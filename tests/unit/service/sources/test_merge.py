"""The order in which the messages of several partitions are stored, and how the position follows a topic."""

import numpy as np
import pytest

from latentwatch.data.schema import Batch
from latentwatch.service.sources.merge import merge, spread_ties
from latentwatch.service.sources.messages import HEADER, Messages
from latentwatch.service.sources.progress import Progress, TopicState, follow_topic


def partition(offsets, times, counts, values, end):
    headers = np.zeros(len(offsets), HEADER)
    headers["offset"], headers["time"], headers["rows"] = offsets, times, counts
    rows = np.repeat(np.asarray(values, float), counts)[:, None]
    return Messages(0, int(end), headers, Batch.of_numbers(rows) if len(rows) else None)


def drain(whole, rng, most=40):
    """Show each partition's next messages in pieces of any size, as fetches and offers would. Return what is stored."""
    ends = {number: one.stop for number, one in whole.items()}
    topic, stored = TopicState("id", dict.fromkeys(whole, 0), ends), []
    progress = follow_topic(None, topic, "earliest")
    for _ in range(10_000):
        seen = {p: whole[p].from_offset(offset).first(rng.integers(most)) for p, offset in progress.offsets.items()}
        merged = merge({p: Messages.unpack(one.pack("tag"), "tag") for p, one in seen.items()}, ends, ends)
        progress = progress.after(merged, topic, now=0)
        stored += [] if merged.rows is None else merged.rows.numbers[:, 0].tolist()
        if not progress.lag(topic):
            return stored, progress
    raise AssertionError("the merge is stuck")


@pytest.mark.parametrize("seed", range(10))
def test_any_fetches_give_the_order_of_production_despite_gaps_and_tombstones(seed):
    rng = np.random.default_rng(seed)
    owners, counts, whole = rng.choice(4, 400, p=[0.8, 0.19, 0.01, 0]), rng.integers(3, size=400), {}
    for number in range(4):
        own = np.flatnonzero(owners == number)
        offsets = rng.integers(1, 4, len(own)).cumsum()  # Compaction and transactions leave such gaps.
        whole[number] = partition(offsets, own, counts[own], own, offsets.max(initial=0) + 3)
    stored, progress = drain(whole, rng)
    assert stored == np.repeat(np.arange(400), counts).tolist()
    assert (progress.messages, progress.skipped, progress.expired) == (400, 0, 0)


@pytest.mark.parametrize("wrong", [-1, 4e9])
def test_one_wrong_timestamp_does_not_separate_the_partitions(wrong):
    times = np.arange(1000.0).reshape(-1, 2).T.copy()
    times[0, 100] = wrong
    whole = {p: partition(range(500), times[p], 1, range(p, 1000, 2), 500) for p in range(2)}
    stored, _ = drain(whole, np.random.default_rng(0))
    assert np.abs(np.array(stored) - np.arange(1000)).max() <= 80  # This is one piece from each partition.


def test_batches_with_one_timestamp_each_are_interleaved():
    times = [spread_ties(np.repeat(np.arange(1, 11) / 10 + late, 100), late) for late in (0, 0.03)]
    whole = {p: partition(range(1000), times[p], 1, [p] * 1000, 1000) for p in range(2)}
    stored, _ = drain(whole, np.random.default_rng(0), most=400)
    assert np.reshape(stored[100:-100], (-1, 50)).mean(1) == pytest.approx(0.5, abs=0.021)


def test_an_idle_partition_holds_back_only_what_has_just_arrived():
    waiting, ends = {0: partition(range(5), range(5), 1, range(5), 5), 1: Messages(7, 7)}, {0: 5, 1: 7}
    assert len(merge(waiting, ends, {0: 3, 1: 7}).headers) == 3
    assert len(merge(waiting, ends | {1: 8}, ends).headers) == 0  # Its message has not been fetched yet.


@pytest.mark.parametrize(
    ("stored_id", "topic_id", "ends", "offsets", "is_new"),
    [
        ("a", "a", {0: 9, 1: 9, 2: 9}, {0: 5, 1: 5, 2: 1}, False),
        ("a", "b", {0: 9, 1: 9}, {0: 1, 1: 1}, True),
        ("a", "a", {0: 3, 1: 9}, {0: 3, 1: 5}, True),
        ("a", None, {0: 9, 1: 9}, {0: 5, 1: 5}, False),
        (None, None, {0: 3, 1: 9}, {0: 1, 1: 1}, True),
        (None, None, {0: 9}, {0: 1}, True),
    ],
)
def test_the_position_follows_the_topic(stored_id, topic_id, ends, offsets, is_new):
    stored = Progress(generation="old", topic_id=stored_id, offsets={0: 5, 1: 5})
    followed = follow_topic(stored, TopicState(topic_id, dict.fromkeys(ends, 1), ends), "latest")
    assert (followed.offsets, followed.generation != "old") == (offsets, is_new)
