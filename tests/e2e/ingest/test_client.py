"""The client against the live service, through a relay that can lose requests and replies."""

import dataclasses
import datetime
import decimal
import enum
import json
import os
import subprocess
import sys
import textwrap
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pydantic
import pytest
import torch

import latentwatch_client
from latentwatch.service.runtime.harness import wait_for
from latentwatch_client import Client, Stats
from support.bodies import rows_total

ROW = {"age": 41, "plan": "basic"}
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(latentwatch_client.__file__).parents[1])}


def test_rows_from_many_threads_arrive_once_in_few_requests(service, relay):
    before = rows_total(service, "churn")
    with Client("churn", relay.url, token="secret\n") as client, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda age: client.log(ROW | {"age": age}, id=age), range(2000)))
        assert client.flush(60)
    assert client.stats() == Stats(sent=2000, queued=0, dropped={}, last_error=None)
    assert rows_total(service, "churn") == before + 2000
    assert sorted(row["age"] for row in relay.rows()) == list(range(2000))
    first = json.loads(relay.accepted[0])
    assert first["ids"] == [str(row["age"]) for row in first["rows"]]
    assert len(relay.heard) < 200
    assert relay.heard[0]["authorization"] == "Bearer secret"


def test_retries_count_no_row_twice(service, relay):
    before, relay.faults = rows_total(service, "churn"), ["reply lost", 503, "reply lost"]
    with Client("churn", relay.url) as client:
        client.log([ROW] * 30)
        assert client.flush(60)
    assert len(relay.accepted) >= 3
    assert (client.stats().sent, rows_total(service, "churn")) == (30, before + 30)


def test_a_bad_row_takes_no_other_with_it(relay, caplog):
    rows = [ROW | {"age": age} for age in range(40)]
    loop = []
    loop.append(loop)
    bad = {
        3: ROW | {"age": "private"},
        9: {"age": 1},
        10: ROW | {"plan": "\ud800"},
        20: None,
        21: {"a": loop},
        39: {(1, 2): 3},
    }
    with Client("churn", relay.url) as client:
        for age, row in enumerate(rows):
            client.log(bad.get(age, row))
        assert client.flush(60)
    assert relay.rows() == [row for age, row in enumerate(rows) if age not in bad]
    assert (client.stats().sent, client.stats().dropped) == (34, {"refused": 3, "unreadable": 3})
    assert "3 refused" in caplog.text
    assert "private" not in caplog.text


def test_a_row_is_copied_when_it_is_logged(relay):
    relay.open.clear()
    row, array = {"age": 0, "plan": "pro", "tags": [0]}, np.array([0, "pro"], object)
    with Client("churn", relay.url) as client:
        for age in 1, 2:
            row["age"] = row["tags"][0] = array[0] = age
            client.log(row)
            client.log(array)
        row.clear()
        relay.open.set()
        assert client.flush(60)
    assert relay.rows() == [one for age in (1, 2) for one in ({"age": age, "plan": "pro", "tags": [age]}, [age, "pro"])]


def test_rows_in_the_forms_that_callers_have(relay):
    class Model(pydantic.BaseModel):
        age: int
        plan: str

    plan, frame = enum.Enum("Plan", {"BASIC": "basic"}).BASIC, pd.DataFrame([ROW])
    same = [
        frame,
        frame.iloc[0],
        frame.to_records(index=False)[0],
        pa.table(frame),
        Model(**ROW),
        namedtuple("Row", ROW)(**ROW),
        dataclasses.make_dataclass("Row", ROW)(41, plan),
        {np.str_("age"): np.int16(41), "plan": np.str_("basic")},
        {"age": torch.tensor(41.0), "plan": b"basic"},
    ]
    odd = {"day": datetime.date(2027, 1, 2), "wait": np.timedelta64(10**9, "ns"), "price": decimal.Decimal("1.50")}
    with Client("churn", relay.url) as client:
        for row in [*same, (41, "basic"), np.array([[41.0, 1], [42, 2]]), pd.DataFrame([[41, "basic"]])]:
            client.log(row)
        client.log({"age": pd.NA, "plan": pd.NaT, **odd})
        client.log_many(iter([ROW, ROW]), ids=["a", "b"])
        assert client.flush(60)
    last = {"age": None, "plan": None, "day": "2027-01-02", "wait": 1.0, "price": "1.50"}
    assert relay.rows() == [*[ROW] * len(same), [41, "basic"], [41, 1], [42, 2], [41, "basic"], last, ROW, ROW]


