"""Handing work to a `worker` process, which is started when needed and ends when idle."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from latentwatch.store.snapshot import Change

_IDLE_SECONDS = 20
_NICENESS = 15  # ingest and scoring come first


@dataclass(frozen=True, slots=True, kw_only=True)
class Errand:
    """Check the change's version or, if it has none, fit one."""

    models: str
    redis: str
    cluster: bool
    device: str
    monitor: str
    change: Change


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    version: str = ""
    place: str = ""  # the folder that was checked
    error: str | None = None
    again: bool = False  # the cause will pass


class Worker:
    def __init__(self) -> None:
        self.turn = asyncio.Lock()
        self._process: Process | None = None
        self._timer: asyncio.TimerHandle | None = None

    async def ask(self, errand: Errand) -> Outcome:
        """Hold `turn` meanwhile. Cancelling this ends the work."""
        if self._timer:
            self._timer.cancel()
        if self._process is None or self._process.returncode is not None:
            command = sys.executable, "-P", "-m", "latentwatch.lifecycle.worker"
            # uvloop has no `process_group`; `Child` says why it is not a session.
            self._process = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, preexec_fn=_step_aside, limit=1 << 24
            )
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(msgspec.json.encode(errand) + b"\n")
            line = await process.stdout.readline()
        except asyncio.CancelledError:
            self.stop()
            raise
        if not line:
            status = await process.wait()
            was_stopped = status == -signal.SIGTERM  # as systemd does to all of a service's processes at once
            return Outcome(error=f"its process ended with status {status}; was it out of memory?", again=was_stopped)
        self._timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.stop)
        return msgspec.json.decode(line, type=Outcome)

    def stop(self) -> None:
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
        self._process = None


def _step_aside() -> None:
    os.setpgid(0, 0)
    os.nice(_NICENESS)
