"""The scripts, on a real Redis and on a real cluster."""

import asyncio
import json
import uuid
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.core.errors import BacklogFull, Unavailable
from latentwatch.core.results import Verdict
from latentwatch.data.schema import Batch
from latentwatch.service.api.batcher import WriteBatcher
from latentwatch.service.registry.warmup import WarmupOptions
from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.store import MonitorStore, Store, monitor
from latentwatch.service.store.connection import STATE_FORMAT, is_cluster, key
from latentwatch.service.store.monitor import AppendRequest, ReferenceChanged, pack_chunks
from latentwatch.service.store.state import Deployment
from latentwatch.service.store.work import QueueConfig, WorkQueue
from support.servers import redis_cluster


class Rig:
    """A fresh monitor whose rows are their own numbers."""

    def __init__(self, store, window=4, segment=1, max_age=600, lease=600, keep_rows=0, keep_for=600):
        name, self.store, self.max_age, self.sent = uuid.uuid4().hex, store, max_age, 0
        self.manifest = replace(WarmupOptions().placeholder_manifest(), version="a", window=window, segment=segment)
        self.policy = QueueConfig(max_age=max_age, lease=lease, keep_rows=keep_rows, keep_for=keep_for)
        self.kept, self.queue = MonitorStore(store, name), WorkQueue(store, name, self.policy)

    def rows(self, count):
        self.sent += count
        return Batch.of_numbers(np.arange(self.sent - count, self.sent, dtype=float)[:, None])

    async def send(self, count, version=None, **details):
        delivery = AppendRequest(chunks=pack_chunks(self.rows(count)), **details)
        return await self.kept.append(delivery, version or self.manifest.version, self.max_age)

    async def swap(self, **changes):
        self.manifest = replace(self.manifest, **changes)
        await self.kept.submit(change := Deployment(kind="publish"))
        assert await self.kept.activate(self.manifest, change)

    async def score(self):
        """The rows of each window that was waiting."""
        windows = []
        while work := await self.queue.claim(3):
            windows += [batch.numbers[:, 0].tolist() for batch in await self.queue.rows(work)] if work.windows else []
            assert await self.queue.commit(work, alarm_run_of(work))
        return windows


def alarm_run_of(work, evidence=-2.0):
    verdicts = work.verdicts or [Verdict(rows=4, reference="a", evidence=evidence, effect=1)] * len(work.windows)
    scored = (
        ScoredWindow(window=w.number, time=w.time, verdict=v) for w, v in zip(work.windows, verdicts, strict=True)
    )
    return evaluate(work.state or AlarmState(), scored, FalseAlarmBudget())


@pytest.fixture(scope="module", params=[private_redis, redis_cluster])
def run(request, tmp_path_factory):
    """Runs a coroutine function with a `Rig`."""
    with request.param(tmp_path_factory.mktemp("state")) as (url, _), asyncio.Runner() as runner:
        cluster = runner.run(is_cluster(url))
        assert cluster == (request.param is redis_cluster)
        store = Store(url, cluster=cluster)

        def run(scenario, **settings):
            rig = Rig(store, **settings)
            runner.run(rig.kept.activate(rig.manifest))
            runner.run(scenario(rig))

        yield run
        runner.run(store.close())


