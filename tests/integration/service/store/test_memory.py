"""Redis's memory: its limit, and each monitor's share."""

import pytest
import redis

from latentwatch.core.errors import BacklogFull, LatentwatchError, TooLarge
from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.runtime.settings import read_settings
from latentwatch.service.store import MonitorStore
from support.senders import sender_to
from support.servers import plain_redis


@pytest.fixture
def sender(tmp_path):
    with plain_redis(tmp_path, "--maxmemory", "16mb") as (port, *_), sender_to(f"redis://127.0.0.1:{port}") as sender:
        yield sender


def flood(sender, monitor, rows, width):
    """Send until a request is refused, and return that refusal."""
    while True:
        try:
            sender.send(rows, monitor, width)
        except LatentwatchError as refusal:
            return refusal


def test_the_private_redis_has_a_limit(redis_url, tmp_path):
    with redis.Redis.from_url(redis_url, protocol=2) as client:
        assert client.info("memory")["maxmemory"] > 0
    memory = read_settings(None, {"redis_memory": "1.5GB"}).redis_bytes()
    with private_redis(tmp_path, memory) as (url, _), redis.Redis.from_url(url, protocol=2) as client:
        assert client.info("memory")["maxmemory"] == 3 << 29


@pytest.mark.parametrize(("rows", "width"), [(1, 500), (40, 500), (1100, 500)], ids=["single", "bulk", "staged"])
def test_flooded_monitors_leave_room_for_a_quiet_one_and_recover(sender, rows, width):
    refusals = []
    for noisy in range(10):
        refusals.append(flood(sender, f"noisy-{noisy}", rows, width))
        flood(sender, f"noisy-{noisy}", 1, width)  # smaller requests fill what the larger ones left
        sender.send(4, "quiet", 50)
    assert {type(refusal) for refusal in refusals} == {BacklogFull}
    assert "share of Redis's memory" in str(refusals[0])
    assert sender.run(MonitorStore(sender.store, "noisy-0").snapshot()).backlog_bytes > 4 << 20
    for noisy in range(10):
        sender.score(f"noisy-{noisy}")
    sender.send(rows, "noisy-0", width)


def test_what_a_busy_monitor_keeps_after_scoring_does_not_fill_redis(sender):
    for request in range(100):  # 40 MB of rows, and 200,000 keys
        sender.send(100, "busy", 500, keys=[b"%014d" % (request * 2000 + key) for key in range(2000)])
        sender.score("busy", keep_rows=20_000)
        sender.send(20, "quiet", 50)
    assert sender.run(MonitorStore(sender.store, "busy").snapshot()).kept_rows > 100


def test_a_request_that_can_never_fit_is_refused_and_a_repeat_is_still_known(sender):
    sender.send(4, keys=[b"first"])
    with pytest.raises(TooLarge, match="maxmemory"):
        sender.send(4000, width=500)
    assert sender.send(4000, width=500, keys=[b"first"]) == [b"first"]
    assert sender.stored() == [0, 1, 2, 3]
