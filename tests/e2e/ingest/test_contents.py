"""Photos and text in every form in which they arrive, and the gate, against one live service with no network."""

import asyncio
import base64
import io
import os
import re
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient
from PIL import Image

import latentwatch
from latentwatch.cli.send import send_rows
from latentwatch.service.runtime.harness import LocalService, wait_for
from latentwatch_client import AsyncClient, Client, Mirror, NoAnswer
from support.contents import OFF_TOPIC, TEXT_ENCODER, embeddings, photo_file, pixels, prompts
from support.pages import example
from support.samples import customers, records
from support.serving import cheap_reference, gauges, post_apart, verdicts

from .test_client import ENVIRONMENT

INGEST, ADMIN = "an-ingest-token-for-tests", "an-admin-token-for-tests"


def b64(data):
    return base64.b64encode(data).decode()


@pytest.fixture(scope="module")
def references(churn):
    photos = [photo_file(pixels(seed)) for seed in range(200)]
    image, text = {"types": {"photo": "image"}, "encoder": "none"}, {"types": {"prompt": "text"}}
    return {
        "customers": churn,
        "photos": latentwatch.fit({"photo": photos}, window=16, **image),
        "heavy": cheap_reference({"photo": photos}, **image),
        "pixels": cheap_reference(np.stack([pixels(seed, 16, 16) for seed in range(200)])),
        "prompts": cheap_reference({"prompt": prompts(300, 0)}, encoder=TEXT_ENCODER, **text),
        "vectors": cheap_reference(pd.DataFrame({"emb": list(embeddings(300, 0))})),
        "signal": cheap_reference(gauges(2000, 0), segment=8),
        "gauges": cheap_reference(gauges(400, 0)),
    }


@pytest.fixture(scope="module")
def site(tmp_path_factory, references):
    folder = tmp_path_factory.mktemp("contents")
    for name, reference in references.items():
        reference.save(folder / "models" / name)
    (folder / "settings.toml").write_text('[monitors.heavy]\nmax_backlog = "16mb"\n')
    options = f"--config={folder / 'settings.toml'}", f"--ingest-token={INGEST}", f"--admin-token={ADMIN}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HOME", str(folder / "empty"))
        with LocalService(folder / "models", folder / "state", *options) as service:
            patch.undo()
            service.http.headers["authorization"], service.models = f"Bearer {ADMIN}", folder / "models"
            service.gates_at_start = gates(service)
            yield service


def gates(site):
    return site.pids("latentwatch.service.gate")


def ask(site, name, query="", **request):
    """Call the gate with the ingest token. On a busy machine, loading may outlast the wait of one call."""
    headers = {"authorization": f"Bearer {INGEST}", **request.pop("headers", {})}
    replies = []

    def is_answered():
        replies.append(site.http.post(f"/v1/monitors/{name}/novelty{query}", headers=headers, **request))
        return "still loading" not in replies[-1].text

    wait_for(is_answered, "the gate")
    return replies[-1]


def p_values(site, name, **request):
    reply = ask(site, name, **request)
    assert (reply.status_code, list(reply.json())) == (200, ["p_values"]), reply.text
    return reply.json()["p_values"]


@contextmanager
def paused(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGCONT)


def test_the_gate_gives_the_librarys_p_values_while_the_scorer_is_paused_and_stores_only_if_asked(site, references):
    rows = records(customers(5, seed=3))
    with paused(*site.pids("scorer")):
        assert p_values(site, "customers", json={"rows": rows}) == references["customers"].novelty(rows).tolist()
        assert ask(site, "customers", json=[{"nothing": 1}]).status_code == 422
        status = site.get("customers")
        assert (status["rows_total"], status["rejected_requests_total"]) == (0, 0)
        for _ in range(2):
            assert (
                len(p_values(site, "customers", query="?store=true", json=rows, headers={"idempotency-key": "k"})) == 5
            )
        assert site.get("customers")["rows_total"] == 5
    assert ask(site, "customers", "?store=perhaps", json=rows).status_code == 422
    assert (site.gates_at_start, len(gates(site))) == ([], 1)
    if sys.platform == "linux":
        assert "libtorch" not in Path(f"/proc/{site.child.process.pid}/maps").read_text()


