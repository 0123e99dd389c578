"""The deployment that faults.py puts through its faults."""

import asyncio
import itertools
import os
import random
import resource
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

import hiredis
import httpx
import numpy as np
import redis

from latentwatch.data.schema import Batch
from latentwatch.service.runtime.append_log import cut_torn_end, newest_part
from latentwatch.service.runtime.embedded_redis import PrivateRedis, private_redis
from latentwatch.service.runtime.harness import LocalReceiver, children_of, free_port, wait_for
from latentwatch.service.runtime.harness_s3 import LocalS3
from latentwatch.service.runtime.supervisor import SupervisedProcess
from latentwatch.service.store.connection import key

MONITORS = "north", "south"
BUDGET = "100000"  # in windows, so that the rule needs no clock
API_FILES = 1024  # each API's limit on open files
SILENT_CONNECTIONS = 1100
S3_PAUSE_SECONDS = 12  # longer than the time-out of a request
RECOVERY_SECONDS = 30  # generous, for a loaded machine


class Site:
    """The processes, and the faults that can befall them.

    `models` is a folder, or a URL on `s3`. `api_options` are further options of `serve` for the two APIs.
    While `calm` is set, the senders send no drift.
    """

    def __init__(
        self,
        stack: ExitStack,
        folder: Path,
        rng: random.Random,
        models: str,
        s3: LocalS3 | None = None,
        api_options: Sequence[str] = (),
    ) -> None:
        self.models, self.s3, self.calm = models, s3, threading.Event()
        self.rng, self.receiver = rng, stack.enter_context(LocalReceiver())
        self.folder, self.failovers = folder, 0
        self.url = f"unix://{folder}/redis.sock"  # a link, so that the one address can lead to another server
        self.running_redis = stack.enter_context(ExitStack())
        self.point_to(self.running_redis.enter_context(private_redis(self.state(0)))[1])
        self.client = stack.enter_context(redis.Redis.from_url(self.url, protocol=2))
        self.http = stack.enter_context(httpx.Client(trust_env=False, headers={"connection": "close"}))
        serve = [sys.executable, "-P", "-m", "latentwatch", "serve", f"--models={models}", f"--redis={self.url}"]
        serve += ["--lease=1s", "--keep-rows=100000000", f"--false-alarm-every={BUDGET}", "--max-window-age=1d"]
        self.ports = free_port(), free_port()
        api = ["sh", "-c", f'ulimit -n {API_FILES} && exec "$@"', "sh", *serve, f"--webhook={self.receiver.url}"]
        api += api_options
        commands = [[*api, "--role=api", f"--port={port}", f"--state={folder}/api-{port}"] for port in self.ports]
        commands += [[*serve, "--role=scorer"]] * 2
        # Each replica has a cache of its own, as it would on a machine of its own.
        commands = [["env", f"XDG_CACHE_HOME={folder}/cache-{number}", *one] for number, one in enumerate(commands)]
        replicas = [stack.enter_context(SupervisedProcess("serve", command)) for command in commands]
        self.apis, self.supervisors = replicas[:2], replicas[2:]

    def state(self, failovers: int) -> Path:
        return self.folder / f"redis-{failovers}"

    def point_to(self, server: PrivateRedis) -> None:
        self.redis = server
        (link := self.folder / "next.sock").symlink_to(unquote(server.url.removeprefix("unix://")))
        link.replace(self.folder / "redis.sock")

    def post(self, http: httpx.Client, rng: np.random.Generator, route: str, body: dict, request_key: str) -> None:
        """Retry a request under its key, at each API in turn, until it is acknowledged."""
        for port in itertools.islice(itertools.cycle(rng.permutation(self.ports)), 3000):
            with suppress(httpx.TransportError):
                url = f"http://127.0.0.1:{port}/v1/monitors/{route}"
                reply = http.post(url, json=body, headers={"idempotency-key": request_key})
                if reply.status_code not in (429, 503):
                    reply.raise_for_status()
                    return
            time.sleep(0.05)
        raise TimeoutError("a request was never acknowledged")

    def readiness(self) -> list[str]:
        """Return what each API answers at /readyz."""
        try:
            return [self.http.get(f"http://127.0.0.1:{port}/readyz").text for port in self.ports]
        except httpx.TransportError as error:
            return [str(error)]

    def await_rows(self, what: str, seconds: float = 180) -> None:
        """Wait until both APIs are ready, and each monitor has taken further rows."""
        self.wait(lambda: all("status" in answer for answer in self.readiness()), what, seconds)
        rows = self.count("rows")
        self.wait(lambda: (self.count("rows") > rows).all(), what, seconds)

    def revive(self) -> None:
        """As an init system would. A scorer is restarted by its own `serve`."""
        for child in self.redis, *self.apis, *self.supervisors:
            if child.process.poll() is not None:
                child.__enter__()

    def wait(self, done, what: str, seconds: float = 180) -> None:
        def check() -> bool:
            self.revive()
            with suppress(redis.RedisError):
                return done()

        wait_for(check, what, seconds)

    def rest(self, shortest: float, longest: float) -> None:
        until = time.monotonic() + self.rng.uniform(shortest, longest)
        self.wait(lambda: time.monotonic() > until, "nothing")

    def count(self, field: str) -> np.ndarray:
        return np.array([int(self.client.hget(key(name, "state"), field) or 0) for name in MONITORS])

    def await_scoring(self) -> None:
        """Or scorers could be killed faster than they start, and no fault would meet one at work."""
        self.wait(
            lambda: (self.count("windows") - self.count("scored")).max() < 3 and len(self.scorers()) == 2, "scoring"
        )

    def scorers(self) -> list[int]:
        families = (children_of(one.process.pid).items() for one in self.supervisors)
        return [pid for family in families for pid, command in family if "latentwatch.service.scorer" in command]

    def faults(self) -> dict:
        def one_of(children: list[SupervisedProcess]) -> int:
            return self.rng.choice(children).process.pid

        linux_only = {"fill the disk": self.fill_disk} if sys.platform == "linux" else {}
        with_s3 = {"pause S3": self.pause_s3} if self.s3 else {}
        return (
            linux_only
            | with_s3
            | {
                "kill an API": lambda: send_signal(one_of(self.apis), signal.SIGKILL),
                "pause an API": lambda: self.pause(one_of(self.apis)),
                "kill a scorer": lambda: self.catch_scorers_at_work(signal.SIGKILL),
                "pause a scorer": lambda: self.catch_scorers_at_work(signal.SIGCONT),
                "kill a scorer's supervisor": lambda: send_signal(one_of(self.supervisors), signal.SIGKILL),
                "pause a scorer's supervisor": lambda: self.pause(one_of(self.supervisors)),
                "kill Redis": self.redis.process.kill,
                "restart Redis": self.redis.__exit__,
                "pause Redis": lambda: self.pause(self.redis.process.pid),
                "tear the private Redis's log": self.tear_log,
                "tear a plain Redis's log": lambda: self.tear_log("--aof-load-truncated", "yes"),
                "fail over": self.fail_over,
                "open silent connections": self.open_silent_connections,
                "the receiver fails": lambda: self.upset_receiver(500, 0),
                "the receiver hangs": lambda: self.upset_receiver(204, 20),
            }
        )

    def pause(self, pid: int) -> None:
        with paused(pid):
            self.rest(1.2, 2.5)

    def pause_s3(self) -> None:
        """Pause S3 until the replicas' requests have timed out. Rows must still be taken and judged then."""
        self.await_rows("rows before S3 is paused")
        self.await_scoring()
        with paused(self.s3.child.process.pid):
            self.rest(S3_PAUSE_SECONDS, S3_PAUSE_SECONDS)
            scored = self.count("windows")
            self.wait(lambda: (self.count("scored") > scored).all(), "verdicts without S3", 2 * RECOVERY_SECONDS)

    def catch_scorers_at_work(self, fate: signal.Signals) -> None:
        """Stop both while one holds a claim. One goes on; the other is killed, or woken once it has been overtaken."""
        self.await_scoring()
        victim, other = self.rng.sample(self.scorers(), 2)
        with paused(victim):
            for _ in range(300):
                send_signal(victim, signal.SIGCONT)
                with paused(other):
                    time.sleep(self.rng.uniform(0.005, 0.05))
                    send_signal(victim, signal.SIGSTOP)
                    if any(self.client.exists(key(name, "claims")) for name in MONITORS):
                        break
            claimed = self.count("claimed")
            if fate == signal.SIGCONT:
                self.wait(lambda: (self.count("scored") >= claimed).all(), "the other scorer to take over")
            send_signal(victim, fate)

    def tear_log(self, *plain_options: str) -> None:
        """Kill Redis, and leave half of a large request in its log. The harm would show at the second restart.

        With `plain_options`, Redis first starts as a user's would: nothing repairs the file but the server itself.
        """
        self.await_rows("rows before the log is torn")
        unacknowledged = Batch.of_numbers(np.zeros((1000, 2))).pack()
        entry = "XADD", key(MONITORS[0], "rows"), f"{self.count('rows')[0] + 1000}-0", "batch", unacknowledged
        whole, last = hiredis.pack_command(("MULTI",)) + hiredis.pack_command(entry), hiredis.pack_command(entry)
        self.kill_redis()
        cut_torn_end(folder := self.state(self.failovers) / "redis")  # the kill itself may have torn it
        with newest_part(folder).open("ab") as log:
            log.write(whole + last[: self.rng.randrange(1, len(last))])
        if plain_options:
            self.redis.process = (
                SupervisedProcess("redis-server", [*self.redis._command, *plain_options]).__enter__().process
            )
        self.await_rows("rows after the log was torn")
        self.kill_redis()

    def kill_redis(self) -> None:
        self.redis.process.kill()
        self.redis.process.wait()

    def fail_over(self) -> None:
        """Hand over to a new replica with FAILOVER. The old one keeps its connections until the service has moved."""
        self.await_rows("rows before the fail-over")
        old_server, self.failovers = self.running_redis.pop_all(), self.failovers + 1
        with old_server, redis.Redis.from_url(self.redis.url, protocol=2) as old:
            url, server = self.running_redis.enter_context(private_redis(self.state(self.failovers)))
            with redis.Redis.from_url(url, protocol=2) as new:
                for client in new, old:
                    client.config_set("bind", "127.0.0.1", "port", port := free_port(), "repl-diskless-sync-delay", 0)
                new.replicaof("127.0.0.1", port)

                def has_a_copy_on_disk() -> bool:
                    info, seen = new.info(), old.info("replication").get("slave0", {})
                    is_writing = info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"]
                    return info["master_link_status"] == "up" and seen.get("state") == "online" and not is_writing

                self.wait(has_a_copy_on_disk, "the replica")
                old.execute_command("FAILOVER")
                self.wait(lambda: new.info("replication")["role"] == "master", "the fail-over")
            self.point_to(server)
            self.client.connection_pool.disconnect()
            self.await_rows("the service to follow the fail-over", RECOVERY_SECONDS)
        shutil.rmtree(self.state(self.failovers - 1))

    def fill_disk(self) -> None:
        """Stop Redis's log from growing, under the supervisor of `serve`. A limit on file size needs no root."""
        self.await_rows("rows before the disk fills")
        unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
        size = newest_part(self.state(self.failovers) / "redis").stat().st_size + self.rng.randrange(20_000)

        def names_the_disk() -> bool:
            return all("disk" in answer for answer in self.readiness())

        async def fill_and_free() -> None:
            supervisor = asyncio.create_task(self.redis.supervise())
            try:
                # The supervisor's trial write meets our own limit, which leaves room for what we print.
                resource.setrlimit(resource.RLIMIT_FSIZE, (size + (1 << 20), unlimited[1]))
                resource.prlimit(self.redis.process.pid, resource.RLIMIT_FSIZE, (size, size))
                await asyncio.to_thread(wait_for, names_the_disk, "/readyz to name the disk", RECOVERY_SECONDS)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, unlimited)
            await asyncio.to_thread(wait_for, lambda: self.redis.process.poll() is None, "Redis", RECOVERY_SECONDS)
            supervisor.cancel()

        asyncio.run(fill_and_free())
        self.await_rows("rows after the disk has room", RECOVERY_SECONDS)

    def open_silent_connections(self) -> None:
        """Give one API more connections than it may have files. Half send nothing, and half a part of a request."""
        self.await_rows("rows before the silent connections")
        port, most = self.rng.choice(self.ports), resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(most[0], 2 * SILENT_CONNECTIONS), most[1]))
        half = f"POST /v1/monitors/{MONITORS[0]}/rows HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n{{"
        with ExitStack() as connections:
            for number in range(SILENT_CONNECTIONS):
                connection = connections.enter_context(socket.create_connection(("127.0.0.1", port)))
                with suppress(ConnectionError):
                    connection.sendall(half.encode() * (number % 2))
            self.await_rows("rows beside the silent connections", RECOVERY_SECONDS)

    def upset_receiver(self, status: int, delay: float) -> None:
        """Until the next request or two, alongside the faults that follow."""
        self.receiver.status, self.receiver.delay = status, delay
        threading.Timer(2, vars(self.receiver).update, kwargs={"status": 204, "delay": 0}).start()


def send_signal(pid: int, number: signal.Signals) -> None:
    with suppress(ProcessLookupError):
        os.kill(pid, number)


@contextmanager
def paused(pid: int) -> Iterator[None]:
    send_signal(pid, signal.SIGSTOP)
    try:
        yield
    finally:
        send_signal(pid, signal.SIGCONT)
