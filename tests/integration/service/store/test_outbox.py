"""Who is owed which message, whatever the order of events, silences and failures. These tests use a real Redis."""

import asyncio
import math
import random
import time
import uuid
from itertools import permutations

import pytest

from latentwatch.alarms.delivery import Reason
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.connection import key
from latentwatch.service.store.outbox import Outbox
from latentwatch.service.store.silences import begin_silence, end_silences
from support.outboxes import publish, remove, return_to, stats, take_snapshot


@pytest.fixture(scope="module")
def run(redis_url):
    """Runs a coroutine function with the store and the outbox of a fresh monitor."""
    with asyncio.Runner() as runner:
        store = Store(redis_url)
        yield lambda scenario: runner.run(scenario(store, Outbox(store, uuid.uuid4().hex, "someone")))
        runner.run(store.close())


async def drain(outbox):
    """Deliver all that is owed. Return each message's id, less the monitor's name, and its ending or reason."""
    sent = []
    while claim := await outbox.claim(60):
        sent.append(
            f"{claim.event.id.removeprefix(outbox.monitor).lstrip('-')} {claim.event.data['ending'] or claim.reason}"
        )
        await outbox.ack_delivery(claim, "delivered")
    return sent


def test_a_new_receiver_hears_only_of_the_open_incident_and_only_once(run):
    async def scenario(store, outbox):
        for _ in range(3):
            await publish(store, outbox.monitor)
        await outbox.subscribe(since=time.time() + 600)
        claim = await outbox.claim(60)
        assert (claim.event.id, claim.reason) == (f"{outbox.monitor}-2", Reason.STARTED)
        await outbox.subscribe(since=time.time() + 600)
        assert await outbox.claim(60) is None, "a second replica is held off, even one that has just started"
        for _ in range(2):
            await outbox.ack_delivery(claim, "delivered")
        assert ((await stats(store, outbox)).delivered, (await outbox.decide()).wait) == (1, math.inf)

    run(scenario)


def test_a_sender_that_outlives_its_hold_changes_nothing(run):
    async def scenario(store, outbox):
        await publish(store, outbox.monitor)
        slow = await outbox.claim(0.001)
        while not (fresh := await outbox.claim(60)):
            pass
        await outbox.ack_delivery(slow, "delivered")
        assert (fresh.event, fresh.attempts.count, (await stats(store, outbox)).handled) == (slow.event, 2, 0)

    run(scenario)


def test_a_silence_holds_starts_but_no_resolution_that_is_owed(run):
    async def scenario(store, outbox):
        await publish(store, outbox.monitor)
        assert await drain(outbox) == ["1 started"]
        await begin_silence(store, outbox.monitor, 600)
        for _ in range(4):
            await publish(store, outbox.monitor)
        assert await drain(outbox) == ["1 recovered"]
        assert 500 < (await outbox.decide()).wait <= 600.001
        assert (await stats(store, outbox)).handled == 4
        await end_silences(store, outbox.monitor)
        assert await drain(outbox) == ["3 started"], "the incident within the silence is never told"
        assert (await stats(store, outbox)).silenced == 2
        await end_silences(store, outbox.monitor)
        assert await drain(outbox) == [], "ending a silence that is not in force causes no reminder"

    run(scenario)


def test_a_start_that_may_have_arrived_is_resolved(run):
    async def scenario(store, outbox):
        await publish(store, outbox.monitor)
        await outbox.ack_delivery(await outbox.claim(60), "failed")
        await begin_silence(store, outbox.monitor, 600)
        await publish(store, outbox.monitor)
        assert await drain(outbox) == ["1 recovered"]

    run(scenario)


def test_an_outbox_that_overflows_still_resolves_what_was_told(run):
    async def scenario(store, outbox):
        await publish(store, outbox.monitor)
        await drain(outbox)
        for _ in range(6):
            await publish(store, outbox.monitor, keep=2)
        assert await drain(outbox) == ["1 recovered", "4 started"]
        assert (await stats(store, outbox)).abandoned == 4

    run(scenario)


def test_a_long_outbox_is_delivered_whole_and_in_order(run):
    async def scenario(store, outbox):
        for _ in range(51):
            await publish(store, outbox.monitor)
        assert await drain(outbox) == [f"{n} {end}" for n in range(1, 27) for end in ("started", "recovered")][:-1]

    run(scenario)


@pytest.mark.parametrize("order", list(permutations(range(4))))
@pytest.mark.parametrize("loss", ["emptied", "snapshot"])
def test_an_incident_that_redis_has_lost_is_resolved_once_whichever_sender_comes_first(run, order, loss):
    async def scenario(store, sender):
        behind, witness, newcomer = (Outbox(store, sender.monitor, sender.receiver) for _ in range(3))
        await store.redis.flushall()
        for _ in range(2):
            await publish(store, sender.monitor)
        await drain(sender)
        snapshot = await take_snapshot(store) if loss == "snapshot" else {}
        for onlooker, events in (behind, 1), (witness, 2):
            for _ in range(events):
                await publish(store, sender.monitor)
            await drain(sender)
            await onlooker.decide()
        await return_to(store, snapshot)
        await publish(store, sender.monitor, life="new")
        sent = [one for turn in order for one in await drain((sender, behind, witness, newcomer)[turn])]
        assert sorted(sent) == ["2 lost", "3 lost", f"new-{1 + bool(snapshot)} started"]

    run(scenario)