def test_concurrent_calls_each_get_their_own_p_values(site, references):
    signals = [gauges(8 * count + 3, count, shift=count / 4) for count in range(1, 9)]
    assert p_values(site, "signal", json=[]) == []

    def call(rows):
        request = {"json": records(rows), "headers": {"authorization": f"Bearer {INGEST}"}}
        while (reply := post_apart(site, "/v1/monitors/signal/novelty", **request)).status_code == 429:
            pass
        return reply.json()["p_values"]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call, signals)) == [references["signal"].novelty(rows).tolist() for rows in signals]
    assert "too few rows" in ask(site, "signal", json=records(gauges(7, 0))).text


def test_every_body_of_text_reaches_the_real_encoder(site):
    usual, odd = prompts(1, 7)[0], OFF_TOPIC[0]
    expected = p_values(site, "prompts", json=[usual, odd])
    assert expected[1] < 0.01 < expected[0]
    for request in (
        {"content": odd, "headers": {"content-type": "text/plain"}},
        {
            "json": {
                "model": "any",
                "messages": [{"role": "system", "content": usual}, {"role": "user", "content": odd}],
            }
        },
        {"json": [{"prompt": {"b64": b64(odd.encode())}}]},
        {"files": {"prompt": (None, odd)}},
    ):
        assert p_values(site, "prompts", **request) == expected[1:]
    assert ask(site, "prompts", json=[""] * 5001).status_code == 413


def test_photos_arrays_and_embeddings_get_the_librarys_p_values(site, references):
    frame = np.resize(pixels(1), (1080, 1920, 3))
    np.save(npy := io.BytesIO(), frame)
    expected = references["photos"].novelty([frame]).tolist()
    assert p_values(site, "photos", content=npy.getvalue()) == expected
    jpeg, vector = photo_file(pixels(2, 16, 16), "JPEG"), embeddings(1, 5).astype("<f4")
    for name in "photos", "pixels":
        expected = references[name].novelty([jpeg]).tolist()
        assert p_values(site, name, content=jpeg) == p_values(site, name, files={"file": jpeg}) == expected
    expected = references["vectors"].novelty([{"emb": vector[0].tolist()}]).tolist()
    assert p_values(site, "vectors", json=[{"emb": b64(vector.tobytes())}]) == expected


def test_corrupt_files_are_stored_with_their_neighbours_and_open_an_incident(site, tmp_path):
    for seed in range(64):
        whole = photo_file(pixels(1000 + seed))
        (tmp_path / f"{seed:02}.png").write_bytes(whole if seed % 2 else whole[:60])
    before = site.get("photos")["rows_total"]
    assert send_rows(site.url, "photos", tmp_path, INGEST) == 64
    status = site.settled("photos")
    assert (status["rows_total"] - before, status["rejected_requests_total"]) == (64, 0)
    assert "photo" in (summary := status["incident"]["summary"])
    assert "cannot be" in summary or "unreadable" in summary


def test_a_window_of_large_photos_closes_before_it_fills_the_backlog(site):
    noise = np.random.default_rng(0).integers(0, 256, (600, 600, 3), np.uint8)  # Each file has 1.08 MB.
    files = [("file", photo_file(noise, "BMP"))] * 8
    assert site.http.post("/v1/monitors/heavy/rows", files=files).json() == {"accepted": 8}
    assert [(one["rows"], one["status"]) for one in verdicts(site, "heavy")] == [(4, "judged")] * 2


def test_the_client_and_the_middleware_send_each_photo_as_one_row(site, references):
    small, large = pixels(3), np.resize(pixels(3), (1080, 1920, 3))
    rgba = np.dstack([small, np.full(small.shape[:2], 255, np.uint8)])
    photos = [photo_file(small), b"<html>", Image.fromarray(small), rgba, rgba[:8, :8], large, {"photo": rgba}]
    app = FastAPI()

    @app.post("/predict")
    async def predict(request: Request):
        await request.body()

    before = site.get("photos")["rows_total"]
    with Client("photos", site.url, token=INGEST) as client:
        p_values(site, "photos", json=[])
        assert [client.novelty(one, timeout=100) for one in photos] == [
            references["photos"].novelty([one]).tolist() for one in photos
        ]
        for photo in photos:
            client.log(photo)
        model = TestClient(Mirror(app, client=client, paths="/predict"))
        model.post("/predict", content=photos[0], headers={"content-type": "image/png"})
        model.post("/predict", files={"file": photos[0]})
        assert client.flush(100)
        assert (client.stats().sent, client.stats().dropped) == (9, {})
    assert site.get("photos")["rows_total"] == before + 9


