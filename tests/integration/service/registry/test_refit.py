"""Which rows a refit takes, and what it says that it accepts."""

import base64
import os
import pty
import signal
import subprocess
import sys
import uuid

import numpy as np
import pandas as pd
import pytest
import redis

import latentwatch
from latentwatch.service.runtime.harness import LocalService, wait_for
from support.contents import photo_file, pixels, prompts
from support.labels import loans
from support.samples import autoregressive
from support.serving import cheap_reference, gauges, post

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

    def refit(self, **body):
        return self.service.http.post(f"/v1/monitors/{self.name}/refit", json=body).raise_for_status().json()

    def run_refit(self, *flags, answer=None):
        """Run the command as a script does or, with an `answer`, on a terminal."""
        command = [sys.executable, "-m", "latentwatch", "monitors", "refit", self.name, f"--url={self.service.url}"]
        keyboard, terminal = pty.openpty()
        with open(keyboard, "wb", buffering=0) as keys, open(terminal) as stdin:
            keys.write(f"{answer}\n".encode())
            source = stdin if answer else subprocess.DEVNULL
            return subprocess.run([*command, *flags], stdin=source, capture_output=True, text=True)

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


def test_critical_incidents_are_listed_and_accepted_only_on_request(monitor, service):
    monitor.send(12, shift=9)
    incidents = monitor.send(25, shift=9, nulls_in="heat")["incidents"]
    for body in {}, {"accept": [incidents[1]["id"]]}:
        refusal = service.http.post(f"/v1/monitors/{monitor.name}/refit", json=body)
        assert (refusal.status_code, [f"{one['id']} (critical" in refusal.text for one in incidents]) == (
            409,
            [True] * 2,
        )
    script, declined = monitor.run_refit(), monitor.run_refit(answer="n")
    assert (script.returncode, "--accept-all" in script.stderr, declined.returncode) == (2, True, 2)
    assert [f"Critical: {one['summary']}" in declined.stdout for one in incidents] == [True, True]
    assert monitor.change() is None
    assert monitor.run_refit(answer="y").returncode == 0
    assert monitor.outcome()["incidents"] == [one["id"] for one in reversed(incidents)]
    assert not monitor.notices_nulls_in("heat", shift=9)


def test_a_refit_changes_the_options_that_it_is_given_and_keeps_the_others(monitor, service):
    monitor.send(45)
    for body in {"window": 1}, {"ignore": ["haet"]}, {"slices": ["haet"]}, {"windows": 100}:
        assert service.http.post(f"/v1/monitors/{monitor.name}/refit", json=body).status_code == 422
    assert monitor.run_refit("--window=100", "--ignore=heat", "--alpha=0.02").returncode == 0
    new = monitor.learned().manifest
    assert (new.window, new.alpha, new.schema.monitored, new.projections, new.flow) == (
        100,
        0.02,
        ("flow",),
        8,
        "identity",
    )
    status = monitor.send(4, nulls_in="heat")
    assert (status["state"], status["latest"]["rows"], status["latest"]["reference"]) == ("ok", 100, new.version)


def test_a_passing_change_in_another_column_is_left_out_and_named(service, plain):
    monitor = Monitor(service, plain)
    monitor.send(14, shift=9)
    burst = gauges(2 * WINDOW, 50, shift=9)
    post(service, monitor.name, burst.assign(heat=burst.heat + 1))  # This is too little to open an incident.
    monitor.send(14, shift=9)
    monitor.refit(accept_all=True)
    change = monitor.outcome()
    assert (change["state"], change["accepts"][:5], change["left_out"][:5]) == ("done", "flow:", "heat:")
    assert monitor.learned().manifest.rows <= 28 * WINDOW