def test_default_labels_go_by_label_if_the_reference_has_them(relay):
    frame = pd.DataFrame([[0.5, 1.5, "a"]])  # By position, "a" would land in a column of numbers and be refused.
    with Client("numbered", relay.url) as client:
        for row in frame, frame.iloc[0], frame[[1, 2, 0]], ["a", 0.5, 1.5], frame:
            client.log(row, id="r")
        assert client.flush(60)
    assert client.stats() == Stats(sent=5, queued=0, dropped={}, last_error=None)


def test_an_outage_is_logged_and_its_rows_arrive_afterwards(relay, caplog):
    relay.faults = [502] * 1000
    with Client("churn", relay.url, interval=0.01) as client:
        client.log(ROW)
        wait_for(lambda: "retrying, with 1 queued" in caplog.text, "the warning")
        relay.faults.clear()
        assert (client.flush(60), relay.rows()) == (True, [ROW])


@pytest.mark.parametrize(
    ("shape", "rows"), [((8, 8), 1), ((8, 8, 3), 1), ((1, 8, 3), 1), ((5, 8, 8), 5), ((5, 8, 8, 3), 5)]
)
def test_one_image_is_told_from_several(relay, shape, rows):
    with Client("nope", relay.url) as client:
        client.log(np.zeros(shape, np.uint8))
        assert client.flush(60)
    assert client.stats().dropped == {"unknown_monitor": rows}


def test_a_service_that_hangs_fills_the_queue_and_no_more(relay):
    relay.open.clear()
    client = Client("churn", relay.url, max_queue_bytes=20_000, interval=0.01)
    client.log(ROW)
    wait_for(lambda: relay.heard, "the first request")
    for _ in range(999):
        client.log(ROW | {"note": "x" * 100})
    held = client.stats().queued
    assert (50 < held < 200, client.stats().dropped, client.flush(0.05)) == (True, {"queue_full": 1000 - held}, False)
    relay.open.set()
    assert (client.flush(60), client.stats().sent) == (True, held)
    relay.open.clear()
    client.log(ROW)
    client.close(0.05)
    client.log(ROW)
    assert client.stats().dropped == {"queue_full": 1000 - held, "closed": 2}


@pytest.mark.parametrize(
    ("monitor", "fault", "reason"),
    [
        ("nope", None, "unknown_monitor"),
        ("churn", 401, "unauthorized"),
        ("churn", 200, "refused"),
        ("churn", 503, "unavailable"),
    ],
)
def test_what_cannot_be_delivered_is_counted_with_its_cause(relay, monkeypatch, monitor, fault, reason):
    monkeypatch.setattr("latentwatch_client.delivery._RETRY_SECONDS", 0.5)
    relay.faults = [fault] * 100
    with Client(monitor, relay.url) as client:
        client.log_many([ROW] * 5)
        assert client.flush(60)
    assert (client.stats().sent, client.stats().dropped) == (0, {reason: 5})
    assert f"status {fault or 404}" in client.stats().last_error


def test_forked_children_send_their_own_rows_and_every_process_flushes_at_exit(service):
    script = f"""
        import multiprocessing, os, sys
        from latentwatch_client import Client
        assert not {{"numpy", "pandas", "torch", "latentwatch"}} & set(sys.modules)
        client = Client("churn", {service.url!r}, interval=600)
        client.log({ROW})
        client.flush()
        client.log([{ROW}] * 10)
        if not os.fork():
            client.log([{ROW}] * 100)
            sys.exit()
        os.wait()
        child = multiprocessing.get_context("fork").Process(target=client.log, args=([{ROW}] * 1000,))
        child.start()
        child.join()
    """
    before = rows_total(service, "churn")
    subprocess.run([sys.executable, "-c", textwrap.dedent(script)], env=ENVIRONMENT, check=True, timeout=120)
    assert rows_total(service, "churn") == before + 1111
