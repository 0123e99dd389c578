"""Monitors and their references come and go while two replicas serve."""

import io
import json
import shutil
import subprocess
import sys
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch

import latentwatch
from latentwatch.data.reference_files import write_reference
from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.runtime.harness import LocalReceiver, LocalService, wait_for
from support.samples import records
from support.serving import SMALL, cheap_reference, gauges, post, verdicts


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The models folder does not exist at first."""
    folder = tmp_path_factory.mktemp("site")
    with (
        private_redis(folder) as (url, _),
        LocalReceiver() as receiver,
        LocalService(folder / "models", folder, f"--redis={url}", f"--webhook={receiver.url}") as service,
        LocalService(folder / "models", folder, f"--redis={url}", "--role=api") as replica,
    ):
        assert service.http.get("/v1/monitors").json() == {"monitors": [], "broken": []}
        yield SimpleNamespace(models=folder / "models", service=service, replica=replica, receiver=receiver)


@pytest.fixture(scope="module")
def old():
    return cheap_reference(gauges(1000, 0))


@pytest.fixture(scope="module")
def new():
    return cheap_reference(gauges(1000, 1), window=SMALL + 10)


def monitors(site, *words, status=0):
    command = [sys.executable, "-m", "latentwatch", "monitors", *map(str, words), f"--url={site.replica.url}"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result.stdout + result.stderr


def zipped(folder):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        for path in folder.glob("*.*"):
            files.write(path, f"../../{path.name}")
    return archive.getvalue()


def await_version(site, name, version):
    wait_for(lambda: site.service.get(name)["reference"] == version, "the swap")


def events(site, name, count):
    def received():
        drifts = (event for event in site.receiver.events if event["type"].startswith("drift"))
        return [event for event in drifts if event["data"]["monitor"] == name]

    wait_for(lambda: len(received()) >= count, "the receiver")
    assert len({event["data"]["incident"] for event in received()}) == 1
    return [event["type"] for event in received()]


def test_a_swap_and_a_roll_back_under_load_lose_no_row_and_count_none_twice(site, old, new, tmp_path):
    old.save(site.models / "busy")
    new.save(tmp_path)
    stop = threading.Event()

    def send(replica, seed):
        sent = 0
        while not stop.wait(0.02):
            post(replica, "busy", gauges(7, seed := seed + 2))
            sent += 7
        return sent

    def await_verdict(reference):
        version = reference.manifest.version
        wait_for(lambda: (site.service.get("busy")["latest"] or {}).get("reference") == version, "a verdict")

    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(send, site.service, 10), pool.submit(send, site.replica, 11)]
        try:
            await_verdict(old)
            assert new.manifest.version in monitors(site, "publish", "busy", tmp_path)
            await_verdict(new)
            assert latentwatch.load(site.models / "busy").manifest.version == new.manifest.version
            assert old.manifest.version in monitors(site, "rollback", "busy")
            await_verdict(old)
        finally:
            stop.set()
        sent = sum(sender.result() for sender in senders)

    windows, status = verdicts(site.service, "busy"), site.service.get("busy")
    assert sum(window["rows"] for window in windows) + status["pending_rows"] == status["rows_total"] == sent
    assert [window["window"] for window in windows] == list(range(len(windows)))
    runs = [(version, [w["rows"] for w in run]) for version, run in groupby(windows, lambda w: w["reference"])]
    assert [version for version, _ in runs] == [one.manifest.version for one in (old, new, old)]
    assert [set(sizes[:-1]) - {size} for (_, sizes), size in zip(runs, (20, 30, 20), strict=True)] == [set()] * 3
    assert latentwatch.load(site.models / "busy").manifest.version == old.manifest.version
    assert [one["served"] for one in site.service.get("busy", "/versions")["versions"]] == [True, False]


def test_a_refit_on_disk_is_picked_up_and_ends_the_incident(site, old):
    old.save(site.models / "moved")
    post(site.replica, "moved", gauges(5 * SMALL + 9, 2, shift=9))
    assert site.service.settled("moved")["state"] == "alarm"
    renamed = cheap_reference(gauges(1000, 3, shift=9).rename(columns={"heat": "cold"}))
    renamed.save(site.models / "moved")
    await_version(site, "moved", renamed.manifest.version)
    post(site.replica, "moved", gauges(SMALL, 4, shift=9).rename(columns={"heat": "cold"}))
    told = [(w["rows"], w["status"], w["reference"]) for w in verdicts(site.service, "moved")[-2:]]
    assert told == [(9, "judged", old.manifest.version), (SMALL, "judged", renamed.manifest.version)]
    assert events(site, "moved", 2) == ["drift.started", "drift.resolved"]
    assert site.service.get("moved", "/incidents")["incidents"][0]["ending"] == "replaced"


def test_a_broken_reference_leaves_the_old_one_serving(site, old, new, tmp_path):
    folder, http = site.models / "sturdy", site.replica.http
    old.save(folder)
    post(site.service, "sturdy", gauges(1, 5))
    tensors = safetensors.torch.load(new.fitted.to_bytes())
    half = dict(list(tensors.items())[: len(tensors) // 2])
    write_reference(tmp_path, new.manifest, safetensors.torch.save(half))  # Its checksum is right.

    for name in "sturdy", "never":
        reply = http.put(f"/v1/monitors/{name}?wait=300", content=zipped(tmp_path))
        assert (reply.status_code, "cannot be used" in reply.text) == (422, True)
    assert latentwatch.load(folder).manifest.version == old.manifest.version
    assert http.get("/v1/monitors/never").status_code == 404

    shutil.copytree(tmp_path, folder, dirs_exist_ok=True)
    wait_for(lambda: "cannot be used" in (site.service.get("sturdy")["reference_error"] or ""), "the check")
    (folder / "manifest.json").write_text("{")
    wait_for(lambda: "cannot read" in (site.service.get("sturdy")["reference_error"] or ""), "the check")
    post(site.replica, "sturdy", gauges(SMALL, 5))
    assert verdicts(site.service, "sturdy")[0]["reference"] == old.manifest.version

    assert http.post("/v1/monitors/sturdy/rollback").status_code == 409, "what was never served is no version"
    assert http.post("/v1/monitors/sturdy/rollback?wait=300", json={"version": old.manifest.version}).status_code == 200
    wait_for(lambda: site.service.get("sturdy")["reference_error"] is None, "the error to clear")


def test_a_bad_upload_or_name_is_refused_at_once(site, old, tmp_path):
    old.save(tmp_path)
    whole, http = zipped(tmp_path), site.replica.http
    next(tmp_path.glob("*.safetensors")).write_bytes(b"damaged")
    damaged = zipped(tmp_path)
    (tmp_path / "manifest.json").write_text('{"format_version": 99}')
    for body, cause in (b"", "zip"), (whole[:-40], "zip"), (damaged, "checksum"), (zipped(tmp_path), "version 99"):
        reply = http.put("/v1/monitors/upload", content=body)
        assert (reply.status_code, cause in reply.text) == (422, True)
    for name in "%2E%2E", ".removed", "a%7Db", "a%00b", "a" * 65:
        replies = http.put(f"/v1/monitors/{name}", content=whole), http.delete(f"/v1/monitors/{name}")
        assert [reply.status_code for reply in replies] == [422, 422]
        assert http.post(f"/v1/monitors/{name}/rows", json={"rows": []}).status_code == 404
    assert not (site.models / "upload").exists()


def test_accepting_the_new_normal_fits_on_the_rows_since_the_change(site):
    cheap_reference(gauges(400, 0).assign(label=1), ignore=["label"]).save(site.models / "normal")
    post(site.service, "normal", gauges(10 * SMALL + 5, 6))
    post(site.service, "normal", gauges(10 * SMALL - 5, 7, shift=50))
    before = site.service.settled("normal")
    assert (before["state"], "of the 400 rows" in monitors(site, "refit", "normal", "--accept-all")) == ("alarm", True)
    assert "refit waiting" in " ".join(monitors(site, "list").split())

    post(site.service, "normal", gauges(15 * SMALL, 8, shift=50))
    wait_for(lambda: site.service.get("normal")["change"]["state"] == "done", "the refit")
    assert events(site, "normal", 2) == ["drift.started", "drift.resolved"], "with no further traffic"
    reference = latentwatch.load(site.models / "normal")
    assert 400 <= reference.manifest.rows <= 25 * SMALL
    assert reference.test(gauges(SMALL, 9)).gross, "no row from before the change is in it"
    post(site.replica, "normal", gauges(5 * SMALL, 9, shift=50).assign(label=0))
    assert site.service.settled("normal")["state"] == "ok"


def test_a_refit_of_a_signal_takes_the_last_whole_segments_unbroken(site):
    signal = np.random.default_rng(0).normal(size=(2003, 1)) + np.resize([0, 10, 20, 30, 40], 2003)[:, None]
    cheap_reference(signal[:1000], segment=5, window=8).save(site.models / "signal")
    for start in range(0, len(signal), 77):
        site.service.http.post("/v1/monitors/signal/rows", json={"rows": signal[start : start + 77].tolist()})
    assert site.replica.http.post("/v1/monitors/signal/refit?wait=300", json={"rows": 1502}).status_code == 200
    expected = cheap_reference(signal[500:2000], segment=5, window=8).test(signal[:40])
    refitted = latentwatch.load(site.models / "signal")
    assert (refitted.manifest.rows, refitted.test(signal[:40]).score) == (300, pytest.approx(expected.score))


def test_a_waiting_refit_can_be_cancelled(site, old):
    old.save(site.models / "undecided")
    post(site.service, "undecided", gauges(1, 0))
    assert site.replica.http.post("/v1/monitors/undecided/refit").json()["needed"] == 1000
    assert [site.replica.http.delete("/v1/monitors/undecided/change").status_code for _ in range(2)] == [200, 409]
    assert site.service.get("undecided")["change"]["state"] == "cancelled"


def test_a_waiting_refit_fails_if_the_traffic_changes_again(site, old):
    old.save(site.models / "fickle")
    post(site.service, "fickle", gauges(1, 0))
    for shift, windows, cause in (9, 5, "an incident opened"), (0, 20, "an incident ended"):
        site.replica.http.post("/v1/monitors/fickle/refit", json={"accept_all": True}).raise_for_status()
        post(site.service, "fickle", gauges(windows * SMALL, 2, shift))
        wait_for(lambda: site.service.get("fickle")["change"]["state"] == "failed", "the refit to fail")
        assert cause in site.service.get("fickle")["change"]["error"]
    assert site.service.get("fickle")["reference"] == old.manifest.version


def test_a_monitor_learns_from_its_first_rows_and_tests_the_rest(site):
    assert "400 rows" in monitors(site, "learn", "pupil", "--rows=390", f"--window={SMALL}", "--ignore=label")
    rows = records(gauges(400, 0).assign(label=1))
    rows[7] = {"stray": 1}
    site.service.http.post("/v1/monitors/pupil/rows", json={"rows": rows[:300]}).raise_for_status()
    status = site.replica.get("pupil")
    assert (status["state"], status["learning"]) == ("learning", {"rows": 300, "needed": 400})
    rest = rows[300:] + records(gauges(5 * SMALL, 1, shift=9).assign(label=1))
    site.replica.http.post("/v1/monitors/pupil/rows", json={"rows": rest}).raise_for_status()
    wait_for(lambda: site.service.get("pupil")["windows_total"] == 25, "the fit")
    assert [window["status"] for window in verdicts(site.service, "pupil")] == ["learned"] * 20 + ["judged"] * 5
    assert site.service.get("pupil")["judged_windows_total"] == 5
    post(site.replica, "pupil", gauges(SMALL, 2, shift=9))
    assert site.service.settled("pupil")["incident"]["features"][0]["name"] == "flow"
    assert latentwatch.load(site.models / "pupil").manifest.schema.monitored == ("flow", "heat")
    assert site.replica.http.post("/v1/monitors/pupil/learn").status_code == 409


def test_learning_that_fails_says_so(site):
    site.service.http.post("/v1/monitors/dunce/learn", json={"rows": 100, "window": 10}).raise_for_status()
    site.service.http.post("/v1/monitors/dunce/rows", json={"rows": [{f"c{i}": 1} for i in range(100)]})
    wait_for(lambda: site.service.get("dunce")["state"] == "degraded", "the failure")
    assert "differ in their columns" in json.dumps(site.service.get("dunce")["problems"])


def test_removal_resolves_the_incident_and_frees_the_name(site, old):
    old.save(site.models / "leaving")
    post(site.service, "leaving", gauges(5 * SMALL, 2, shift=9))
    events(site, "leaving", 1)
    monitors(site, "remove", "leaving")
    assert site.service.http.post("/v1/monitors/leaving/rows", json={"rows": [[0, 0]]}).status_code == 404
    assert events(site, "leaving", 2) == ["drift.started", "drift.resolved"]
    assert "no monitor" in monitors(site, "remove", "leaving", status=2)
    (site.models / ".removed" / "leaving").rename(site.models / "leaving")
    assert [site.service.get("leaving")[field] for field in ("state", "rows_total")] == ["waiting", 0]
