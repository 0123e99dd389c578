"""Real Redis servers on loopback, and their processes."""

import subprocess
from contextlib import ExitStack, contextmanager

import redis

from latentwatch.service.runtime.embedded_redis import find_server
from latentwatch.service.runtime.harness import free_port, wait_for
from latentwatch.service.runtime.supervisor import SupervisedProcess

PASSWORD = "open/sesame"
_SLOTS = 16_384


def answers(client):
    try:
        return client.ping()
    except redis.ConnectionError:
        return False


def _knows_every_slot(client):
    """Without full coverage required, the state is ok even before that."""
    info = client.execute_command("CLUSTER", "INFO").decode()
    return "state:ok" in info and f"slots_ok:{_SLOTS}" in info


def has_ended(pid):
    """A zombie that still has threads (l) cannot be reaped yet."""
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state[:1] in ("", "Z") and "l" not in state


def as_words(options):
    return [word for name, value in options.items() for word in (f"--{name}", str(value))]


@contextmanager
def plain_redis(folder, *options):
    """A server as a user might run it. Gives its port, its process and a client."""
    folder.mkdir(exist_ok=True)
    settings = {"bind": "127.0.0.1", "port": (port := free_port()), "dir": folder, "logfile": "log", "save": ""}
    with (
        SupervisedProcess(
            "redis-server", [find_server(), *as_words(settings), "--repl-diskless-sync-delay", "0", *options]
        ) as child,
        redis.Redis.from_url(f"redis://127.0.0.1:{port}", protocol=2) as client,
    ):
        wait_for(lambda: answers(client), "Redis")
        yield port, child, client


@contextmanager
def redis_cluster(folder):
    """Three nodes, with TLS and a password. Gives a URL, and the nodes' processes."""
    certificate, private_key = folder / "certificate.pem", folder / "key.pem"
    request = "openssl req -x509 -nodes -newkey rsa:2048 -days 2 -subj /CN=redis -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-out", certificate, "-keyout", private_key], check=True, capture_output=True)
    with ExitStack() as stack:
        urls, clients, nodes = [], [], []
        for node in range(3):
            port, bus = free_port(), free_port()
            (home := folder / str(node)).mkdir()
            options = {
                "bind": "127.0.0.1",
                "port": 0,
                "tls-port": port,
                "tls-cert-file": certificate,
                "tls-key-file": private_key,
                "tls-ca-cert-file": certificate,
                "tls-auth-clients": "no",
                "tls-cluster": "yes",
                "requirepass": PASSWORD,
                "cluster-enabled": "yes",
                "cluster-require-full-coverage": "no",
                "cluster-node-timeout": 600_000,  # or after 15 s a node that is left alone would stop serving
                "cluster-port": bus,
                "cluster-announce-ip": "127.0.0.1",
                "dir": home,
                "logfile": home / "log",
                "appendonly": "yes",
                "save": "",
            }
            nodes.append(stack.enter_context(SupervisedProcess("redis-server", [find_server(), *as_words(options)])))
            urls.append(f"rediss://:{PASSWORD.replace('/', '%2F')}@127.0.0.1:{port}?ssl_ca_certs={certificate}")
            clients.append(client := stack.enter_context(redis.Redis.from_url(urls[-1], protocol=2)))
            wait_for(lambda client=client: answers(client), "a node")
            client.execute_command("CLUSTER", "ADDSLOTSRANGE", node * _SLOTS // 3, (node + 1) * _SLOTS // 3 - 1)
            for earlier in clients[:-1]:
                earlier.execute_command("CLUSTER", "MEET", "127.0.0.1", port, bus)
        wait_for(lambda: all(map(_knows_every_slot, clients)), "the cluster")
        yield urls[0], nodes


def on_loopback(start_redis, port):
    """The text of docker/start-redis, changed to use this loopback port."""
    assert "\nsave " in start_redis
    script = start_redis.replace("\nsave ", f"\nbind 127.0.0.1\nport {port}\nlogfile log\nsave ")
    return script.replace("redis-cli", f"redis-cli -p {port}")
