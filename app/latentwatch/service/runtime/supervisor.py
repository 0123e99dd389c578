"""Run a child process that is restarted when it dies, and that does not outlive its parent."""

import asyncio
import ctypes
import logging
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Self

from latentwatch.core.errors import ERROR_STATUS, Unavailable

log = logging.getLogger(__name__)

_PR_SET_PDEATHSIG = 1
_RESTART_SECONDS = 1


class SupervisedProcess:
    """Start a process when the context is entered, and stop it when the context is left."""

    def __init__(self, name: str, command: Sequence[str], *, stdin: bytes = b"", keep_fds: Sequence[int] = ()) -> None:
        self._name, self._command, self._stdin, self._keep_fds = name, command, stdin, keep_fds

    def __enter__(self) -> Self:
        linux = sys.platform == "linux"
        self.process = subprocess.Popen(
            self._command,
            stdin=subprocess.PIPE,
            pass_fds=self._keep_fds,
            umask=0o077,
            # Ctrl-C must reach only the parent, which stops things in order. A new session would do that too, but
            # Linux shares the cores equally between sessions, whatever their niceness.
            process_group=0,
            preexec_fn=partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGTERM) if linux else None,
        )
        assert self.process.stdin is not None
        with suppress(BrokenPipeError), self.process.stdin:
            self.process.stdin.write(self._stdin)
        return self

    def __exit__(self, *_: object) -> None:
        self.process.terminate()
        self.process.send_signal(signal.SIGCONT)  # It may have been paused.
        try:
            self.process.wait(20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    async def supervise(self) -> None:
        """Restart the process whenever it ends. Raise `Unavailable` if it ends because its settings are wrong."""
        while True:
            await asyncio.sleep(_RESTART_SECONDS)
            if (status := self.process.poll()) is not None:
                if status == ERROR_STATUS:
                    raise Unavailable(f"{self._name} cannot run with these settings")
                log.error("%s ended with status %d; starting it again", self._name, status)
                self.__enter__()
