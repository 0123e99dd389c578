"""Each message counts once, and in its place, on librdkafka's brokers and a real Redis."""

import asyncio
import copy
import ctypes

import numpy as np
import pytest
from scipy import stats

from latentwatch.core.errors import Unavailable
from latentwatch.core.monitor_settings import MonitorSettings
from latentwatch.service.registry import operations
from latentwatch.service.registry.warmup import WarmupOptions
from latentwatch.service.sources import kafka, partitions, source
from latentwatch.service.store import Store
from latentwatch.service.store.connection import key
from latentwatch.service.store.monitor import PositionMoved
from latentwatch.service.store.sources import SourceStore
from support.serving import cheap_reference, gauges
from support.topics import until


def numbered(start, stop):
    return [{"flow": number, "heat": 0} for number in range(start, stop)]


async def numbers(topic):
    return (await topic.rows()).numbers[:, 0].tolist()


async def share_partitions(*replicas):
    async def done():
        return all(one._client.assigned for one in replicas) and sum(one._is_writer for one in replicas) == 1

    await until(done)


@pytest.mark.parametrize(("replicas", "is_live"), [(1, False), (2, False), (2, True)])
def test_partitions_that_are_keyed_by_a_column_do_not_look_like_drift(run, reference, monkeypatch, replicas, is_live):
    # With small buffers, partitions are paused and resumed all the time, as they are with a large backlog.
    monkeypatch.setattr(partitions, "_BUFFER_BYTES", 1)
    monkeypatch.setattr(partitions, "_LEAST_BUFFER_BYTES", 100_000)
    monkeypatch.setattr(partitions, "_STEP_BYTES", 100_000)
    frame = gauges(6000 if is_live else 30_000, seed=1)
    keyed = np.digitize(frame["flow"], [-1.5, 0, 0.3])  # The shares are unequal, and the fifth partition is empty.

    async def scenario(topic):
        sources = [topic.source() for _ in range(replicas)]
        if replicas == 1:
            topic.produce(frame.to_dict("records"), keyed, per_ms=20)
        async with topic.running(*sources):
            await share_partitions(*sources)
            if is_live:  # Each partition's messages reach its broker in batches of their own.
                for index, row in enumerate(frame.to_numpy().tolist()):
                    topic.producer.produce(topic.name, str(row), partition=int(keyed[index]))
                    if index % 20 == 0:
                        await asyncio.sleep(0.002)
            elif replicas > 1:  # The producer replays old messages.
                topic.produce(frame.to_dict("records"), keyed, per_ms=20)
            await topic.has_read(len(frame))
        stored = (await topic.rows()).numbers
        np.testing.assert_allclose(np.sort(stored[:, 0]), np.sort(frame["flow"]), rtol=1e-6)
        assert mixing(np.digitize(stored[:, 0], [-1.5, 0, 0.3])) > 1e-6
        assert min(reference.test(stored[start : start + 200]).p_value for start in range(0, len(stored), 200)) > 1e-6

    def mixing(order):
        """The p-value of the test that every window has the same shares of the partitions."""
        return stats.chi2_contingency([np.bincount(window, minlength=4) for window in order.reshape(-1, 200)]).pvalue

    assert mixing(np.sort(keyed.reshape(-1, 2000)).ravel()) < 1e-100  # The order of the fetches would fail.
    run(scenario, partitions=5, late=source.LATE_SECONDS)


def test_a_stale_writer_stores_nothing(run):
    async def scenario(topic):
        topic.produce(numbered(0, 50))
        stale, has_rows, may_store, refused = topic.source(), asyncio.Event(), asyncio.Event(), []
        store_rows = stale._store_rows

        async def store_late(*arguments):
            has_rows.set()
            await may_store.wait()
            with pytest.raises(PositionMoved) as raised:
                await store_rows(*arguments)
            refused.append(stale.__dict__.pop("_store_rows"))
            raise raised.value

        stale._store_rows = store_late
        async with topic.running(stale):
            await has_rows.wait()
            topic.settings = topic.settings.model_copy(update={"group": "successor"})
            async with topic.running():
                await topic.has_read(50)
            may_store.set()
            topic.produce(numbered(50, 60))
            await topic.has_read(60)
        assert refused
        assert await numbers(topic) == list(range(60))

    run(scenario)


