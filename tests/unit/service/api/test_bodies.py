"""The operator's requests are read like any other: within a size and a time."""

import asyncio

import pytest
from fastapi import Request

from latentwatch.core.errors import MalformedBody, TooLarge
from latentwatch.service.api import bodies

PART = {"type": "http.request", "body": b"abcd", "more_body": True}


@pytest.mark.parametrize(
    ("events", "error"),
    [([PART] * 3, TooLarge), ([PART, PART, {"type": "http.disconnect"}], MalformedBody), ([PART] * 2, bodies.SlowBody)],
)
def test_an_upload_that_overruns_breaks_off_or_stalls_is_refused(monkeypatch, events, error):
    monkeypatch.setattr(bodies, "ARRIVAL_SECONDS", 0.01)
    waiting, written = list(events), bytearray()

    async def receive():
        return waiting.pop(0) if waiting else await asyncio.Event().wait()

    with pytest.raises(error):
        asyncio.run(bodies.receive(Request({"type": "http", "headers": []}, receive), written.extend, 10))
    assert written == b"abcdabcd"
