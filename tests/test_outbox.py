"""Who is owed which message, whatever the order of events, silences and failures."""

import asyncio
import json
import math
import random
import time
import uuid
from itertools import permutations

import pytest

from latentwatch.store import Store
from latentwatch.store.connection import key
from latentwatch.store.outbox import Outbox, set_silence
from outboxes import publish, remove, tally


@pytest.fixture(scope="module")
def run(redis_url):
    """Runs a coroutine function with the store and the outbox of a fresh monitor."""
    with asyncio.Runner() as runner:
        store = Store(redis_url)
        yield lambda scenario: runner.run(scenario(store, Outbox(store, uuid.uuid4().hex, "someone")))
        runner.run(store.close())


async def drain(outbox):
    sent = []
    while event := await outbox.next_event(60):
        sent.append((event.number, event.reason))
        await outbox.settle(event, "delivered")
    return sent


def test_a_new_receiver_hears_only_of_the_open_incident_and_only_once(run):
    async def scenario(store, outbox):
        for _ in range(3):
            await publish(store, outbox.monitor)
        await outbox.subscribe(since=time.time() + 600)
        event = await outbox.next_event(60)
        assert event.number == 3
        await outbox.subscribe(since=time.time() + 600)
        assert await outbox.next_event(60) is None, "a second replica is held off, even one that has just started"
        for _ in range(2):
            await outbox.settle(event, "delivered")
        assert ((await tally(store, outbox)).delivered, await outbox.due_in()) == (1, math.inf)

    run(scenario)


def test_a_sender_that_outlives_its_hold_changes_nothing(run):
    async def scenario(store, outbox):
        await publish(store, outbox.monitor)
        slow = await outbox.next_event(0.001)
        while not (fresh := await outbox.next_event(60)):
            pass
        await outbox.settle(slow, "delivered")
        assert (fresh.number, fresh.attempts, (await tally(store, outbox)).cursor) == (1, 1, 0)

    run(scenario)


def test_a_silence_holds_starts_but_no_resolution_that_is_owed(run):
    async def scenario(store, outbox):
        await publish(store, outbox.monitor)
        assert await drain(outbox) == [(1, "event")]
        await set_silence(store, outbox.monitor, 600)
        for _ in range(4):
            await publish(store, outbox.monitor)
        assert await drain(outbox) == [(2, "event")]
        assert 500 < await outbox.due_in() <= 600
        await set_silence(store, outbox.monitor, 0)
        assert await drain(outbox) == [(5, "event")], "the incident within the silence is never told"
        assert (await tally(store, outbox)).silenced == 2

    run(scenario)


def test_a_start_that_may_have_arrived_is_resolved(run):
    async def scenario(store, outbox):
        await publish(store, outbox.monitor)
        await outbox.settle(await outbox.next_event(60), "failed")
        await set_silence(store, outbox.monitor, 600)
        await publish(store, outbox.monitor)
        assert await drain(outbox) == [(2, "event")]

    run(scenario)


def test_an_outbox_that_overflows_still_resolves_what_was_told(run):
    async def scenario(store, outbox):
        await publish(store, outbox.monitor)
        await drain(outbox)
        for _ in range(6):
            await publish(store, outbox.monitor, keep=2)
        assert await drain(outbox) == [(1, "recovered"), (7, "event")]
        assert (await tally(store, outbox)).abandoned == 5

    run(scenario)


@pytest.mark.parametrize("order", list(permutations(range(4))))
def test_an_incident_that_redis_has_lost_is_resolved_once_whichever_sender_comes_first(run, order):
    async def scenario(store, sender):
        behind, witness, newcomer = (Outbox(store, sender.monitor, sender.receiver) for _ in range(3))
        for onlooker, events in (behind, 1), (witness, 2):
            for _ in range(events):
                await publish(store, sender.monitor, "before")
            await drain(sender)
            await onlooker.due_in()
        await store.redis.flushall()
        await publish(store, sender.monitor, "after")
        sent = []
        for turn in order:
            outbox = (sender, behind, witness, newcomer)[turn]
            while event := await outbox.next_event(60):
                data = json.loads(event.body)["data"]
                sent.append((data["features"][0]["name"], data["incident"][-1], event.reason))
                await outbox.settle(event, "delivered")
        assert sorted(sent) == [("after", "1", "event"), ("before", "1", "lost"), ("before", "2", "lost")]

    run(scenario)


