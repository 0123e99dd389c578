"""Notifiers, a real Redis, and local receivers that enforce each protocol's limits."""

import asyncio
import base64
import html
import json
import logging
import threading
import time
import uuid
from contextlib import ExitStack
from email.utils import formatdate
from itertools import pairwise

import pytest

from latentwatch.core.monitor_settings import SettingsByMonitor
from latentwatch.service.notify import Notifier, NotifySettings, dispatcher
from latentwatch.service.runtime.harness import wait_for
from latentwatch.service.store import Store
from latentwatch.service.store.connection import key
from latentwatch.service.store.outbox import KnownMonitors, Outbox
from latentwatch.service.store.silences import begin_silence
from support.outboxes import publish, remove, return_to, stats, take_snapshot
from support.receivers import PATH, ROUTING_KEY, SECRET, PagerDuty, SignedWebhook, Slack

KEYS = {
    SignedWebhook: {"type": "webhook", "secret": SECRET},
    Slack: {"type": "slack"},
    PagerDuty: {"type": "pagerduty", "routing_key": ROUTING_KEY},
}


class Site:
    """A monitor, its receivers, and notifiers that run in the background."""

    def __init__(self, url, stack):
        self.store, self.monitor, self._stack = Store(url), uuid.uuid4().hex[:8], stack
        self.served, self.receivers, self._tasks = {self.monitor}, [], []
        self._loop = asyncio.new_event_loop()
        thread = threading.Thread(target=self._loop.run_forever)
        thread.start()
        for step in self._loop.close, thread.join, lambda: self._loop.call_soon_threadsafe(self._loop.stop):
            stack.callback(step)
        stack.callback(lambda: self.do(self.store.close()))
        stack.callback(self.stop)
        self.do(self.store.redis.flushall())

    def do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def add(self, kind, **keys):
        endpoint = self._stack.enter_context(kind())
        self.receivers.append({"name": f"r{len(self.receivers)}", "url": endpoint.url} | KEYS[kind] | keys)
        return endpoint

    def start(self, notifier=None, **options):
        settings = NotifySettings(public_url="http://localhost/lw/", receivers=self.receivers)
        notifier = notifier or Notifier(self.store, settings, monitors=lambda: list(self.served), url="", **options)

        async def start():
            await notifier.subscribe()
            self._tasks.append(asyncio.create_task(notifier.run()))

        self.do(start())
        return notifier

    def stop(self):
        async def stop():
            while self._tasks:
                assert (task := self._tasks.pop()).cancel(), task.exception()
            # Again and again: before Python 3.12, a call to Redis can swallow a cancellation.
            while left := [task for task in asyncio.all_tasks() - {asyncio.current_task()} if task.cancel()]:
                await asyncio.wait(left, timeout=0.1)

        self.do(stop())

    def publish(self, count=1, monitor=None, **details):
        for _ in range(count):
            self.do(publish(self.store, monitor or self.monitor, **details))

    def stats(self, receiver="r0"):
        return self.do(stats(self.store, Outbox(self.store, self.monitor, receiver)))


@pytest.fixture
def site(redis_url, caplog):
    with ExitStack() as stack, caplog.at_level(logging.INFO, "latentwatch"):
        yield Site(redis_url, stack)
    logged = " ".join(record.getMessage() for record in caplog.get_records("call"))
    assert not any(secret in logged for secret in (PATH, SECRET, ROUTING_KEY))


def kinds(messages):
    return [message["type"].removeprefix("drift.") for message in messages]