def test_a_redis_that_goes_back_gets_the_messages_again(run):
    async def scenario(topic):
        redis, keys = topic.store.redis, [key(topic.name, name) for name in ("state", "rows")]
        async with topic.running():
            topic.produce(numbered(0, 30))
            await topic.has_read(30)
            snapshot = [await redis.dump(name) for name in keys]
            topic.produce(numbered(30, 90))
            await topic.has_read(90)
            restore = redis.pipeline()
            for name, dumped in zip(keys, snapshot, strict=True):
                restore.restore(name, 0, dumped, replace=True)
            await restore.execute()
            await topic.has_read(90)
            assert await numbers(topic) == list(range(90))
            await topic.monitor.remove()  # This is what an emptied Redis looks like.
            await topic.has_read(90)
            assert await numbers(topic) == list(range(90))

    run(scenario)


@pytest.mark.parametrize("new_messages", [5, 80])
def test_a_topic_that_is_made_again_is_read_from_its_start(run, new_messages):
    async def scenario(topic):
        topic.produce(numbered(0, 20))
        async with topic.running():
            await topic.has_read(20)
            topic.brokers.control("topic_delete", topic.name)
            await topic.report(lambda report: "UNKNOWN_TOPIC" in (report.error or ""))
            topic.brokers.create_topic(topic.name, 2)
            topic.producer = topic.brokers.producer()
            topic.produce(numbered(20, 20 + new_messages))
            await topic.has_read(20 + new_messages)
            await topic.report(lambda report: report.error is None)
        assert await numbers(topic) == list(range(20 + new_messages))

    run(scenario)


def test_messages_that_expired_unread_are_counted_and_told(run):
    async def scenario(topic):
        topic.produce(numbered(0, 10))
        async with topic.running():
            await topic.has_read(10)
        topic.produce(numbered(10, 40))
        topic.produce(numbered(40, 45))
        topic.brokers.control("partition_delete_records", topic.name, 0, ctypes.c_int64(40))
        async with topic.running():
            report = await topic.report(lambda report: report.messages == 15)
        assert (report.expired, report.lag) == (30, 0)
        assert "Kafka deleted them" in (await topic.monitor.snapshot()).problems["failing_source"]
        assert await numbers(topic) == [*range(10), *range(40, 45)]

    run(scenario)


def test_latest_leaves_out_only_what_came_before_the_first_start(run):
    async def scenario(topic):
        topic.produce(numbered(0, 10))
        async with topic.running():
            await until(topic.progress)
        topic.produce(numbered(10, 15), [0, 1, 2, 1, 0])
        async with topic.running():
            await topic.has_read(5)
        assert await numbers(topic) == list(range(10, 15))

    run(scenario, start="latest", late=1)


def test_a_full_backlog_pauses_the_partition_and_keeps_the_member(run, monkeypatch):
    monkeypatch.setattr(partitions, "_BUFFER_BYTES", 1)
    monkeypatch.setattr(partitions, "_LEAST_BUFFER_BYTES", 1000)

    async def scenario(topic):
        reader = topic.source()

        async def is_paused():
            return 0 in reader._client.paused

        async with topic.running(reader):
            topic.produce(numbered(0, 200))
            await topic.has_read(200)
            topic.produce(numbered(200, 500))
            await topic.report(lambda report: (report.lag, report.error) == (300, None))
            await until(is_paused)
            rebalances = reader._client.rebalances
            await asyncio.sleep(2.5)  # This is longer than the member may go without polling.
            assert (reader._client.rebalances, reader._client.assigned) == (rebalances, [0, 1, 2])
            await topic.store.redis.hset(key(topic.name, "state"), "scored", 1000)
            await topic.has_read(500)
        assert await numbers(topic) == list(range(500))

    options = {"session.timeout.ms": 2000, "max.poll.interval.ms": 2000, "heartbeat.interval.ms": 200}
    run(scenario, settings=MonitorSettings(max_backlog=100), options=options)


