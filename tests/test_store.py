"""The scripts, on a real Redis."""

import asyncio
import uuid
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from latentwatch.alarms import Budget, ScoredWindow, fold
from latentwatch.errors import BacklogFull, Unavailable
from latentwatch.records import Verdict
from latentwatch.runtime.embedded import private_redis
from latentwatch.schema import Batch
from latentwatch.store import Monitor, MonitorStore, Store
from latentwatch.store import monitor as monitor_module
from latentwatch.store.connection import key


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Runs a coroutine function with the store and a fresh monitor."""
    with private_redis(tmp_path_factory.mktemp("state")) as (url, _), asyncio.Runner() as runner:
        store = Store(url)

        def run(scenario, **settings):
            monitor = Monitor(
                **{
                    "name": uuid.uuid4().hex,
                    "layout": "a",
                    "width": 1,
                    "window": 4,
                    "max_age": 600,
                    **settings,
                }
            )
            runner.run(scenario(store, MonitorStore(store, monitor)))

        yield run
        runner.run(store.close())


def numbered(start, stop):
    return Batch.of_numbers(np.arange(start, stop, dtype=float)[:, None])


def ledger_of(work, evidence=-2.0):
    verdict = Verdict(rows=4, reference="v", evidence=evidence, effect=1)
    return fold(
        work.state,
        (ScoredWindow(window=w.number, time=w.time, verdict=verdict) for w in work.windows),
        Budget(),
    )


async def score(kept, evidence=-2.0):
    work = await kept.waiting()
    assert work is None or await kept.commit(work, ledger_of(work, evidence))
    return work.windows if work else []


@given(st.lists(st.tuples(st.integers(1, 40), st.booleans()), max_size=12), st.integers(2, 15))
def test_every_row_lands_in_one_window_of_the_set_size(run, requests, size):
    async def scenario(store, kept):
        total, windows = 0, []
        for rows, scorer_runs in requests:
            await kept.append(numbered(total, total := total + rows))
            windows += await score(kept) if scorer_runs else []
        windows += await score(kept)
        expected = np.arange(total // size * size).reshape(-1, size).tolist()
        assert [window.batch.numbers[:, 0].tolist() for window in windows] == expected
        assert [window.number for window in windows] == list(range(total // size))
        assert await store.redis.xlen(key(kept.monitor.name, "rows")) <= total % size

    run(scenario, window=size)


def test_stale_work_is_not_committed(run):
    async def scenario(store, kept):
        await kept.append(numbered(0, 8))
        slow = await kept.waiting()
        await score(kept)
        assert not await kept.commit(slow, ledger_of(slow, evidence=9))
        assert (len(await kept.windows(10)), await kept.incidents(10)) == (2, [])

    run(scenario)


def test_an_old_window_closes_at_its_true_size(run):
    async def scenario(store, kept):
        await kept.append(numbered(0, 3))
        await asyncio.sleep(0.06)
        await kept.append(numbered(3, 4))
        await asyncio.sleep(0.06)
        assert [window.rows for window in await score(kept)] == [3, 1]
        assert await kept.waiting() is None

    run(scenario, max_age=0.05)


def test_rows_are_never_read_under_another_layout(run):
    async def scenario(store, old):
        await old.append(numbered(0, 3))
        new = MonitorStore(store, replace(old.monitor, layout="b"))
        await new.append(numbered(3, 7))
        (stranded,), (fresh,) = await score(new), await score(new)
        assert (stranded.rows, stranded.batch, fresh.batch.numbers[:, 0].tolist()) == (3, None, [3, 4, 5, 6])

    run(scenario)


def test_a_smaller_window_after_a_refit_loses_no_row(run):
    async def scenario(store, old):
        await old.append(numbered(0, 9))
        new = MonitorStore(store, replace(old.monitor, window=4))
        await new.append(numbered(9, 12))
        assert [window.batch.numbers[0, 0] for window in await score(new)] == [0, 4, 8]

    run(scenario, window=10)


def test_backlog_and_history_are_bounded(run, monkeypatch):
    monkeypatch.setattr(monitor_module, "_BACKLOG_VALUES", 9 * 20)
    monkeypatch.setattr(monitor_module, "HISTORY_WINDOWS", 3)

    async def scenario(store, kept):
        await kept.append(numbered(0, 20))
        with pytest.raises(BacklogFull):
            await kept.append(numbered(20, 21))
        await score(kept)
        await kept.append(numbered(20, 21))
        assert ((await kept.snapshot()).rows, len(await kept.windows(10))) == (21, 3)

    run(scenario)


def test_state_of_a_later_format_is_left_alone(run):
    async def scenario(store, kept):
        await store.redis.hset(key(kept.monitor.name, "state"), "format", 2)
        with pytest.raises(Unavailable, match="format 2"):
            await kept.append(numbered(0, 1))

    run(scenario)