@pytest.mark.parametrize("column", ["<!channel> & <http://localhost|x>", "é&<" * 20_000], ids=["mention", "long"])
def test_each_protocol_takes_a_start_and_a_resolution(site, column):
    newer = "whsec_" + base64.b64encode(bytes(range(32))).decode()
    webhook, slack, pagerduty = site.add(SignedWebhook, secret=[newer, SECRET]), site.add(Slack), site.add(PagerDuty)
    site.start()
    site.publish(2, column=column)
    link = f"http://localhost/lw/?monitor={site.monitor}&incident={site.monitor}-1"
    assert kinds(webhook.wait(2)) == ["started", "resolved"]
    assert (webhook.taken[0]["data"]["url"], len(webhook.headers[0]["webhook-signature"].split())) == (link, 2)
    assert [event["event_action"] for event in pagerduty.wait(2)] == ["trigger", "resolve"]
    assert (pagerduty.open, pagerduty.taken[0]["links"][0]["href"]) == (set(), link)
    assert column[:20] in pagerduty.taken[0]["payload"]["summary"]
    header, *details, footer = slack.wait(2)[0]["blocks"]
    assert len(details) == (len(column) > 100), "the summary is repeated only if the header cannot hold it"
    titles = webhook.taken[0]["data"]["title"], pagerduty.taken[0]["payload"]["summary"], slack.taken[0]["text"]
    for title in *titles, header["text"]["text"].removeprefix("🔴 "):
        assert html.unescape(title).startswith(f"Critical: {column[:20]}")
    assert all(title.endswith(f"({site.monitor})") for title in (*titles[:2], header["text"]["text"]))
    assert f"<{link.replace('&', '&amp;')}|" in footer["elements"][0]["text"]
    assert slack.taken[1]["text"].startswith("Resolved")


def test_a_warning_reaches_only_the_receivers_that_take_warnings(site):
    webhook, slack, pagerduty = site.add(SignedWebhook), site.add(Slack), site.add(PagerDuty)
    strict, eager = site.add(SignedWebhook, min_severity="critical"), site.add(PagerDuty, min_severity="warning")
    site.start()
    site.publish(2, severity="warning", slice={"carrier": "WN" * 500})
    site.publish(2)
    told = [(one["data"]["severity"], one["data"]["kind"], one["data"]["slice"]) for one in webhook.wait(4)[::2]]
    assert told == [("warning", "data", {"carrier": ("WN" * 500)[:253] + "…"}), ("critical", "data", None)]
    assert [one["text"].partition(":")[0] for one in slack.wait(4)] == [
        "Warning",
        "Resolved, was warning",
        "Critical",
        "Resolved, was critical",
    ]
    assert [one["payload"]["severity"] for one in eager.wait(4)[::2]] == ["warning", "error"]
    assert [one["data"]["incident"] for one in strict.wait(2)] == [f"{site.monitor}-2"] * 2
    assert [one["dedup_key"].rpartition("/")[2] for one in pagerduty.wait(2)] == [f"{site.monitor}-2"] * 2


def test_a_receiver_that_is_taken_off_a_monitor_gets_only_the_resolution_that_it_is_owed(site, tmp_path):
    former, present = site.add(SignedWebhook), site.add(SignedWebhook)
    site.start(cache=tmp_path)
    site.publish(1)
    former.wait(1)
    site.stop()
    notifier = site.start(cache=tmp_path, by_monitor=SettingsByMonitor(sections={site.monitor: {"receivers": ["r1"]}}))
    site.publish(2)
    wait_for(lambda: f"{site.monitor}-2" in {one["data"]["incident"] for one in present.taken}, "the second incident")
    wait_for(lambda: kinds(former.taken)[-1] == "resolved", "the resolution")
    outbox = notifier.outboxes(site.monitor)[0]
    wait_for(lambda: outbox.remembered.cursor == 3 and not outbox.remembered.open, "the last event to be passed over")
    assert {one["data"]["incident"] for one in former.taken} == {f"{site.monitor}-1"}


def test_a_webhook_is_retried_in_order_under_one_id(site):
    webhook = site.add(SignedWebhook)
    webhook.replies = [(307, {"location": "/elsewhere"}), 404]
    site.start()
    site.publish(2)
    assert kinds(webhook.wait(2)) == ["started", "resolved"]
    ids = [headers["webhook-id"] for headers in webhook.headers]
    assert ids[0] == ids[1] == ids[2] != ids[3]


