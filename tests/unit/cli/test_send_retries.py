"""`send` waits for as long as Retry-After asks, within its own limit."""

from email.utils import formatdate
from types import SimpleNamespace

import httpx
import numpy as np
import pytest

from latentwatch.cli import send
from latentwatch.core import retry_after

START = 1_700_000_000


@pytest.mark.parametrize(
    ("headers", "pauses", "status"),
    [
        (["7", "30"], [7, 30], 202),
        ([formatdate(START + 45, usegmt=True)], [45], 202),
        (["", "soon", "0"], [1, 1, 1], 202),
        (["100", "100"], [100], 429),
        (["9" * 400], [], 429),
    ],
)
def test_a_refused_request_is_retried_when_the_service_asks(monkeypatch, headers, pauses, status):
    slept = []
    clock = SimpleNamespace(sleep=slept.append, monotonic=lambda: sum(slept), time=lambda: START + sum(slept))
    monkeypatch.setattr(send, "time", clock)
    monkeypatch.setattr(retry_after, "time", clock)
    replies = iter([*(httpx.Response(429, headers={"retry-after": one}) for one in headers), httpx.Response(202)])
    with httpx.Client(transport=httpx.MockTransport(lambda request: next(replies))) as client:
        reply = send._post(client, "http://127.0.0.1/rows", send._Body(b"{}", "application/json", np.arange(1)))
    assert (slept, reply.status_code) == (pauses, status)
