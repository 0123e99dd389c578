"""Make what is kept of scored rows until their labels arrive."""

import numpy as np

from latentwatch.alarms.performance import RECORD
from latentwatch.data.label_ids import hash_ids
from latentwatch.data.schema import Batch
from latentwatch.detection import Reference
from latentwatch.service.store.label_work import PREDICTION
from latentwatch.service.store.labels import CHUNK_ROWS
from latentwatch.service.store.work import Lease, Predictions


def make_predictions(reference: Reference, lease: Lease, batches: dict[int, Batch]) -> Predictions | None:
    """Return the predictions of the rows that have an id. `batches` has the tested windows' rows, by number."""
    task, quality = reference.manifest.task, reference.fitted.quality
    named = {number: batch for number, batch in batches.items() if batch.ids is not None}
    if task is None or quality is None or not named:
        return None
    windows = [lease.windows[number - lease.first] for number in named]
    records = quality.records(list(named.values()), 0, 0, [window.time for window in windows])
    # The windows need not be successive, so their numbers are filled in here.
    records["window"] = np.array(list(named))[records["window"]]
    records["row"] = np.concatenate([np.arange(window.start, window.stop) for window in windows])
    ids = [one for batch in named.values() for one in np.asarray(batch.ids).tolist()]
    records = records[np.array(list(map(bool, ids)))]
    predictions = np.empty(len(records), PREDICTION)
    predictions[list(RECORD.names or ())], predictions["id"] = records, hash_ids(filter(None, ids))
    chunks = (predictions[start : start + CHUNK_ROWS] for start in range(0, len(predictions), CHUNK_ROWS))
    is_sample = any(window.batch_rows > window.rows for window in windows)
    return Predictions(task.version, is_sample, [(int(chunk["row"][-1]) + 1, chunk.tobytes()) for chunk in chunks])