@pytest.mark.parametrize("kind", [Slack, PagerDuty])
def test_a_refusal_is_not_retried_but_an_outage_is(site, kind):
    endpoint = site.add(kind)
    endpoint.replies = [400, 503]
    site.start()
    site.publish(2)
    wait_for(lambda: site.stats().handled == 2, "the resolution")
    counts = site.stats()
    assert (counts.abandoned, counts.failed, counts.delivered, len(endpoint.times)) == (1, 1, 1, 3)


def test_a_message_is_given_up_after_three_days_and_the_next_goes_out(site, monkeypatch):
    monkeypatch.setattr(dispatcher, "_LONGEST_PAUSE_SECONDS", 0.01)
    webhook = site.add(SignedWebhook)
    webhook.replies = [500] * 10_000
    site.start()
    site.publish(2)
    wait_for(lambda: site.stats().attempts > 11, "the retries")
    assert site.stats().abandoned == 0
    site.stop()
    place = key(site.monitor, "receiver:r0")
    state = json.loads(site.do(site.store.redis.hget(place, "state")))
    state["attempts"] |= {"first_at": time.time() - 3 * 86_400 - 60, "claim": None}
    site.do(site.store.redis.hset(place, "state", json.dumps(state)))
    site.start()
    wait_for(lambda: site.stats().abandoned, "the last attempt")
    webhook.replies = []
    assert (kinds(webhook.wait(1)), site.stats().abandoned) == (["resolved"], 1)


@pytest.mark.parametrize("newcomer_first", [False, True])
def test_an_incident_that_redis_has_lost_is_resolved_by_the_replica_that_remembers_it(site, newcomer_first):
    webhook = site.add(SignedWebhook)
    witness = site.start()
    site.publish(3)
    wait_for(lambda: site.stats().handled == 3, "the start")
    site.stop()
    site.do(site.store.redis.flushall())
    site.publish(life="new")
    if newcomer_first:
        site.start()
        webhook.wait(4)
    site.start(witness)
    told = [(message["data"]["incident"][-1], message["data"].get("ending")) for message in webhook.wait(5)[3:]]
    assert told == ([("1", None), ("2", "lost")] if newcomer_first else [("2", "lost"), ("1", None)])


@pytest.mark.parametrize("loss", ["emptied", "snapshot", "emptied and removed"])
def test_an_incident_that_redis_lost_while_no_replica_ran_is_resolved(site, tmp_path, loss):
    pagerduty = site.add(PagerDuty)
    site.start(cache=tmp_path)
    site.publish(2)
    wait_for(lambda: site.stats().handled == 2, "the first incident")
    snapshot = site.do(take_snapshot(site.store)) if loss == "snapshot" else {}
    site.publish()
    wait_for(lambda: site.stats().handled == 3, "the start")
    site.stop()
    site.do(return_to(site.store, snapshot))
    if loss == "emptied and removed":
        site.served.clear()
    assert len(pagerduty.open) == 1
    site.start(cache=tmp_path)
    wait_for(lambda: not pagerduty.open and not list(tmp_path.glob("*/*")), "the resolution, and the copy to go")
    assert len(pagerduty.taken) == 4


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_every_monitor_of_that_receiver(site, as_date):
    webhook = site.add(SignedWebhook)
    site.served.add("other")
    site.start()
    earliest = time.monotonic() + 1
    webhook.replies = [(429, {"retry-after": formatdate(time.time() + 2, usegmt=True) if as_date else "1"})]
    site.publish()
    wait_for(lambda: site.stats().failed, "the refusal")
    site.publish(monitor="other")
    webhook.wait(2)
    assert min(webhook.times[1:]) >= earliest


