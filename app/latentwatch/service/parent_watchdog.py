"""Keep a child process from outliving its parent, even if the parent was killed."""

import os
import signal
import threading
import time


def end_with_parent(grace_seconds: float = 15) -> None:
    """Start a thread that sends this process SIGTERM when its parent ends, and SIGKILL after `grace_seconds`."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(grace_seconds)  # No other process is left to kill this one if it cannot stop.
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
