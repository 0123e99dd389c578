"""Read a request's rows under a monitor's schema, in a place where that holds up no other request."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

from latentwatch.data.schema import Batch
from latentwatch.service.api.monitor_cache import MonitorHandle
from latentwatch.service.ingest.payload import Payload
from latentwatch.service.registry.warmup import encode_raw_rows

# Pillow works without the GIL. There are only two threads, because even a small file can hold 200 MB of pixels.
_photo_threads = ThreadPoolExecutor(2, "photos")


async def read_rows(payload: Payload, handle: MonitorHandle, *, large: bool) -> tuple[Batch, list[str]]:
    """Return the rows as a batch, and the names of any columns that the monitor lacks."""
    if large:
        return await asyncio.to_thread(_read, payload, handle)
    if payload.may_convert_photos(handle.manifest.schema):
        return await asyncio.get_running_loop().run_in_executor(_photo_threads, _read, payload, handle)
    return _read(payload, handle)


def _read(payload: Payload, handle: MonitorHandle) -> tuple[Batch, list[str]]:
    if handle.learning:
        return encode_raw_rows(payload.records(), payload.ids), []
    return payload.batch(handle.manifest.schema)
