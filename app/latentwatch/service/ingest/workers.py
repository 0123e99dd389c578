"""Decode large bodies in other processes. A thread is not enough: a JSON parser holds the GIL until it is done.

`ProcessPoolExecutor` and loky are not used, because both wait for ever if a worker is killed while it writes its
result, and that is when it holds the most memory. Here the pipe closes, and only that one request fails.
"""

import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from latentwatch.core.errors import LatentwatchError, Unavailable

T = TypeVar("T")

_JOB_SECONDS = 120  # This only guards against a parser that hangs. It was chosen by hand.


class WorkerPool:
    """Keep one process for each concurrent call. They start when first needed, and end when this process ends."""

    def __init__(self) -> None:
        self._idle: list[subprocess.Popen[bytes]] = []

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run `function` in a worker and wait for it. Other threads can run between the frames of the result."""
        worker = self._take()
        assert worker.stdin is not None
        assert worker.stdout is not None
        try:
            pickle.dump((function, arguments), worker.stdin, pickle.HIGHEST_PROTOCOL)
            worker.stdin.flush()
            result, error = pickle.load(worker.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            _end(worker)
            raise Unavailable("the process that was decoding this request has died; nothing was stored") from None
        self._idle.append(worker)
        if error:
            raise error
        return result

    def _take(self) -> subprocess.Popen[bytes]:
        with suppress(IndexError):
            while (worker := self._idle.pop()).poll() is not None:
                _end(worker)
            return worker
        command = [sys.executable, "-P", "-c", f"from {__name__} import work; work()"]
        try:
            # A new session keeps Ctrl-C from the worker, so that requests in progress are still answered.
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        except OSError as error:
            raise Unavailable(f"cannot start a process to decode this request: {error.strerror}") from None


def _end(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:
        worker.kill()


def work() -> None:
    """Run in a worker: answer calls from standard input until the parent closes it."""
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            _serve(*pickle.load(sys.stdin.buffer))


def _serve(function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    signal.alarm(_JOB_SECONDS)  # The signal ends the process, even inside a parser.
    try:
        outcome = pickle.dumps((function(*arguments), None), pickle.HIGHEST_PROTOCOL)
    except LatentwatchError as error:
        outcome = pickle.dumps((None, error))
    signal.alarm(0)
    sys.stdout.buffer.write(outcome)
    sys.stdout.buffer.flush()