@given(st.lists(st.tuples(st.integers(1, 40), st.booleans()), max_size=8), st.integers(2, 15))
def test_every_row_lands_in_one_window_of_the_set_size(run, requests, size):
    async def scenario(rig):
        windows = []
        for rows, scorer_runs in requests:
            await rig.send(rows)
            windows += await rig.score() if scorer_runs else []
        assert windows + await rig.score() == np.arange(rig.sent // size * size).reshape(-1, size).tolist()
        assert await rig.store.redis.xlen(key(rig.kept.name, "rows")) <= rig.sent % size

    run(scenario, window=size)


def test_a_large_request_is_stored_in_chunks_and_read_back_whole(run):
    async def scenario(rig):
        await rig.send(30_000)
        assert await rig.store.redis.xlen(key(rig.kept.name, "rows")) > 3
        assert await rig.score() == np.arange(30_000).reshape(-1, 5000).tolist()

    run(scenario, window=5000)


def test_a_huge_request_is_staged_while_others_pass_and_leaves_nothing_behind(run, monkeypatch):
    monkeypatch.setattr(monitor, "_AT_ONCE_BYTES", 1000)

    async def scenario(rig):
        async def staged():
            return await rig.store.redis.hlen(key(rig.kept.name, "staged"))

        batcher, small, huge = WriteBatcher(rig.kept, "a", 600), rig.rows(2), rig.rows(99_998)
        await asyncio.gather(batcher.accept(huge, "once", [], large=True), batcher.accept(small, None, []))
        chunks = await staged()
        await batcher.accept(huge, "once", [], large=True)
        assert await staged() == chunks > 4
        assert await rig.score() == np.arange(100_000).reshape(-1, 5000).tolist()
        assert await staged() == 0

        await rig.store.run("stage", rig.kept.name, f"state {monitor.STAGED_KEYS}", 1, 4, "cut short", "rows")
        for age_ms, left in (0, 1), (61_000, 0):
            await rig.store.redis.zincrby(key(rig.kept.name, "staged_order"), age_ms, "cut short")
            await rig.queue.maintain("a")
            assert await staged() == left

    run(scenario, window=5000)


def test_concurrent_repeats_on_two_replicas_are_stored_once(run):
    async def scenario(rig):
        replicas, batches = [WriteBatcher(rig.kept, "a", 600) for _ in range(2)], [rig.rows(2) for _ in range(20)]
        order = np.random.default_rng(0).permutation(80) % 20
        for some in order[:30], order[30:]:
            await asyncio.gather(*(replicas[i % 2].accept(batches[n], f"key {n}", []) for i, n in enumerate(some)))
        await asyncio.gather(*(replicas[0].accept(rig.rows(2), None, []) for _ in range(2)))
        assert sorted(np.ravel(await rig.score())) == list(range(44))
        snapshot = await rig.kept.snapshot()
        assert (snapshot.requests, snapshot.duplicates) == (22, 60)

    run(scenario)


def test_a_lapsed_lease_passes_on_and_fences_off_its_holder(run):
    async def scenario(rig):
        await rig.send(8)
        paused = await WorkQueue(rig.store, rig.kept.name, replace(rig.policy, lease=0)).claim(9)
        heir = await rig.queue.claim(9)
        assert (heir.windows, await rig.queue.claim(9)) == (paused.windows, None)
        assert not await rig.queue.renew(paused)
        assert not await rig.queue.commit(paused, alarm_run_of(paused, evidence=9))
        assert [await rig.queue.commit(heir, alarm_run_of(heir)) for _ in range(2)] == [True, False]
        assert (len(await rig.kept.windows(10)), await rig.kept.incidents(10)) == (2, [])

    run(scenario)


def test_work_from_before_a_flush_is_not_committed(run):
    async def scenario(rig):
        await rig.send(4)
        old = await rig.queue.claim(9)
        await rig.kept.remove()
        await asyncio.sleep(0.01)
        await rig.kept.activate(rig.manifest)
        await rig.send(4)
        assert (await rig.queue.claim(9)).fence == old.fence
        assert not await rig.queue.commit(old, alarm_run_of(old))

    run(scenario)


def test_few_rows_come_with_their_lease_and_many_are_read_apart(run):
    async def scenario(rig):
        for count in 6, 3, 3:  # The chunks do not end where the windows do.
            await rig.send(count)
        for first in 0, 4:
            lease = await rig.queue.claim(1)
            assert lease.chunks
            assert (await rig.queue.rows(lease))[0].numbers.ravel().tolist() == list(range(first, first + 4))
        await rig.send(12_000)
        lease = await rig.queue.claim(1)
        assert not lease.chunks
        assert (await rig.queue.rows(lease))[0].numbers.ravel().tolist() == [8, 9, 10, 11]

    run(scenario)


def test_a_scorer_reuses_its_alarm_state_only_while_redis_has_that_one(run):
    async def scenario(rig):
        other = WorkQueue(rig.store, rig.kept.name, rig.policy)
        await rig.send(16)
        first = await rig.queue.claim(1)
        assert await rig.queue.commit(first, own := alarm_run_of(first, evidence=1))
        second = await rig.queue.claim(1)
        assert second.state is own.state

        await rig.queue.release(second)
        taken = await other.claim(1)
        assert taken.state == own.state
        assert await other.commit(taken, theirs := alarm_run_of(taken, evidence=0.5))
        assert not await rig.queue.commit(second, refused := alarm_run_of(second))
        assert (await rig.queue.claim(1)).state == theirs.state != refused.state

    run(scenario)


def test_scorers_share_one_monitor_and_commit_in_order(run):
    async def scenario(rig):
        await rig.send(16)
        first, second = await rig.queue.claim(2), await rig.queue.claim(2)
        assert (first.state, second.state, second.first) == (AlarmState(), None, 2)
        await rig.queue.save_verdicts(second, [Verdict(rows=4, reference="a", score=score) for score in (7, 8)])
        assert await rig.queue.claim(2) is None
        assert await rig.queue.commit(first, alarm_run_of(first))
        await rig.score()
        stored = [json.loads(one) for one in await rig.kept.windows(9)]
        assert [(one["window"], one["score"]) for one in stored] == [(3, 8), (2, 7), (1, 0), (0, 0)]

    run(scenario)


@pytest.mark.parametrize("poison", range(4))
def test_only_the_window_that_keeps_killing_scorers_is_parked(run, poison):
    async def scenario(rig):
        await rig.send(16)
        parked, deaths = [], 0
        while work := await rig.queue.claim(9):
            if work.must_park or poison not in [window.number for window in work.windows]:
                parked += [window.number for window in work.windows if work.must_park]
                assert await rig.queue.commit(work, alarm_run_of(work))
            else:
                deaths += 1
        assert (parked, deaths, (await rig.kept.snapshot()).scored) == ([poison], 5, 4)

    run(scenario, lease=0)


@pytest.mark.parametrize(("segment", "sizes", "left"), [(1, [7, 6], 0), (5, [5, 5], 3)])
def test_an_old_window_closes_on_a_whole_segment(run, segment, sizes, left):
    async def scenario(rig):
        await rig.queue.maintain("a", fewest_rows=segment)
        for rows in 7, 6:
            await rig.send(rows)
            await asyncio.sleep(0.06)
        for _ in range(2):
            await rig.queue.maintain("a")
            await asyncio.sleep(0.06)
        windows = await rig.score()
        assert ([len(window) for window in windows], (await rig.kept.snapshot()).pending_rows) == (sizes, left)
        assert np.concatenate(windows).tolist() == list(range(13 - left))

    run(scenario, window=10, segment=segment, max_age=0.05)


def test_each_window_belongs_to_one_reference(run):
    async def scenario(rig):
        await rig.send(13)
        await rig.swap(version="b", window=2)
        with pytest.raises(ReferenceChanged):
            await rig.send(1, version="a")
        await rig.send(4)
        claims = [await rig.queue.claim(9) for _ in range(2)]
        assert [(one.reference, [w.rows for w in one.windows]) for one in claims] == [("a", [10, 3]), ("b", [2, 2])]

    run(scenario, window=10)


def test_an_overtaken_change_swaps_nothing(run):
    async def scenario(rig):
        await rig.kept.submit(asked := Deployment(kind="publish"))
        paused = asked.with_new_token(state="running")
        assert await rig.kept.replace_deployment(asked, paused)
        assert not await rig.kept.replace_deployment(paused, paused.with_new_token(), idle=600), "its lease still holds"
        assert await rig.kept.replace_deployment(paused, paused.with_new_token(), idle=0)
        for change in paused, None:
            assert not await rig.kept.activate(replace(rig.manifest, version="b"), change)
        assert (await rig.kept.served_manifest()).version == "a"

    run(scenario)


def test_recent_rows_are_kept_unbroken_within_their_limits(run):
    async def kept_rows(rig):
        return (await rig.kept.rows(0))[1].numbers[:, 0].tolist()

    async def scenario(rig):
        for hold, expected in (0, range(32, 40)), (20, range(60, 80)):
            await rig.kept.submit(Deployment(kind="refit", rows=hold))
            for _ in range(10):
                await rig.send(4)
                await rig.score()
            assert await kept_rows(rig) == list(expected)
        assert (await rig.kept.window_rows(19)).numbers[0, 0] == 76
        await rig.kept.submit(Deployment(kind="refit", state="cancelled"))
        await rig.send(1)
        await asyncio.sleep(0.01)
        await WorkQueue(rig.store, rig.kept.name, replace(rig.policy, keep_for=0.001)).maintain("a")
        assert (await kept_rows(rig), await rig.kept.window_rows(19)) == ([80], None)

    run(scenario, keep_rows=8)


def test_backlog_history_and_keys_are_bounded(run, monkeypatch):
    for name, limit in {"BACKLOG_BYTES": 100, "HISTORY_WINDOWS": 3, "KEYS_KEPT": 2}.items():
        monkeypatch.setattr(monitor, name, limit)

    async def scenario(rig):
        await rig.send(20, keys=[b"1", b"2", b"3"])
        with pytest.raises(BacklogFull):
            await rig.send(1, keys=[b"4"])
        assert await rig.send(1, keys=[b"3"]) == [b"3"], "a repeat is known even so"
        await rig.score()
        assert await rig.send(1, keys=[b"4"]) == [], "a refused request leaves no key"
        assert ((await rig.kept.snapshot()).rows, len(await rig.kept.windows(10))) == (21, 3)
        assert await rig.store.redis.zcard(key(rig.kept.name, "keys")) == 2

    run(scenario)


def test_one_broken_sender_among_good_ones_keeps_the_problem_up(run):
    async def scenario(rig):
        shown = []
        for request in range(100):
            await rig.send(1, extra_columns=[["colour"]] * (request % 10 == 0 and request < 50))
            shown.append("extra_columns" in (await rig.kept.snapshot()).problems)
        assert all(shown[10:50])
        assert not any(shown[80:])

    run(scenario)


def test_state_of_a_later_format_is_left_alone(run):
    async def scenario(rig):
        await rig.store.redis.hset(
            key(rig.kept.name, "state"), mapping={"format": STATE_FORMAT + 1, "rows": "unreadable"}
        )
        with pytest.raises(Unavailable, match=f"format {STATE_FORMAT + 1}"):
            await rig.send(1)
        assert (await rig.kept.snapshot()).format == STATE_FORMAT + 1

    run(scenario)
