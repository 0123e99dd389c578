"""What any release wrote, in the folders of tests/fixtures, must open in every later one."""

import json
import shutil
from contextlib import ExitStack, contextmanager

import pytest
import redis

import latentwatch
from fixtures.record import SETTINGS, facts, send, send_labels
from latentwatch.service.runtime.embedded_redis import find_server
from latentwatch.service.runtime.harness import LocalReceiver, LocalService, free_port, wait_for
from latentwatch.service.runtime.supervisor import SupervisedProcess
from support import FIXTURES
from support.servers import answers
from support.serving import metric, verdicts

FOLDER = FIXTURES / "format-1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
# record.py wrote every folder but these two, which have tests of their own.
RECORDED = sorted({path.name for path in FIXTURES.glob("format-*")} - {"format-1", "format-1-receivers"})


def test_the_stored_reference_gives_the_verdicts_that_it_gave():
    reference = latentwatch.load(FOLDER / "parcels")
    for window in EXPECTED["windows"]:
        assert reference.test(window["rows"]).score == pytest.approx(window["score"], rel=0.02, abs=0.05)


@contextmanager
def stored_redis(tmp_path):
    url = f"redis://127.0.0.1:{(port := free_port())}"
    options = f"--bind 127.0.0.1 --port {port} --dbfilename state.rdb --loglevel warning --dir".split()
    with SupervisedProcess("redis-server", [find_server(), *options, str(tmp_path)]):
        with redis.Redis.from_url(url, protocol=2) as client:
            wait_for(lambda: answers(client), "Redis")
        yield url


def test_the_stored_state_carries_on_where_it_stopped(tmp_path):
    shutil.copytree(FOLDER, tmp_path, dirs_exist_ok=True)
    with stored_redis(tmp_path) as url, LocalReceiver() as receiver:
        settings = f"--redis={url}", f"--webhook={receiver.url}", "--max-window-age=100y", "--keep-rows-for=100y"
        with LocalService(tmp_path, tmp_path, *settings) as service:
            windows, status = verdicts(service, "parcels"), service.get("parcels")
            assert (len(windows), status["pending_rows"], status["kept_rows"]) == (8, 7, 160)
            assert windows[-1]["score"] == pytest.approx(EXPECTED["windows"][0]["score"], rel=0.02)
            assert status["incident"]["id"] == receiver.event(0)["data"]["incident"] == EXPECTED["incident"]
            assert "weight" in service.http.get("/", params={"monitor": "parcels"}).raise_for_status().text
            service.http.post("/v1/monitors/parcels/rows", json={"rows": EXPECTED["windows"][1]["rows"]})
            assert (service.settled("parcels")["windows_total"], service.get("parcels")["pending_rows"]) == (9, 7)


def test_each_stored_receiver_gets_what_it_was_owed_and_the_incident_resolves_under_its_id(tmp_path):
    """Release 0.1.0 wrote this state, with the stored reference as the monitors `parcels` and `quiet`.

    `parcels` has had one incident, and has a second one open. `current` has had all three events, `failing` kept
    refusing the third, and `behind` the second. `quiet` has an incident that opened during a silence.
    """
    first, second, silenced = "a2a531d116-1", "a2a531d116-12", "83a40a160a-1"
    shutil.copy(FOLDER.with_name("format-1-receivers") / "state.rdb", tmp_path)
    for name in "parcels", "quiet":
        shutil.copytree(FOLDER / "parcels", tmp_path / name)
    with ExitStack() as stack:
        url = stack.enter_context(stored_redis(tmp_path))
        receivers = {name: stack.enter_context(LocalReceiver()) for name in ("current", "failing", "behind")}
        entries = (
            f'[[receivers]]\nname = "{name}"\ntype = "webhook"\nurl = "{one.url}"\n' for name, one in receivers.items()
        )
        (config := tmp_path / "serve.toml").write_text("".join(entries))
        service = stack.enter_context(LocalService(tmp_path, tmp_path, f"--redis={url}", f"--config={config}"))
        assert (service.get("quiet")["silence"]["reason"], service.get("parcels")["incident"]["id"]) == (
            "backfill",
            second,
        )
        service.http.post("/v1/monitors/parcels/rows", json={"rows": EXPECTED["windows"][1]["rows"] * 8})
        wait_for(lambda: all(f"{second}-resolved" in one.attempts for one in receivers.values()), "the resolution")
        service.http.delete("/v1/monitors/quiet/silence")
        owed = [f"{first}-resolved", f"{second}-started", f"{second}-resolved", f"{silenced}-started"]
        wait_for(lambda: all(owed[-1] in one.attempts for one in receivers.values()), "the end of the silence")
        assert [one.attempts for one in receivers.values()] == [owed[2:], owed[1:], owed]
        assert metric(service, "incidents_total", monitor="parcels") == 2
        assert metric(service, "deliveries_total", monitor="parcels", receiver="behind", outcome="failed") == 2


def assert_facts(service, name, recorded):
    """Format 1 had none of these facts."""
    if recorded:
        assert facts(service, name) == recorded | {"quality": pytest.approx(recorded["quality"], abs=1e-3)}


@pytest.mark.parametrize("folder", RECORDED)
def test_recorded_monitors_carry_on_as_they_would_have_in_the_release_that_stored_them(folder, tmp_path):
    """fixtures/record.py describes the stored state, and recorded what that release did with the same rows."""
    expected = json.loads((FIXTURES / folder / "expected.json").read_text())
    shutil.copytree(FIXTURES / folder, tmp_path, dirs_exist_ok=True)
    with stored_redis(tmp_path) as url, LocalReceiver() as receiver:
        config = tmp_path / "serve.toml"
        config.write_text(f'[[receivers]]\nname = "team"\ntype = "webhook"\nurl = "{receiver.url}"')
        with LocalService(tmp_path / "models", tmp_path, f"--redis={url}", f"--config={config}", *SETTINGS) as service:

            def messages(name):
                events = [event for event in receiver.events if event["data"]["monitor"] == name]
                return [[one["type"], one["data"]["incident"]] for one in events if one["type"].startswith("drift.")]

            for name, monitor in expected.items():
                status = service.settled(name)
                assert status["incident"]["id"] == monitor["incident"]
                assert 2 * status["pending_rows"] == status["window"] * status["segment"]
                assert_facts(service, name, monitor.get("before"))
                send(service, name, monitor["healthy_rows"])
                if "labels" in monitor:
                    send_labels(service, name, monitor["labels"])
                scores = [window["score"] for window in verdicts(service, name)]
                # Another processor may round float32 differently, which moves a few ranks.
                assert scores == pytest.approx(monitor["scores"], rel=0.02, abs=0.05)
                assert_facts(service, name, monitor.get("after"))
                wait_for(lambda name=name: messages(name)[-1:] == expected[name]["messages"][-1:], "the resolution")
                assert messages(name) == monitor["messages"]