def test_an_incident_that_a_snapshot_brings_back_is_told_again_and_then_resolved(run):
    async def scenario(store, outbox):
        await publish(store, outbox.monitor)
        await drain(outbox)
        snapshot = await take_snapshot(store)
        await publish(store, outbox.monitor)
        assert await drain(outbox) == ["1 recovered"]
        await return_to(store, snapshot)
        assert await drain(outbox) == ["1 reminder"]
        await publish(store, outbox.monitor)
        assert await drain(outbox) == ["1 recovered"]

    run(scenario)


def test_redis_may_be_emptied_again_and_in_the_middle_of_an_attempt(run):
    async def scenario(store, outbox):
        other = Outbox(store, outbox.monitor, outbox.receiver)
        await publish(store, outbox.monitor)
        in_hand = await outbox.claim(60)
        await store.redis.flushall()
        await publish(store, outbox.monitor, life="new")
        later = await other.claim(60)
        await outbox.ack_delivery(in_hand, "delivered")
        assert (await stats(store, outbox)).delivered == 0, "the other sender's claim is not ended by it"
        await other.ack_delivery(later, "delivered")
        await outbox.decide()
        await store.redis.flushall()
        assert not await outbox.is_finished()
        assert sorted(await drain(outbox)) == ["1 lost", "new-1 lost"]
        assert await outbox.is_finished()

    run(scenario)


def test_a_start_that_its_resolution_may_have_overtaken_is_resolved_again(run):
    async def scenario(store, outbox):
        await publish(store, outbox.monitor)
        in_hand = await outbox.claim(60)
        await store.redis.flushall()
        assert await drain(outbox) == ["1 lost"]
        await outbox.ack_delivery(in_hand, "delivered")
        assert await drain(outbox) == ["1 lost"]

    run(scenario)


def test_a_removal_is_not_taken_for_an_emptied_redis(run):
    async def scenario(store, outbox):
        behind, place = Outbox(store, outbox.monitor, outbox.receiver), key(outbox.monitor, "receiver:someone")
        await publish(store, outbox.monitor)
        await drain(outbox)
        await behind.decide()
        await remove(store, outbox.monitor)
        assert await drain(outbox) == ["1 removed"]
        assert await outbox.is_finished()
        assert (await drain(behind), await store.redis.ttl(place) > 0) == ([], True)
        await publish(store, outbox.monitor, life="new")
        assert (await drain(behind), await store.redis.ttl(place)) == (["new-1 started"], -1), "it is back for good"

    run(scenario)


@pytest.mark.parametrize("seed", range(16))
def test_any_history_leaves_the_receiver_with_the_truth(run, seed):
    """The receiver is modelled as the set of incidents that it believes to be open. Odd seeds lose data in Redis."""

    async def scenario(store, outbox):
        await store.redis.flushall()
        rng, believed, closed, snapshot = random.Random(seed), set(), set(), {}
        monitor, loses_data = MonitorStore(store, outbox.monitor), seed % 2

        async def attempt(outcome):
            if (claim := await outbox.claim(60)) is None:
                return False
            id, opens = claim.event.id, claim.event.is_start
            assert not (opens and (await monitor.snapshot()).silence_in_force)
            assert loses_data or not (opens and id in closed)
            if outcome == "delivered" or rng.random() < 0.5:  # a failed attempt may have arrived
                if opens:
                    believed.add(id)
                else:
                    believed.discard(id)
                    closed.add(id)
            assert loses_data or len(believed) <= 1
            await outbox.ack_delivery(claim, outcome)
            return True

        weights = {"event": 6, "silence": 2, "remove": 1, "delivered": 5, "failed": 3}
        weights |= {"save": loses_data, "return": loses_data}
        for step, action in enumerate(rng.choices(list(weights), list(weights.values()), k=80)):
            if action == "event":
                await publish(store, outbox.monitor, keep=4, life=step)
            elif action == "silence":
                seconds = rng.choice([0, 600])
                await (
                    begin_silence(store, outbox.monitor, seconds) if seconds else end_silences(store, outbox.monitor)
                )
            elif action == "remove":
                await remove(store, outbox.monitor)
            elif action == "save":
                snapshot = await take_snapshot(store)
            elif action == "return":
                await return_to(store, snapshot)
            else:
                await attempt(action)
        await end_silences(store, outbox.monitor)
        while await attempt("delivered"):
            pass
        assert believed == {start.id for start in (await monitor.snapshot()).open_events(outbox.monitor)}

    run(scenario)
