"""`send` delivers a file's rows to a live service."""

import os
import subprocess
import sys
from collections import Counter

import httpx
import numpy as np
import pandas as pd
import pytest

import latentwatch
from latentwatch.backtest import replay
from latentwatch.cli import send
from latentwatch.cli.send import send_rows
from latentwatch.core.errors import LatentwatchError
from latentwatch.service.runtime.harness import LocalService
from support.samples import customers

TOKEN, ADMIN = "a-token-for-senders", "a-token-for-admins"
SETTINGS = {"window": 50, "flow": "whiten", "projections": 10}


def searches(rows, seed):
    """An embedding beside ordinary columns and a model's output, out of order."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "at": 1_700_000_000 + rng.permutation(rows),
            "emb": rng.normal(size=(rows, 3)).tolist(),
            "lang": rng.choice(["de", "en", None], rows),
            "clicks": np.where(rng.random(rows) < 0.1, -999, rng.integers(0, 30, rows)),
            "predicted": rng.random(rows),
        }
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory, churn):
    folder = tmp_path_factory.mktemp("send")
    churn.save(folder / "churn")
    latentwatch.fit(searches(600, seed=0), time="at", **SETTINGS).save(folder / "search")
    latentwatch.fit(np.random.default_rng(0).normal(size=(600, 3)), **SETTINGS).save(folder / "array")
    return folder


@pytest.fixture(scope="module")
def service(folder, tmp_path_factory):
    options = f"--ingest-token={TOKEN}", f"--admin-token={ADMIN}"
    with LocalService(folder, tmp_path_factory.mktemp("state"), *options) as service:
        service.http.headers["authorization"] = f"Bearer {ADMIN}"
        yield service


def served_scores(service, name):
    service.settled(name)
    return [window["score"] for window in reversed(service.get(name, "/windows")["windows"])]


def checked_scores(folder, name, path):
    return pytest.approx([w.verdict.score for w in replay(latentwatch.load(folder / name), path).windows], abs=0.02)


def test_the_service_judges_a_sent_file_as_check_does(service, folder, tmp_path):
    searches(200, seed=1).iloc[:, ::-1].rename(columns=str.upper).to_csv(path := tmp_path / "a.csv.gz", index=False)
    command = [sys.executable, "-m", "latentwatch", "send", "search", "-", f"--url={service.url}"]
    environment = os.environ | {"LATENTWATCH_TOKEN": TOKEN}
    result = subprocess.run(command, input=path.read_bytes(), env=environment, capture_output=True)
    assert result.stdout == b"Sent 200 rows to search.\n", result.stderr
    assert served_scores(service, "search") == checked_scores(folder, "search", path)


def test_lost_replies_count_no_row_twice(service, folder, tmp_path, monkeypatch):
    values = np.random.default_rng(1).normal([0, 0, 1], size=(200, 3))
    pd.DataFrame(values, columns=["x0", "x1", "x2"]).iloc[:, ::-1].to_parquet(path := tmp_path / "a.parquet")
    attempts, post = Counter(), httpx.Client.post

    def lose_each_first_reply(client, route, **options):
        reply, key = post(client, route, **options), options["headers"]["idempotency-key"]
        assert options["content"].startswith(b"\x93NUMPY")
        attempts[key] += 1
        if attempts[key] == 1:
            raise httpx.ReadError("lost")
        return reply

    monkeypatch.setattr(httpx.Client, "post", lose_each_first_reply)
    monkeypatch.setattr(send, "_ROWS_PER_REQUEST", 120)
    assert send_rows(service.url, "array", path, TOKEN) == service.get("array")["rows_total"] == 200
    assert list(attempts.values()) == [2, 2]
    assert served_scores(service, "array") == checked_scores(folder, "array", path)


def test_a_failure_says_how_many_rows_went_in(service, tmp_path, monkeypatch):
    frame = customers(300, seed=1).astype(object)
    frame.loc[290, "age"] = "old"
    frame.to_csv(path := tmp_path / "a.csv", index=False)
    monkeypatch.setattr(send, "_ROWS_PER_REQUEST", 100)
    with pytest.raises(LatentwatchError, match="--token"):
        send_rows(service.url, "churn", path)
    with pytest.raises(LatentwatchError, match=r"row 290, column 'age'.*; [12]00 rows were accepted") as failure:
        send_rows(service.url, "churn", path, TOKEN, chunk_bytes=1000)
    assert f"; {service.get('churn')['rows_total']} rows" in str(failure.value)


def test_a_monitor_that_is_learning_gets_the_cells_as_they_are(service, tmp_path):
    reply = service.http.post("/v1/monitors/new/learn", json={})
    assert reply.is_success, reply.text
    searches(70, seed=2).to_parquet(tmp_path / "a.parquet")
    assert send_rows(service.url, "new", tmp_path / "a.parquet", TOKEN) == service.get("new")["rows_total"] == 70


def test_a_second_service_cannot_take_the_same_state(service, folder):
    state = next(option for option in service.child.process.args if option.startswith("--state="))
    command = [sys.executable, "-m", "latentwatch", "serve", "--port=0", f"--models={folder}", state]
    assert "another `latentwatch serve`" in subprocess.run(command, capture_output=True, text=True, timeout=300).stderr


def test_a_row_that_the_service_refuses_is_named_by_its_place_in_the_file(service, tmp_path, monkeypatch):
    frame = searches(100, seed=3)
    frame.loc[7, "lang"] = "marked"
    frame.to_parquet(path := tmp_path / "a.parquet")
    place = frame["at"].rank().astype(int)[7] - 1
    assert place != 7, "the rows are sent in order of time"
    post = httpx.Client.post

    def spoil_the_marked_row(client, route, content, headers):
        return post(client, route, content=content.replace(b'"marked"', b'["row 0"]'), headers=headers)

    monkeypatch.setattr(httpx.Client, "post", spoil_the_marked_row)
    monkeypatch.setattr(send, "_ROWS_PER_REQUEST", 10)
    with pytest.raises(LatentwatchError) as failure:
        send_rows(service.url, "search", path, TOKEN)
    problem = "expected text or a number, got ['row 0']"
    assert str(failure.value) == f"row 7, column 'lang': {problem}; {place // 10 * 10} rows were accepted"
