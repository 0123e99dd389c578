"""A child process does not outlive its parent, even one that was killed."""

import os
import signal
import threading
import time


def end_with_parent(grace_seconds: float = 15) -> None:
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(grace_seconds)  # nobody else is left to notice if it cannot stop
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
