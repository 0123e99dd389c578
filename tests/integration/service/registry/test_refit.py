"""Which rows a refit takes, and what it says that it accepts."""

import os
import signal
import subprocess
import sys
import uuid

import numpy as np
import pytest
import redis

import latentwatch
from latentwatch.service.runtime.harness import LocalService, wait_for
from support.serving import gauges, post

WINDOW = 50
NEEDED = 20 * WINDOW


@pytest.fixture(scope="module")
def reference():
    return latentwatch.fit(gauges(NEEDED, 0), window=WINDOW, flow="identity", projections=8)


@pytest.fixture(scope="module")
def plain():
    """Return a reference with no symptom statistics, so that a further step in one column opens no incident."""
    return latentwatch.fit(gauges(NEEDED, 0), window=WINDOW, detector="god2ks", flow="identity", projections=8)


@pytest.fixture(scope="module")
def service(tmp_path_factory, redis_url):
    folder = tmp_path_factory.mktemp("refit")
    with LocalService(folder / "models", folder, f"--redis={redis_url}") as service:
        service.models = folder / "models"
        yield service


class Monitor:
    def __init__(self, service, reference):
        self.service, self.name, self.seed = service, uuid.uuid4().hex, 0
        reference.save(service.models / self.name)

    def send(self, windows, shift=0.0, nulls_in=None, *, settle=True):
        """`nulls_in` names a column of which a third is missing."""
        self.seed += 1
        frame = gauges(windows * WINDOW, self.seed, shift)
        if nulls_in:
            frame.loc[::3, nulls_in] = np.nan
        post(self.service, self.name, frame)
        return settle and self.service.settled(self.name)

    def refit(self):
        return self.service.http.post(f"/v1/monitors/{self.name}/refit").raise_for_status().json()

    def change(self):
        return self.service.get(self.name)["change"]

    def outcome(self):
        wait_for(lambda: self.change()["state"] in ("done", "failed"), "the refit")
        return self.change()

    def learned(self):
        return latentwatch.load(self.service.models / self.name)

    def notices_nulls_in(self, column, shift):
        frame = gauges(WINDOW, 99, shift)
        frame.loc[::3, column] = np.nan
        return self.learned().test(frame).p_value < 1e-4


@pytest.fixture
def monitor(service, reference):
    return Monitor(service, reference)


def test_rows_behind_a_paused_scorer_do_not_become_the_reference(monitor, service, reference):
    monitor.send(25)
    (scorer,) = service.pids("scorer")
    os.kill(scorer, signal.SIGSTOP)
    try:
        monitor.send(25, nulls_in="heat", settle=False)
        asked = monitor.refit()
        (other := Monitor(service, reference)).send(0, settle=False)
        # A deployment that was submitted later has ended, so the reconciler has seen this one.
        route = f"/v1/monitors/{other.name}/rollback?wait=300"
        wait_for(lambda: service.http.post(route, json={"version": reference.manifest.version}).is_success, "a poll")
        assert monitor.change()["state"] == "waiting"
    finally:
        os.kill(scorer, signal.SIGCONT)
    assert (asked["accepts"], "an incident opened" in monitor.outcome()["error"]) == (None, True)
    assert monitor.learned().manifest.version == reference.manifest.version


def test_suspect_windows_that_have_not_paged_are_left_out(monitor):
    for healthy in 12, 6:
        monitor.send(healthy)
        status = monitor.send(1, shift=50)
    assert status["incident"] is None
    monitor.refit()
    wait_for(lambda: monitor.change().get("rows", 0) < NEEDED, "the windows to be chosen")
    assert monitor.change()["state"] == "waiting", "only 18 of the 20 windows are healthy"
    monitor.send(10)
    assert monitor.outcome()["state"] == "done"
    assert monitor.learned().test(gauges(WINDOW, 99, shift=50)).gross


@pytest.mark.parametrize("column", ["heat", "flow"])
def test_a_second_critical_incident_is_accepted_only_on_request(monitor, service, column):
    monitor.send(12, shift=9)
    incidents = monitor.send(25, shift=9, nulls_in=column)["incidents"]
    refusal = service.http.post(f"/v1/monitors/{monitor.name}/refit")
    assert (refusal.status_code, monitor.change()) == (409, None)
    assert [f"{one['id']} (critical" in refusal.text for one in incidents] == [True, True]
    if column == "heat":
        command = [sys.executable, "-m", "latentwatch", "monitors", "refit", monitor.name, f"--url={service.url}"]
        output = subprocess.run([*command, "--accept-all"], capture_output=True, text=True, check=True).stdout
        assert ("flow" in output, "heat" in output, monitor.outcome()["state"]) == (True, True, "done")
        assert not monitor.notices_nulls_in("heat", shift=9)


def test_a_further_step_in_the_incidents_column_is_left_out_and_named(service, plain, redis_url):
    monitor = Monitor(service, plain)
    monitor.send(28, shift=9)
    assert len(monitor.send(20, shift=18)["incidents"]) == 1
    command = [sys.executable, "-m", "latentwatch", "monitors", "refit", monitor.name, f"--url={service.url}"]
    with redis.Redis.from_url(redis_url, protocol=2) as client:
        client.config_set("slowlog-log-slower-than", 0, "slowlog-max-len", 100_000)
        client.slowlog_reset()
        output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        calls = [entry["command"].split() for entry in client.slowlog_get(-1)]
        client.config_set("slowlog-log-slower-than", -1)
    assert monitor.learned().test(gauges(WINDOW, 99, shift=18)).p_value < 1e-4
    assert monitor.learned().test(gauges(WINDOW, 99, shift=9)).p_value > 1e-4
    change = monitor.change()
    assert (change["accepts"][:5], change["left_out"][:5]) == ("flow:", "flow:")
    assert (change["accepts"] in output, change["left_out"] in output) == (True, True)
    ranges = [call[2:] for call in calls if call[:2] == [b"XRANGE", f"lw:{{{monitor.name}}}:rows".encode()]]
    assert ranges
    assert all(stop != b"+" and int(stop) - int(start) <= 3 * 1024 for start, stop in ranges), "reads are bounded"


def test_too_few_rows_of_the_first_step_fail_the_refit_and_asking_again_accepts_the_second(service, plain):
    monitor = Monitor(service, plain)
    monitor.send(10, shift=9)
    monitor.send(28, shift=18)
    monitor.refit()
    failed = monitor.outcome()
    assert (failed["state"], monitor.learned().manifest.version) == ("failed", plain.manifest.version)
    assert "flow: changed again" in failed["error"]
    monitor.refit()
    assert monitor.outcome()["state"] == "done"
    assert monitor.learned().test(gauges(WINDOW, 99, shift=18)).p_value > 1e-4