def test_a_further_step_in_the_incidents_column_is_left_out_and_named(service, plain, redis_url):
    monitor = Monitor(service, plain)
    monitor.send(28, shift=9)
    assert len(monitor.send(20, shift=18)["incidents"]) == 1
    with redis.Redis.from_url(redis_url, protocol=2) as client:
        client.config_set("slowlog-log-slower-than", 0, "slowlog-max-len", 100_000)
        client.slowlog_reset()
        output = monitor.run_refit("--accept-all").stdout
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
    monitor.refit(accept_all=True)
    failed = monitor.outcome()
    assert (failed["state"], monitor.learned().manifest.version) == ("failed", plain.manifest.version)
    assert "flow: changed again" in failed["error"]
    monitor.refit(accept_all=True)
    assert monitor.outcome()["state"] == "done"
    assert monitor.learned().test(gauges(WINDOW, 99, shift=18)).p_value > 1e-4


def send_batch(monitor, frame):
    route, headers = f"/v1/monitors/{monitor.name}/batches", {"content-type": "text/csv"}
    monitor.service.http.post(route, content=frame.to_csv(index=False), headers=headers).raise_for_status()
    return monitor.service.settled(monitor.name)


def minutes():
    rows = pd.DataFrame(autoregressive(2 * NEEDED, np.random.default_rng(0)), columns=list("abc"))
    rows["time"] = pd.date_range("2026-01-01", periods=len(rows), freq="min")
    return rows[:NEEDED], rows[NEEDED:].assign(a=rows.a + 50)


def test_a_refit_accepts_a_batch_incident_and_keeps_the_order_of_time(service):
    earlier, later = minutes()
    monitor = Monitor(service, cheap_reference(earlier, window=WINDOW, time="time"))
    assert send_batch(monitor, later)["incidents"]
    monitor.refit(accept_all=True)
    assert monitor.outcome()["state"] == "done", monitor.change()
    assert (monitor.learned().manifest.order, monitor.learned().manifest.rows) == ("time", NEEDED)
    assert send_batch(monitor, later[:300])["incidents"] == []


def test_a_refit_from_batches_is_refused_if_their_order_matters_and_is_lost(service):
    earlier, later = minutes()
    monitor = Monitor(service, cheap_reference(earlier, window=WINDOW))
    send_batch(monitor, later)
    monitor.refit(accept_all=True)
    assert "have not kept the order" in monitor.outcome()["error"]
    monitor.refit(accept_all=True, order="shuffle")
    assert monitor.outcome()["state"] == "done"


def test_a_refit_keeps_what_was_learned_from_labels_beside_a_column_of_text(service):
    def rows(seed):
        return loans(NEEDED, seed).assign(prompt=prompts(NEEDED, seed), spare=gauges(NEEDED, seed).heat)

    options = {"types": {"prompt": "text"}, "encoder": "none", "prediction": "score", "label": "late"}
    monitor = Monitor(service, old := latentwatch.fit(rows(0), window=WINDOW, projections=8, flow="whiten", **options))
    assert send_batch(monitor, rows(1).assign(spare=lambda f: f.spare + 9))["incidents"]
    monitor.refit(accept_all=True)
    assert monitor.outcome()["state"] == "done", monitor.change()
    assert monitor.learned().manifest.task == old.manifest.task
    accuracy = send_batch(monitor, rows(2))["latest"]["performance"]["accuracy"]
    assert accuracy["estimate"] == pytest.approx(accuracy["reference"], abs=0.05)


def test_a_refit_asks_for_no_more_photos_than_redis_may_hold(service):
    rows = pd.DataFrame({"photo": [photo_file(pixels(seed, 8, 8)) for seed in range(300)]})
    options = {"types": {"photo": "image"}, "encoder": "none", "flow": "identity", "projections": 8}
    monitor = Monitor(service, latentwatch.fit(rows, window=WINDOW, **options))
    route, large = f"/v1/monitors/{monitor.name}", base64.b64encode(rows.photo[0].ljust(3_000_000, b"\0")).decode()
    wait_for(lambda: service.http.post(f"{route}/rows", json={"rows": [large]}).is_success, "the monitor")
    assert 256 << 20 < monitor.refit()["needed"] * 3_000_000 < 512 << 20
    assert service.http.post(f"{route}/refit", json={"rows": 300}).status_code == 413
