"""Batches reach a live service on a Redis cluster whole, once, and apart from other rows."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

import latentwatch
from latentwatch.backtest import replay_batches
from latentwatch.cli.send import Sent, send_batch, send_rows
from latentwatch.service.runtime.harness import LocalService
from support import ROOT
from support.samples import customers
from support.servers import redis_cluster

NAMES = "churn", "nightly", "retried"
HEALTHY = customers(3000, seed=1).drop(columns="churned").sort_values("height", ignore_index=True)
BROKEN = HEALTHY.assign(age=HEALTHY.age.where(HEALTHY.index >= 150))


@pytest.fixture(scope="module")
def folder(tmp_path_factory, churn):
    folder = tmp_path_factory.mktemp("batches")
    for name in NAMES:
        churn.save(folder / name)
    rows = np.random.default_rng(0).normal(size=(600, 3))
    latentwatch.fit(rows, window=50, flow="whiten", projections=10).save(folder / "array")
    for name in "tiles", "pump":
        latentwatch.load(ROOT / "tests/fixtures/format-1-inputs/models" / name).save(folder / name)
    return folder


@pytest.fixture(scope="module")
def service(folder, tmp_path_factory):
    with (
        redis_cluster(tmp_path_factory.mktemp("cluster")) as (url, _),
        LocalService(folder, tmp_path_factory.mktemp("state"), f"--redis={url}") as service,
    ):
        yield service


def windows(service, name):
    service.settled(name)
    return service.get(name, "/windows")["windows"][::-1]


def test_the_service_agrees_with_check_and_counts_every_row(service, churn):
    large = customers(63_000, seed=2)
    large = large.assign(age=large.age.where(large.index >= 3150), weight=large.weight * 1.6)
    assert send_batch(service.url, "nightly", large[::-1]) == Sent(63_000)
    status, (checked,) = service.settled("nightly"), replay_batches(churn, [large])
    assert (status["rows_total"], status["windows_total"], status["pending_rows"]) == (63_000, 1, 0)
    assert (status["latest"]["rows"], status["latest"]["sampled_rows"]) == (63_000, 50_000)
    assert status["latest"]["score"] == pytest.approx(checked.windows[0].verdict.score, rel=1e-3)
    summaries = {one["summary"] for one in status["incidents"]}
    assert summaries == {one.summary for one in checked.incidents} > {"age: missing in 0% → 5% of rows"}
    assert service.http.get("/", params={"monitor": "nightly"}).is_success

    send_batch(service.url, "nightly", HEALTHY)
    assert service.settled("nightly")["state"] == "ok"
    assert [one["resolved_window"] for one in service.get("nightly", "/incidents")["incidents"]] == [1, 1]


@pytest.mark.parametrize("name", ["array", "tiles", "pump"])
def test_arrays_images_and_signals_are_judged_as_check_does(service, folder, name):
    reference, rng = latentwatch.load(folder / name), np.random.default_rng(0)
    schema = reference.manifest.schema
    rows = (
        rng.integers(0, 256, (200, *schema.image), np.uint8) if schema.image else rng.normal(9, 1, (3001, schema.width))
    )
    send_batch(service.url, name, rows)
    verdict = next(replay_batches(reference, [rows])).windows[0].verdict
    served = windows(service, name)[-1]
    assert (served["rows"], served["summary"], served["drift"]) == (len(rows), verdict.summary, True)


def test_a_sent_row_is_named_by_its_place_in_the_file(service):
    rows = np.random.default_rng(1).normal(size=(100, 3)) + 1.5
    rows[96] = 40
    for send in send_rows, send_batch:
        send(service.url, "array", rows)
        assert windows(service, "array")[-1]["unusual_rows"][0]["id"] == "row 96"


def test_a_batch_is_stored_once_and_apart_from_other_rows(service, monkeypatch):
    send_rows(service.url, "retried", customers(30, seed=3))
    post, lost = httpx.Client.post, []

    def lose_the_first_reply(*arguments, **options):
        reply = post(*arguments, **options)
        if not lost:
            lost.append(reply)
            raise httpx.ReadError("lost")
        return reply

    with monkeypatch.context() as patch:
        patch.setattr(httpx.Client, "post", lose_the_first_reply)
        assert send_batch(service.url, "retried", BROKEN) == Sent(3000)
    assert send_batch(service.url, "retried", BROKEN[::-1]).is_repeat
    with ThreadPoolExecutor(3) as pool:
        sent = pool.map(
            lambda rows: send_batch(service.url, "retried", HEALTHY[:: 3000 // rows], batch_id=f"ü{rows}"),
            [500, 1000, 500],
        )
        assert sorted(sent) == [Sent(500), Sent(500, is_repeat=True), Sent(1000)]
    assert not send_batch(service.url, "retried", BROKEN).is_repeat
    sizes = [window["rows"] for window in windows(service, "retried")]
    assert sizes in ([30, 3000, 500, 1000, 3000], [30, 3000, 1000, 500, 3000])
    assert service.get("retried")["duplicate_requests_total"] == 3


@pytest.mark.parametrize(
    ("body", "headers", "error"),
    [
        ([], {}, "no rows"),
        ([[0, 0, 0]] * 2, {"batch-rows": "1"}, "says 1"),
        ([[0, 0, 0]], {"batch-rows": "-1"}, "whole number"),
    ],
)
def test_a_bad_batch_is_refused(service, body, headers, error):
    reply = service.http.post("/v1/monitors/array/batches", json=body, headers=headers)
    assert reply.status_code == 422
    assert error in reply.json()["error"]


def test_the_examples_of_the_guide(service, folder, tmp_path):
    for name, rows in {"monday": HEALTHY, "tonight": BROKEN, "tuesday": HEALTHY}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    page = (ROOT / "docs" / "batch.md").read_text().replace("localhost:8000", service.url.removeprefix("http://"))
    script = "\n".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | {"LATENTWATCH_MODELS": str(folder), "PATH": path}
    result = subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(re.findall(r"```text\n(.*?)```", page, re.DOTALL)[0])
    assert result.stdout.count("status 1") == 2
    assert "Resolved age: missing" in result.stdout
    assert result.stdout.endswith('{"accepted":3000,"repeat":false}')
    assert [window["alarm"] for window in windows(service, "churn")] == [True, False]
