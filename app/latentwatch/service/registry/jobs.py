"""Run a deployment's job in a child process, which starts when it is needed and ends when it is idle.

This is not a library's pool, for two reasons. `ProcessPoolExecutor` and loky hang when a worker is killed while it
writes its result. They also do not report the signal that ended a worker, except in the text of loky's error. That
signal separates a service that is being stopped, whose job is repeated, from a job that ran out of memory.
"""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from latentwatch.service.store.deployments import Deployment

_IDLE_SECONDS = 20  # Successive jobs share one import of torch, and an idle service holds no memory for it.
_NICENESS = 15  # Ingest (0) and scoring (10) come first.


@dataclass(frozen=True, slots=True, kw_only=True)
class DeploymentJob:
    """Ask for the deployment's version to be validated. If it has no version yet, one is fitted first."""

    models: str
    redis: str
    cluster: bool
    device: str
    monitor: str
    deployment: Deployment


@dataclass(frozen=True, slots=True)
class JobResult:
    """Hold what a job found.

    `deployment` is updated, and is waiting again if a refit needs more rows. `path` is the copy of the version that
    passed validation. `retryable` says that the cause of `error` is temporary.
    """

    deployment: Deployment
    path: str | None = None
    error: str | None = None
    retryable: bool = False


class JobRunner:
    """Run jobs in one child process, one at a time."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self._process: Process | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def run(self, job: DeploymentJob) -> JobResult:
        """Run one job, for which the caller must hold `lock`. Cancelling the call kills the job."""
        if self._idle_timer:
            self._idle_timer.cancel()
        if self._process is None or self._process.returncode is not None:
            command = sys.executable, "-P", "-m", "latentwatch.service.registry.worker"
            self._process = await asyncio.create_subprocess_exec(
                *command, stdin=PIPE, stdout=PIPE, preexec_fn=_prepare_child, limit=1 << 24
            )
        process = self._process
        assert process.stdin is not None
        assert process.stdout is not None
        try:
            process.stdin.write(msgspec.json.encode(job) + b"\n")
            line = await process.stdout.readline()
        except asyncio.CancelledError:
            self.stop()
            raise
        if not line:
            status = await process.wait()
            error = f"its process ended with status {status}, perhaps for lack of memory"
            # systemd stops a service by sending SIGTERM to all of its processes at once.
            return JobResult(job.deployment, error=error, retryable=status == -signal.SIGTERM)
        self._idle_timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self.stop)
        return msgspec.json.decode(line, type=JobResult)

    def stop(self) -> None:
        """Kill the child process, if there is one."""
        if self._process:
            with suppress(ProcessLookupError):
                self._process.kill()
        self._process = None


def _prepare_child() -> None:
    os.setpgid(0, 0)  # Ctrl-C must reach only the parent. uvloop does not take `process_group`.
    os.nice(_NICENESS)
