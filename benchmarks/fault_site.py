"""The deployment that faults.py puts through its faults."""

import os
import random
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np
import redis

from latentwatch.runtime.child import Child
from latentwatch.runtime.embedded import private_redis
from latentwatch.runtime.local import Receiver, children_of, free_port, wait_for
from latentwatch.store.connection import key

MONITORS = "north", "south"
BUDGET = "100000"  # in windows, so that the rule needs no clock


class Site:
    """The processes, and the faults that can befall them."""

    def __init__(self, stack: ExitStack, folder: Path, rng: random.Random) -> None:
        self.rng, self.receiver = rng, stack.enter_context(Receiver())
        self.url, self.redis = stack.enter_context(private_redis(folder))
        self.client = stack.enter_context(redis.Redis.from_url(self.url, protocol=2))
        serve = [sys.executable, "-P", "-m", "latentwatch", "serve", f"--models={folder}/models", f"--redis={self.url}"]
        serve += ["--lease=1s", "--keep-rows=100000000", f"--false-alarm-every={BUDGET}", "--max-window-age=1d"]
        self.ports = free_port(), free_port()
        roles = [["--role=api", f"--port={port}", f"--webhook={self.receiver.url}"] for port in self.ports]
        replicas = [stack.enter_context(Child("serve", serve + role)) for role in (*roles, *[["--role=scorer"]] * 2)]
        self.apis, self.supervisors = replicas[:2], replicas[2:]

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
        return [pid for family in families for pid, command in family if "latentwatch.scorer" in command]

    def faults(self) -> dict:
        def one_of(children: list[Child]) -> int:
            return self.rng.choice(children).process.pid

        return {
            "kill an API": lambda: send_signal(one_of(self.apis), signal.SIGKILL),
            "pause an API": lambda: self.pause(one_of(self.apis)),
            "kill a scorer": lambda: self.catch_scorers_at_work(signal.SIGKILL),
            "pause a scorer": lambda: self.catch_scorers_at_work(signal.SIGCONT),
            "kill a scorer's supervisor": lambda: send_signal(one_of(self.supervisors), signal.SIGKILL),
            "pause a scorer's supervisor": lambda: self.pause(one_of(self.supervisors)),
            "kill Redis": self.redis.process.kill,
            "restart Redis": self.redis.__exit__,
            "pause Redis": lambda: self.pause(self.redis.process.pid),
            "the receiver fails": lambda: self.upset_receiver(500, 0),
            "the receiver hangs": lambda: self.upset_receiver(204, 20),
        }

    def pause(self, pid: int) -> None:
        with paused(pid):
            self.rest(1.2, 2.5)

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
