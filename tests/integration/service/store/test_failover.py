"""Redis moves to another server: behind one address, under Sentinels, and as a cluster."""

import asyncio
import logging
from contextlib import ExitStack

import pytest
import redis

from latentwatch.core.errors import BadInput, Unavailable
from latentwatch.service.runtime.embedded_redis import find_server
from latentwatch.service.runtime.harness import free_port, wait_for
from latentwatch.service.runtime.supervisor import SupervisedProcess
from latentwatch.service.store import Store
from latentwatch.service.store.connection import is_cluster
from support.senders import retry, sender_to
from support.servers import answers, plain_redis


def follow(replica, port):
    replica.replicaof("127.0.0.1", port)
    wait_for(lambda: replica.info("replication")["master_link_status"] == "up", "the replica", 60)


def point(address, target):
    (link := address.with_suffix(".new")).symlink_to(target)
    link.replace(address)


def test_a_failover_behind_one_address_is_followed_and_logged(tmp_path_factory, caplog):
    folder = tmp_path_factory.mktemp("f")  # a socket's path must be short
    with (
        plain_redis(folder / "a", "--unixsocket", str(folder / "a.sock")) as (port, _, old),
        plain_redis(folder / "b", "--unixsocket", str(folder / "b.sock")) as (_, _, new),
    ):
        follow(new, port)
        point(address := folder / "redis", folder / "a.sock")
        with sender_to(f"unix://{address}") as sender:

            async def open_many_connections():
                await asyncio.gather(*(sender.store.probe() for _ in range(20)))

            sender.send(3)
            sender.run(open_many_connections())
            wait_for(lambda: old.info("replication")["slave0"]["state"] == "online", "the replica")
            old.execute_command("FAILOVER")
            wait_for(lambda: new.info("replication")["role"] == "master", "the fail-over")
            point(address, folder / "b.sock")
            with pytest.raises(Unavailable):
                sender.send(3)
            sender.send(3)
            sender.run(open_many_connections())
            assert sender.stored() == sender.acknowledged
    assert "has become a replica" in caplog.text


def test_sentinels_lead_to_the_primary_and_then_to_its_successor(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    with ExitStack() as stack:
        servers = [stack.enter_context(plain_redis(tmp_path / name)) for name in "ab"]
        (port, _, old), (new_port, _, new) = servers
        follow(new, port)
        for client in old, new:
            client.config_set("requirepass", "a/b", "masterauth", "a/b")
        (config := tmp_path / "sentinel.conf").write_text(
            f"bind 127.0.0.1\nport {(sentinel_port := free_port())}\ndir {tmp_path}\nlogfile sentinel.log\n"
            f"requirepass watch\nsentinel monitor main 127.0.0.1 {port} 1\nsentinel auth-pass main a/b\n"
        )
        stack.enter_context(SupervisedProcess("sentinel", [find_server(), str(config), "--sentinel"]))
        direct = f"redis://:watch@127.0.0.1:{sentinel_port}"
        control = stack.enter_context(redis.Redis.from_url(direct, protocol=2))
        wait_for(lambda: answers(control), "the Sentinel")
        url = f"redis+sentinel://:a%2Fb@127.0.0.1:{free_port()},127.0.0.1:{sentinel_port}/main/2"
        sender = stack.enter_context(sender_to(f"{url}?sentinel_password=watch"))
        sender.send(3)
        assert list(old.info("keyspace")) == ["db2"]
        wait_for(
            lambda: (
                "db2" in new.info("keyspace")
                and new.info("replication")["slave_repl_offset"] >= old.info("replication")["master_repl_offset"]
            ),
            "the copy",
        )
        wait_for(
            lambda: any(one.get("master-link-status") == "ok" for one in control.sentinel_slaves("main")),
            "the Sentinel to see the replica",
        )
        control.execute_command("SENTINEL", "FAILOVER", "main")

        def has_followed():
            sender.run(sender.store.redis.ping())
            sender.run(asyncio.sleep(0.05))
            return f"to 127.0.0.1:{new_port}" in caplog.text

        wait_for(has_followed, "the new primary", 60)
        retry(sender.send, 3)
        assert sender.run(sender.store.redis.info("server"))["tcp_port"] == new_port
        assert sender.stored() == sender.acknowledged

        with pytest.raises(BadInput, match=r"redis\+sentinel://"):
            asyncio.run(is_cluster(direct))
        with pytest.raises(Unavailable, match="sentinel_password") as refusal:
            sender.run((store := Store(f"{url}?sentinel_password=wrong")).probe())
        sender.run(store.close())
        assert "wrong" not in str(refusal.value)


@pytest.mark.parametrize("rest", ["host", "host/", ",/main", "host:port/main", "host/main/first"])
def test_a_malformed_sentinel_url_is_refused(rest):
    with pytest.raises(BadInput, match="takes a URL"):
        Store(f"redis+sentinel://{rest}")


def test_a_cluster_is_found_again_when_its_node_changes_address(tmp_path):
    """The URL's address stays, as a load balancer's would, while the address that the node announces moves."""
    options = "--cluster-enabled", "yes", "--cluster-port", str(free_port()), "--cluster-announce-ip", "127.0.0.2"
    with plain_redis(tmp_path, *options) as (port, _, client):
        try:
            client.config_set("bind", "127.0.0.1 127.0.0.2")
        except redis.ResponseError:
            pytest.skip("needs more than one loopback address")
        client.execute_command("CLUSTER", "ADDSLOTSRANGE", 0, 16_383)
        wait_for(lambda: b"state:ok" in client.execute_command("CLUSTER", "INFO"), "the cluster")
        with sender_to(f"redis://127.0.0.1:{port}") as sender:
            sender.send(3)
            client.config_set("bind", "127.0.0.1 127.0.0.3", "cluster-announce-ip", "127.0.0.3")
            client.client_kill_filter(_type="normal", skipme=True)
            retry(sender.send, 3)
            assert sender.stored() == sender.acknowledged