def test_redis_may_be_emptied_again_and_in_the_middle_of_an_attempt(run):
    async def scenario(store, outbox):
        other = Outbox(store, outbox.monitor, outbox.receiver)
        await publish(store, outbox.monitor, "before")
        in_hand = await outbox.next_event(60)
        await store.redis.flushall()
        await publish(store, outbox.monitor, "after")
        later = await other.next_event(60)
        await outbox.settle(in_hand, "delivered")
        assert (await tally(store, outbox)).delivered == 0, "the other sender's claim is not settled by it"
        await other.settle(later, "delivered")
        await outbox.due_in()
        await store.redis.flushall()
        assert not await outbox.close()
        assert await drain(outbox) == [(0, "lost")] * 2
        assert await outbox.close()

    run(scenario)


def test_a_start_that_its_resolution_may_have_overtaken_is_resolved_again(run):
    async def scenario(store, outbox):
        await publish(store, outbox.monitor)
        in_hand = await outbox.next_event(60)
        await store.redis.flushall()
        assert await drain(outbox) == [(0, "lost")]
        await outbox.settle(in_hand, "delivered")
        assert await drain(outbox) == [(0, "lost")]

    run(scenario)


def test_a_removal_is_not_taken_for_an_emptied_redis(run):
    async def scenario(store, outbox):
        behind, place = Outbox(store, outbox.monitor, outbox.receiver), key(outbox.monitor, "receiver:someone")
        await publish(store, outbox.monitor)
        await drain(outbox)
        await behind.due_in()
        await remove(store, outbox.monitor)
        assert await drain(outbox) == [(1, "removed")]
        assert await outbox.close()
        assert (await drain(behind), await store.redis.ttl(place) > 0) == ([], True)
        await publish(store, outbox.monitor)
        assert (await drain(behind), await store.redis.ttl(place)) == ([(1, "event")], -1), "it is back for good"

    run(scenario)


@pytest.mark.parametrize("seed", range(12))
def test_any_history_leaves_the_receiver_with_the_truth(run, seed):
    """The receiver is modelled as the set of incidents that it believes to be open."""

    async def scenario(store, outbox):
        rng, believed, closed, events, silent = random.Random(seed), set(), set(), 0, False
        lives = 0

        async def attempt(outcome):
            if (event := await outbox.next_event(60)) is None:
                return False
            data = json.loads(event.body)["data"]
            incident = data["summary"], data["incident"]
            opens = data["state"] == "open" and event.reason in ("event", "reminder")
            assert not (opens and (silent or incident in closed))
            if outcome == "delivered" or rng.random() < 0.5:  # a failed attempt may have arrived
                if opens:
                    believed.add(incident)
                else:
                    believed.discard(incident)
                    closed.add(incident)
            assert len(believed) <= 1
            await outbox.settle(event, outcome)
            return True

        for action in rng.choices(["event", "silence", "remove", "delivered", "failed"], [6, 2, 1, 5, 3], k=80):
            if action == "event":
                await publish(store, outbox.monitor, f"life {lives}", keep=4)
                events += 1
            elif action == "silence":
                silent = not silent
                await set_silence(store, outbox.monitor, 600 * silent)
            elif action == "remove":
                await remove(store, outbox.monitor)
                events, silent, lives = 0, False, lives + 1
            else:
                await attempt(action)
        await set_silence(store, outbox.monitor, 0)
        silent = False
        while await attempt("delivered"):
            pass
        assert [name for _, name in believed] == [f"{outbox.monitor}-{(events + 1) // 2}"] * (events % 2)

    run(scenario)
