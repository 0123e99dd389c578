"""Decode large bodies in other processes. A thread would not do: a JSON parser holds the GIL until it is done."""

import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from latentwatch.errors import LatentwatchError, Unavailable

T = TypeVar("T")

_JOB_SECONDS = 120


class Workers:
    """One process for each call that runs at once, started when first needed. They end when this process does."""

    def __init__(self) -> None:
        self._idle: list[subprocess.Popen[bytes]] = []

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """Blocks, without the GIL. Pickles cross a pipe in frames, so reading a large one does not hold it either."""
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
            # In a session of its own: after Ctrl-C, the requests in flight are still answered.
            return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        except OSError as error:
            raise Unavailable(f"cannot start a process to decode this request: {error.strerror}") from None


def _end(worker: subprocess.Popen[bytes]) -> None:
    with suppress(OSError), worker:
        worker.kill()


def work() -> None:
    with suppress(EOFError, pickle.UnpicklingError, BrokenPipeError):
        while True:
            _serve(*pickle.load(sys.stdin.buffer))


def _serve(function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
    signal.alarm(_JOB_SECONDS)  # which kills, even inside a parser
    try:
        outcome = pickle.dumps((function(*arguments), None), pickle.HIGHEST_PROTOCOL)
    except LatentwatchError as error:
        outcome = pickle.dumps((None, error))
    signal.alarm(0)
    sys.stdout.buffer.write(outcome)
    sys.stdout.buffer.flush()
