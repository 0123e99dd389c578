"""Start the gate process when it is first needed, and again if it has died."""

import asyncio
import logging
import os
import socket
import subprocess
import sys
from contextlib import suppress

log = logging.getLogger(__name__)

# The threads of one operation wait for each other, which takes long while the scorers fill the cores.
_ONE_CORE = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}


class GateProcess:
    """The gate process of one API process."""

    def __init__(self) -> None:
        self._running: tuple[subprocess.Popen[bytes], socket.socket] | None = None

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Return a new connection to the process, which may still be starting. Raise `OSError` if that fails."""
        if self._running and (status := self._running[0].poll()) is not None:
            log.error("the gate process ended with status %d; starting it again", status)
            self.stop()
        self._running = self._running or _start()
        ours, theirs = socket.socketpair()
        with theirs:
            try:
                socket.send_fds(self._running[1], [b"c"], [theirs.fileno()])
            except OSError:
                ours.close()
                raise
        return await asyncio.open_unix_connection(sock=ours)

    def stop(self) -> None:
        """End the process, if there is one. It holds nothing that must be saved."""
        if self._running:
            (process, control), self._running = self._running, None
            control.close()
            process.kill()
            with suppress(RuntimeError):  # The event loop may be closing.
                asyncio.get_running_loop().run_in_executor(None, process.wait)


def _start() -> tuple[subprocess.Popen[bytes], socket.socket]:
    control, theirs = socket.socketpair()
    control.setblocking(False)
    with theirs:
        command = [sys.executable, "-P", "-m", __package__]
        # Ctrl-C must reach only the API, which still answers the requests in progress.
        return subprocess.Popen(command, stdin=theirs.fileno(), env=os.environ | _ONE_CORE, process_group=0), control