def test_a_monitor_learns_from_a_text_file_and_from_a_folder_of_photos(site, tmp_path):
    (tmp_path / "text.txt").write_text("\n".join(prompts(128, 1)))
    (tmp_path / "image").mkdir()
    for seed in range(128):
        (tmp_path / "image" / f"{seed:03}.png").write_bytes(photo_file(pixels(seed, 8, 8)))
    options = {"window": 16, "rows": 112, "detector": "god2ks", "flow": "identity", "projections": 4, "encoder": "none"}
    for kind, path in ("text", tmp_path / "text.txt"), ("image", tmp_path / "image"):
        site.http.post(f"/v1/monitors/{kind}/learn", json=options | {"types": {"x": kind}}).raise_for_status()
        assert ask(site, kind, json=["hello"]).status_code == 409
        assert send_rows(site.url, kind, path, INGEST) == 128
        wait_for(lambda kind=kind: (site.get(kind)["change"] or {}).get("state") in ("done", "failed"), "the fit")
        assert site.get(kind)["learning"] is None, site.get(kind)["change"]
        assert verdicts(site, kind)[-1]["status"] == "judged"
        assert [one["kind"] for one in site.get(kind, "/columns")["schema"]["columns"]] == [kind]
    assert send_rows(site.url, "text", tmp_path / "text.txt", INGEST) == 128


def test_the_gate_follows_a_change_of_reference(site):
    row, moved = [{"flow": 50.0, "heat": 0.0}], cheap_reference(gauges(400, 0, shift=50))
    assert p_values(site, "gauges", json=row)[0] < 0.02
    moved.save(site.models / "gauges")
    wait_for(lambda: site.get("gauges")["reference"] == moved.manifest.version, "the new reference")
    assert p_values(site, "gauges", json=row) == moved.novelty(row).tolist()


def test_the_example_of_the_gates_page(site):
    p_values(site, "prompts", json=[])
    program = example("novelty.md", "python").replace("localhost:8000", site.url.removeprefix("http://"))
    program = re.sub(r"timeout=[\d.]+", "timeout=100", program.replace('"support"', '"prompts"'))
    printed = subprocess.check_output([sys.executable, "-c", program], env=ENVIRONMENT | {"LATENTWATCH_TOKEN": INGEST})
    assert printed.split() == [b"model", b"person"]


def test_a_busy_gate_refuses_and_a_killed_one_is_replaced(site):
    row, headers = records(customers(1, seed=3)), {"authorization": f"Bearer {INGEST}"}
    expected, (pid,) = p_values(site, "customers", json=row), gates(site)
    os.kill(pid, signal.SIGSTOP)
    with ThreadPoolExecutor(2) as pool:
        try:
            path = "/v1/monitors/customers/novelty"
            calls = [pool.submit(post_apart, site, path, json=row, headers=headers) for _ in range(2)]
            wait_for(lambda: any(call.done() for call in calls), "a refusal")
            with Client("customers", site.url, token=INGEST) as client, pytest.raises(NoAnswer) as refusal:
                client.novelty(row, timeout=100)
        finally:
            os.kill(pid, signal.SIGKILL)
        assert sorted(call.result().status_code for call in calls) == [429, 503]
    assert refusal.value.status == 429
    wait_for(lambda: set(gates(site)) - {pid}, "a new process")
    assert p_values(site, "customers", json=row) == expected


@pytest.mark.parametrize("kind", [Client, AsyncClient])
def test_the_clients_deadline_holds_against_a_server_that_never_answers(kind):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        client, started = kind("any", f"http://127.0.0.1:{silent.getsockname()[1]}", timeout=300), time.monotonic()
        with pytest.raises(NoAnswer) as error:
            asyncio.run(client.novelty([1.0], timeout=0.1))
        assert error.value.status is None
        assert time.monotonic() - started < 30
        client._gate.close()
