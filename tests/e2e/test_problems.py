"""A monitor that cannot see says so: real replicas, a real Redis, and local receivers."""

import itertools
import shutil
import sys
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import httpx
import pytest
import redis

from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.runtime.harness import LocalReceiver, LocalService, wait_for
from latentwatch.service.runtime.supervisor import SupervisedProcess
from support.receivers import ROUTING_KEY, SECRET, PagerDuty, SignedWebhook, Slack
from support.serving import SMALL, cheap_reference, gauges, metric, post

HOLD = 3
# The command, with the waits of a minute cut to seconds. test_problem_rules.py tests their real lengths.
HURRIED = f"""
from latentwatch.alarms import feed, problems
problems.HOLD_SECONDS, feed._STREAMING_PROOF = {HOLD}, {HOLD}
from latentwatch.cli import main
main()
"""
CONFIG = """receivers = [
    {{ name = "hook", type = "webhook", url = "{hook.url}", secret = "{secret}" }},
    {{ name = "chat", type = "slack", url = "{slack.url}", monitors = ["dropped"] }},
    {{ name = "pager", type = "pagerduty", url = "{pager.url}", routing_key = "{key}" }},
]"""
GOOD, BAD = {"flow": 0.1, "heat": 0.2}, {"flow": 0.1}


class Site:
    """Two API replicas, and a scorer once a test asks for it. Each test has monitors of its own."""

    def __init__(self, stack, folder):
        self._stack, self.folder, self.models = stack, folder, folder / "models"
        self.reference = cheap_reference(gauges(2000, 0))
        self.url, self.redis = stack.enter_context(private_redis(folder / "redis"))
        self.client = stack.enter_context(redis.Redis.from_url(self.url, protocol=2))
        self.hook, self.slack, self.pager = (stack.enter_context(kind()) for kind in (SignedWebhook, Slack, PagerDuty))
        (folder / "serve.toml").write_text(CONFIG.format(secret=SECRET, key=ROUTING_KEY, **vars(self)))
        self.options = f"--redis={self.url}", f"--config={folder}/serve.toml", "--max-window-age=1s"
        self.replicas = [stack.enter_context(self._replica(number)) for number in range(2)]
        self.api, self._scorer = self.replicas[0], None

    def _replica(self, number):
        service = LocalService(self.models, self.folder / f"state-{number}", "--role=api", *self.options)
        command = service.child._command
        service.child = SupervisedProcess("serve", [sys.executable, "-c", HURRIED, *command[command.index("serve") :]])
        return service

    def start_scorer(self):
        command = [sys.executable, "-m", "latentwatch", "serve", "--role=scorer", f"--models={self.models}"]
        self._scorer = self._scorer or self._stack.enter_context(SupervisedProcess("serve", [*command, *self.options]))

    def stop_scorer(self):
        if self._scorer:
            self._scorer.__exit__()
        self._scorer = None

    def paged(self, name):
        return [one["event_action"] for one in self.pager.taken if one["dedup_key"].startswith(f"latentwatch/{name}/")]

    def add(self, name):
        self.start_scorer()
        self.reference.save(self.models / name)
        wait_for(lambda: metric(self.api, "scorer_up", monitor=name), "a scorer")

    def offer(self, name, row):
        with suppress(httpx.TransportError):
            return httpx.post(
                f"{self.api.url}/v1/monitors/{name}/rows", json={"rows": [row]}, trust_env=False, verify=False
            )

    @contextmanager
    def sending(self, name, row):
        stop = threading.Event()
        ticks = itertools.takewhile(lambda _: not stop.wait(0.2), itertools.count())
        (sender := threading.Thread(target=lambda: [self.offer(name, row) for _ in ticks])).start()
        try:
            yield
        finally:
            stop.set()
            sender.join()

    def told(self, name, kind):
        events = (one for one in self.hook.taken if one["data"]["monitor"] == name and one["data"].get("kind") == kind)
        return [SimpleNamespace(type=one["type"], **one["data"]) for one in events]

    def wait(self, name, kind, count):
        wait_for(lambda: len(self.told(name, kind)) >= count, f"message {count} about {kind} of {name}")
        assert not self.hook.refused
        return self.told(name, kind)[count - 1]

    def assert_one_episode(self, name, kind):
        self.wait(name, kind, 2)
        start, end = self.told(name, kind)
        assert (start.type, end.type, end.incident) == ("problem.started", "problem.resolved", start.incident)
        return start, end

    def kinds(self, name):
        return [problem["kind"] for problem in self.api.get(name)["problems"]]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with ExitStack() as stack:
        yield Site(stack, tmp_path_factory.mktemp("problems"))