def test_a_receiver_that_is_gone_keeps_its_messages_until_a_restart(site):
    webhook = site.add(SignedWebhook)
    webhook.replies = [410]
    notifier = site.start()
    site.publish(2)
    wait_for(lambda: site.stats().failed, "the refusal")
    time.sleep(1)  # past the first retry, if there were one
    assert (site.do(notifier.disabled()), len(webhook.times)) == (["r0"], 1)
    site.stop()
    site.start()
    assert kinds(webhook.wait(2)) == ["started", "resolved"]


def test_a_hung_receiver_holds_up_no_other_and_routing_picks_monitors(site):
    hung, everything, european = site.add(Slack), site.add(SignedWebhook), site.add(SignedWebhook, monitors=["eu-*"])
    hung.hang = True
    site.start()
    site.served.add("eu-west")
    site.publish(2)
    site.publish(2, "eu-west")
    everything.wait(4)
    assert [message["data"]["monitor"] for message in european.wait(2)] == ["eu-west"] * 2
    assert site.stats("r0").failed == 0, "the others were served while its first request was still open"


def test_replicas_send_each_message_once_in_order_and_share_a_rate_limit(site):
    webhook, pagerduty = site.add(SignedWebhook), site.add(PagerDuty, monitors=["m0", "m1"])
    site.served = {f"m{number}" for number in range(30)}
    for _ in range(3):
        site.start()
    began = time.monotonic()
    for monitor in sorted(site.served):
        site.publish(2 if monitor in ("m0", "m1") else 4, monitor)
    pagerduty.wait(4)
    assert pagerduty.times[-1] - began >= 3 * 0.5
    assert len(webhook.wait(116)) == len({headers["webhook-id"] for headers in webhook.headers}) == 116
    assert kinds(m for m in webhook.taken if m["data"]["monitor"] == "m7") == ["started", "resolved"] * 2


def test_a_full_redis_stops_no_delivery(site):
    pagerduty = site.add(PagerDuty)
    site.publish()
    site.do(site.store.redis.config_set("maxmemory", 1))
    try:
        site.start()
        wait_for(lambda: site.stats().delivered and pagerduty.open, "the page")
    finally:
        site.do(site.store.redis.config_set("maxmemory", 0))


def test_reminders_go_on_until_the_resolution(site):
    webhook = site.add(SignedWebhook, remind_every="0.3s")
    site.start()
    site.publish()
    webhook.wait(3)
    site.publish()
    wait_for(lambda: site.stats().handled == 2, "the resolution")
    assert kinds(webhook.taken) == ["started", *["reminder"] * (len(webhook.taken) - 2), "resolved"]
    assert len({headers["webhook-id"] for headers in webhook.headers}) == len(webhook.taken)
    assert min(after - before for before, after in pairwise(webhook.times[:-1])) >= 0.29


def test_an_incident_that_outlasts_a_silence_is_told_at_its_end(site):
    webhook = site.add(SignedWebhook)
    site.start()
    for count in 1, 2:
        ends = time.monotonic() + 1
        site.do(begin_silence(site.store, site.monitor, 1))
        site.publish(2 - count)
        webhook.wait(count)
        assert webhook.times[-1] >= ends - 0.01
        wait_for(lambda count=count: site.stats().delivered == count, "the record of it")
    assert kinds(webhook.taken) == ["started", "reminder"]


def test_a_monitor_removed_while_no_notifier_ran_is_resolved_and_forgotten(site):
    pagerduty = site.add(PagerDuty)
    site.start()
    site.publish()
    wait_for(lambda: site.stats().delivered, "the start")
    site.stop()
    site.served.clear()
    site.do(remove(site.store, site.monitor))
    site.start()
    pagerduty.wait(2)
    wait_for(lambda: not site.do(KnownMonitors(site.store).names()), "the known monitors to be forgotten")
    (left,) = site.do(site.store.redis.keys(f"*{site.monitor}*"))
    assert (pagerduty.open, site.do(site.store.redis.ttl(left)) > 0) == (set(), True)
