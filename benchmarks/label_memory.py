"""Measure Redis's memory for each prediction that waits for its label, below the cap and beyond it.

The rows have UUIDs as ids, and every other one gets its label. They are scored and joined by the service's own code.
"""

import asyncio
import tempfile
import time
import uuid
from pathlib import Path

import numpy as np

from common import parser, print_header, print_row
from fault_labels import WINDOW, fit_model, scored_rows
from latentwatch.alarms import AlarmRun, FalseAlarmBudget, ScoredWindow
from latentwatch.core.monitor_settings import MonitorSettings
from latentwatch.core.results import Verdict
from latentwatch.data.label_ids import pack_labels
from latentwatch.data.schema import Batch
from latentwatch.service.runtime.embedded_redis import private_redis
from latentwatch.service.scorer.labels import LabelJoiner
from latentwatch.service.scorer.predictions import make_predictions
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.connection import key
from latentwatch.service.store.labels import add_labels
from latentwatch.service.store.monitor import AppendRequest, pack_chunks
from latentwatch.service.store.work import QueueConfig, WorkQueue

NAME, ROWS_AT_ONCE = "loans", 250 * WINDOW


async def measure(url: str, cap: int) -> None:
    store, reference, rng = Store(url), fit_model(0), np.random.default_rng(0)
    monitor, manifest = MonitorStore(store, NAME), reference.manifest
    queue = WorkQueue(store, NAME, QueueConfig(max_age=600, lease=600, keep_rows=0, keep_for=1))
    joiner, seconds = LabelJoiner(store, NAME, MonitorSettings(keep_predictions=cap)), 0.0
    await monitor.activate(manifest)
    print_header(
        "Rows", "Kept", "Matched", "Sampled out", "MEMORY USAGE, bytes a row", "INFO, bytes a row", "Join, µs a row"
    )
    empty = (await store.redis.info("memory"))["used_memory"]
    for first in range(0, 2 * cap, ROWS_AT_ONCE):
        frame = scored_rows(first, ROWS_AT_ONCE, rng, drops=False)
        ids = np.array([str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(ROWS_AT_ONCE)], object)
        rows = Batch(frame[["debt", "score"]].to_numpy(), np.empty((ROWS_AT_ONCE, 0), object), ids)
        await monitor.append(AppendRequest(chunks=pack_chunks(rows)), manifest.version, 600)
        lease = await queue.claim(ROWS_AT_ONCE)
        # The test for drift is left out, because it would take most of the time.
        verdict = Verdict(rows=WINDOW, reference=manifest.version, status="learned")
        windows = [ScoredWindow(window=one.number, time=one.time, verdict=verdict) for one in lease.windows]
        batches = dict(enumerate(await queue.rows(lease), lease.first))
        await queue.commit(
            lease,
            AlarmRun(lease.state, windows, [False] * len(windows), []),
            make_predictions(reference, lease, batches),
        )
        await add_labels(store, NAME, manifest, pack_labels(ids[::2], frame["late"].to_numpy(float)[::2]))
        started = time.process_time()
        while await joiner.step(reference, FalseAlarmBudget()):
            pass
        seconds += time.process_time() - started
        if (sent := first + ROWS_AT_ONCE) in (cap // 10, cap // 2, cap, 2 * cap):
            await store.redis.delete(key(NAME, "history"))  # INFO then counts little besides the labels' state.
            labels, used = (await monitor.snapshot()).labels, (await store.redis.info("memory"))["used_memory"] - empty
            sizes = await store.redis.memory_usage(key(NAME, "predictions"), samples=0), used
            counts = sent, labels.kept_predictions, labels.outcomes.matched, labels.outcomes.sampled_out
            per_row = (f"{size / labels.kept_predictions:.1f}" for size in sizes)
            print_row(*(f"{count:,}" for count in counts), *per_row, f"{1e6 * seconds / sent:.0f}")
    await store.close()


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--cap", type=int, default=1_000_000, help=f"a multiple of {ROWS_AT_ONCE:,}")
    with tempfile.TemporaryDirectory() as folder, private_redis(Path(folder)) as (url, _):
        asyncio.run(measure(url, options.parse_args().cap))


if __name__ == "__main__":
    main()
