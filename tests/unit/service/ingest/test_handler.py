"""The ingest handler with no HTTP in front of it, and the order in which large requests get their memory."""

import asyncio
import gzip

import pytest

from latentwatch.data.schema import Column, Schema, row_times
from latentwatch.service.ingest import cloudevents, native
from latentwatch.service.ingest.backpressure import WeightedSemaphore
from latentwatch.service.ingest.handler import IngestHandler, RequestContext
from latentwatch.service.ingest.limits import SMALL_BYTES
from latentwatch.service.ingest.payload import RowList
from latentwatch.service.ingest.request import RawRequest
from support.bodies import STRUCTURED, structured

SCHEMA = Schema(columns=(Column("a", "number"),))
EVENT = structured(monitor="named", data={"a": 7})


class Sink(list):
    async def accept(self, name, payload, *, large, key=None):
        batch, _ = await asyncio.to_thread(payload.batch, SCHEMA)
        self.append((name, batch.numbers.tolist(), large, key))
        return len(batch)


@pytest.mark.parametrize(
    ("wire_format", "monitor", "body", "headers", "large"),
    [
        (native.FORMAT, "given", b"[[7]]", {}, False),
        (native.FORMAT, "given", b"a\n7\n", {"content-type": "text/csv"}, True),
        (cloudevents.FORMAT, "", EVENT, STRUCTURED, False),
        (cloudevents.FORMAT, "", gzip.compress(EVENT + b" " * SMALL_BYTES), STRUCTURED, True),
    ],
    ids=["json", "csv", "event", "large event"],
)
def test_bytes_and_headers_become_rows_under_the_callers_key(wire_format, monitor, body, headers, large):
    handler = IngestHandler(sink := Sink())
    receipt = asyncio.run(handler.handle(RequestContext(wire_format, monitor), RawRequest(body, headers), "key-1"))
    assert (receipt.accepted, sink) == (1, [(monitor or "named", [[7]], large, "key-1")])


def test_rows_that_are_named_by_their_request_keep_their_times():
    schema = Schema(columns=(Column("a", "number"), Column("at", "time")), time="at", time_format=row_times.UNIX)
    batch, _ = RowList([{"a": 1, "at": 1_700_000_000}], request_id="r").batch(schema)
    assert (batch.ids.tolist(), batch.times.tolist()) == (["r"], [1_700_000_000])


def test_a_monitor_with_many_waiting_requests_does_not_hold_up_another():
    async def run():
        memory, order = WeightedSemaphore(1), []

        async def request(monitor):
            async with memory.hold(1, monitor):
                order.append(monitor)
                await asyncio.sleep(0)

        await asyncio.gather(*map(request, ["busy"] * 20 + ["quiet"]))
        return order

    assert asyncio.run(run()).index("quiet") <= 2
