"""What format 1 wrote, in fixtures/format-1, must open in every release."""

import json
import shutil
from pathlib import Path

import pytest
import redis

import latentwatch
from latentwatch.runtime.child import Child
from latentwatch.runtime.embedded import find_server
from latentwatch.runtime.local import LocalService, Receiver, free_port, wait_for
from servers import answers
from serving import verdicts

FOLDER = Path(__file__).parent / "fixtures" / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


def test_the_stored_reference_gives_the_verdicts_that_it_gave():
    reference = latentwatch.load(FOLDER / "parcels")
    for window in EXPECTED["windows"]:
        assert reference.test(window["rows"]).score == pytest.approx(window["score"], rel=0.02, abs=0.05)


def test_the_stored_state_carries_on_where_it_stopped(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    url = f"redis://127.0.0.1:{(port := free_port())}"
    options = f"--bind 127.0.0.1 --port {port} --dbfilename state.rdb --loglevel warning --dir".split()
    with Child("redis-server", [find_server(), *options, str(tmp_path)]), Receiver() as receiver:
        with redis.Redis.from_url(url, protocol=2) as client:
            wait_for(lambda: answers(client), "Redis")
        settings = f"--redis={url}", f"--webhook={receiver.url}", "--max-window-age=100y", "--keep-rows-for=100y"
        with LocalService(tmp_path, tmp_path, *settings) as service:
            windows, status = verdicts(service, "parcels"), service.get("parcels")
            assert (len(windows), status["pending_rows"], status["kept_rows"]) == (8, 7, 160)
            assert windows[-1]["score"] == pytest.approx(EXPECTED["windows"][0]["score"], rel=0.02)
            assert status["incident"]["id"] == receiver.event(0)["data"]["incident"] == EXPECTED["incident"]
            assert "weight" in service.http.get("/", params={"monitor": "parcels"}).raise_for_status().text
            service.http.post("/v1/monitors/parcels/rows", json={"rows": EXPECTED["windows"][1]["rows"]})
            assert (service.settled("parcels")["windows_total"], service.get("parcels")["pending_rows"]) == (9, 7)