def test_the_source_waits_for_its_monitor_and_follows_its_changes(run, caplog):
    wider = cheap_reference(gauges(500, seed=0).assign(depth=lambda frame: frame["flow"] ** 2))

    async def scenario(topic):
        async def is_logged():
            return "there is no such monitor" in caplog.text

        topic.produce(numbered(0, 10))
        async with topic.running():
            await until(is_logged)
            assert not await topic.store.redis.keys(key(topic.name, "*"))
            await operations.learn(topic.repository, topic.monitor, WarmupOptions(rows=1000))
            await topic.has_read(10)
            assert (await topic.rows()).categories[3, 0] == '{"flow":3,"heat":0}'
            await topic.monitor.submit(deployment := operations.Deployment(kind="publish"))
            assert await topic.monitor.activate(wider.manifest, deployment)
            topic.produce([{"flow": 1, "heat": 2, "depth": 3}])
            assert (await topic.has_read(11)).skipped == 0
        assert (await topic.monitor.rows(10))[1].numbers.tolist() == [[1, 2, 3]]

    run(scenario, served=None)


def test_a_partition_that_nobody_delivers_is_told(run, monkeypatch):
    monkeypatch.setattr(source, "STALL_SECONDS", 0.5)

    async def scenario(topic):
        replicas = topic.source(), topic.source()
        for replica in replicas:
            replica._stored.offer = lambda _: asyncio.sleep(0)  # Its offers go to another deployment's Redis.
        async with topic.running(*replicas):
            await share_partitions(*replicas)
            topic.produce(numbered(0, 9), [0, 1, 2] * 3)
            await topic.report(lambda report: "no replica delivers" in (report.error or ""))

    run(scenario)


def test_two_deployments_each_get_the_whole_topic(run, redis_url):
    async def scenario(topic):
        other = copy.copy(topic)
        other.store = Store(f"{redis_url}?db=1")
        other.stored = SourceStore(other.store, topic.name, topic.name)
        topic.produce(numbered(0, 9), [0, 1, 2] * 3)
        async with topic.running(), other.running():
            await topic.has_read(9)
            await other.has_read(9)
            topic.produce(numbered(9, 18), [0, 1, 2] * 3)
            assert [(await one.has_read(18)).messages for one in (topic, other)] == [18, 18]
        await other.store.close()

    run(scenario)


def test_a_failed_handshake_is_told_without_the_password(run, monkeypatch, caplog):
    monkeypatch.setattr(kafka, "_TIMEOUT_SECONDS", 0.5)

    async def scenario(topic):
        async with topic.running():
            report = await topic.report(lambda report: report.error and "SSL" in caplog.text)
        assert "Kafka cannot be reached" in report.error
        assert "hunter2" not in caplog.text + report.error

    sasl = {"mechanism": "SCRAM-SHA-512", "username": "me", "password": "hunter2"}
    run(scenario, options={"security.protocol": "SASL_SSL", "sasl": sasl})  # These brokers have no TLS.


def test_a_broker_that_goes_away_gives_no_offsets(run):
    async def scenario(topic):
        for partition in range(3):
            topic.brokers.control("partition_set_leader", topic.name, partition, 1 + partition % 2)
        client = kafka.KafkaClient(topic.settings)
        assert client.describe_topic().ends == {0: 0, 1: 0, 2: 0}
        list_offsets, disconnect = 2, -195  # These are the codes of the request, and of librdkafka's error.
        topic.brokers.control("push_request_errors", list_offsets, ctypes.c_size_t(1), disconnect)
        with pytest.raises(Unavailable, match="leader did not answer"):
            client.describe_topic()

    run(scenario)