def test_no_scorer(site):
    site.stop_scorer()
    site.reference.save(site.models / "unscored")
    post(site.api, "unscored", gauges(SMALL // 2, 1))
    assert "no scorer" in site.wait("unscored", "no_scorer", 1).summary
    assert site.kinds("unscored") == ["no_scorer"]
    site.start_scorer()
    site.assert_one_episode("unscored", "no_scorer")


def test_a_dropped_column_is_told_once_through_a_restart_and_one_bad_request_is_not(site):
    site.add("dropped")
    site.add("stray")
    assert site.offer("stray", BAD).status_code == 422
    with site.sending("dropped", BAD):
        assert "'heat'" in site.wait("dropped", "missing_column", 1).summary
        wait_for(lambda: metric(site.api, "deliveries_total", monitor="dropped", receiver="hook"), "the record of it")
        wait_for(lambda: site.paged("dropped") and site.slack.taken, "the other receivers")
        site.replicas[1].__exit__()
        site.replicas[1].__enter__()
        time.sleep(HOLD + 1)  # long enough for the new process to start an episode of its own, if it would
    with site.sending("dropped", GOOD):
        start, end = site.assert_one_episode("dropped", "missing_column")
    assert (end.ending, end.url.endswith("/?monitor=dropped")) == ("recovered", True)
    assert site.slack.wait(2)[0]["text"] == "Critical: requests lack the column 'heat', and are refused (dropped)"
    wait_for(lambda: f"latentwatch/dropped/{start.incident}" not in site.pager.open, "the alert to close")
    wait_for(lambda: site.paged("dropped")[:2] == ["trigger", "resolve"], "one alert")
    assert (site.told("stray", "missing_column"), metric(site.api, "incidents_total", monitor="dropped")) == ([], 0)


def test_broken_references_failed_learning_and_a_silent_feed(site):
    """These share one wait."""
    site.add("redone")
    site.add("stopped")
    (site.models / "damaged").mkdir()
    for name in "damaged", "redone":
        (site.models / name / "manifest.json").write_text("{")
    site.api.http.post("/v1/monitors/dunce/learn", json={"rows": 100, "window": 10}).raise_for_status()
    site.api.http.post("/v1/monitors/dunce/rows", json={"rows": [{f"secret{i}": 1} for i in range(100)]})
    with site.sending("stopped", GOOD):
        time.sleep(2 * HOLD)  # the feed shows that it is steady
        assert site.wait("damaged", "broken_reference", 1).severity == "critical"
        assert site.wait("redone", "failed_update", 1).severity == "warning"
        assert "secret" not in site.wait("dunce", "learning_failed", 1).summary
        earlier = len(site.told("stopped", "silent_feed"))  # a busy machine may have held the sender up
    assert metric(site.api, "problem", monitor="damaged", kind="broken_reference") == 1
    assert (site.kinds("redone"), site.api.get("redone")["state"]) == (["failed_update"], "waiting")
    assert site.paged("redone") == [], "the earlier reference still serves, so nobody is woken"
    site.wait("stopped", "silent_feed", earlier // 2 * 2 + 1)
    wait_for(lambda: (site.kinds("stopped"), site.api.get("stopped")["stale"]) == (["silent_feed"], True), "the status")

    for name in "damaged", "redone":
        site.reference.save(site.models / name)
    site.api.http.delete("/v1/monitors/dunce").raise_for_status()
    with site.sending("stopped", GOOD):
        assert site.wait("stopped", "silent_feed", earlier // 2 * 2 + 2).type == "problem.resolved"
    site.assert_one_episode("damaged", "broken_reference")
    site.assert_one_episode("redone", "failed_update")
    assert site.assert_one_episode("dunce", "learning_failed")[1].ending == "removed"


def test_a_snapshot_from_before_an_incident_resolves_it_and_its_id_is_not_used_again(site):
    site.add("restored")
    dumps = {name: site.client.dump(name) for name in site.client.keys("lw:{restored}:*")}
    post(site.api, "restored", drifted := gauges(3 * SMALL, 1, shift=9))
    site.wait("restored", "data", 1)
    together = site.client.pipeline().delete(*site.client.keys("lw:{restored}:*"))
    for name, dump in dumps.items():
        together.restore(name, 0, dump)
    together.execute()
    post(site.api, "restored", drifted)
    wait_for(lambda: len({(one.incident, one.type) for one in site.told("restored", "data")}) == 3, "a new incident")
    first, *later = site.told("restored", "data")
    assert {(one.incident == first.incident, one.ending) for one in later} == {(True, "lost"), (False, None)}


def test_a_full_redis_is_a_refusal(site):
    site.add("crowded")
    limit = site.client.config_get("maxmemory")["maxmemory"]
    with site.sending("crowded", GOOD):
        site.client.config_set("maxmemory", 1)
        try:
            site.wait("crowded", "refused_requests", 1)
        finally:
            site.client.config_set("maxmemory", limit)
        start, _ = site.assert_one_episode("crowded", "refused_requests")
    assert ("Redis is full" in start.summary, site.told("(all)", "redis_unavailable")) == (True, [])


def test_an_outage_of_redis_is_told_once_without_redis(site):
    site.add("cut-off")
    site.redis.__exit__()
    try:
        site.wait("(all)", "redis_unavailable", 1)
        wait_for(lambda: site.paged("(all)"), "the page")
    finally:
        site.redis.__enter__()
    _, end = site.assert_one_episode("(all)", "redis_unavailable")
    assert (end.ending, "?" in end.url) == ("recovered", False)
    wait_for(lambda: site.paged("(all)") == ["trigger", "resolve"], "the resolution")


def test_an_incident_is_resolved_when_redis_lost_its_data_while_the_service_was_stopped(tmp_path):
    cheap_reference(gauges(2000, 0)).save(tmp_path / "models" / "pump")
    with LocalReceiver() as receiver:
        options = tmp_path / "models", tmp_path / "state", f"--webhook={receiver.url}"
        with LocalService(*options) as service:
            post(service, "pump", gauges(3 * SMALL, 1, shift=9))
            start = receiver.event(0)["data"]
        shutil.rmtree(tmp_path / "state" / "redis")
        with LocalService(*options):
            wait_for(lambda: receiver.events[-1]["type"] == "drift.resolved", "the resolution", 60)
    assert [receiver.events[-1]["data"][name] for name in ("incident", "ending")] == [start["incident"], "lost"]
