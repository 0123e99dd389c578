"""A model's traffic with its labels, and a monitor whose scorer a test steps by hand."""

import uuid

import numpy as np
import pandas as pd

from latentwatch.alarms import FalseAlarmBudget
from latentwatch.data.label_ids import pack_labels
from latentwatch.data.sources import batch_from
from latentwatch.service.api.quality import label_status
from latentwatch.service.scorer.labels import LabelJoiner
from latentwatch.service.scorer.monitor import Scorer
from latentwatch.service.store import MonitorStore
from latentwatch.service.store.labels import add_labels
from latentwatch.service.store.monitor import AppendRequest, pack_chunks
from latentwatch.service.store.work import QueueConfig
from support.serving import cheap_reference, scorer_job

WINDOW = 100
BUDGET = FalseAlarmBudget()


def loans(rows, seed, wrong=0.0):
    """A share `wrong` of the labels has nothing to do with the score."""
    rng = np.random.default_rng(seed)
    debt = rng.normal(size=rows)
    score = 1 / (1 + np.exp(-4 * debt - rng.normal(size=rows)))
    late = rng.random(rows) < np.where(rng.random(rows) < wrong, 0.5, score)
    ids = [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(rows)]
    return pd.DataFrame({"loan_id": ids, "debt": debt, "score": score, "late": np.where(late, "yes", "no")})


def loan_reference(seed=0):
    return cheap_reference(loans(3000, seed), window=WINDOW, prediction="score", label="late", device="cpu")


class Stepped:
    def __init__(self, store, url, models, reference, **settings):
        self.store, self.name, self.reference = store, uuid.uuid4().hex, reference
        reference.save(models / self.name)
        config = scorer_job(url, models, QueueConfig(max_age=600, lease=600, keep_rows=0, keep_for=1), **settings)
        self.monitor, self.scorer = MonitorStore(store, self.name), Scorer(store, self.name, config)
        self.config, self.joiner = config, LabelJoiner(store, self.name, config.settings.service)

    async def rows(self, frame, **request):
        manifest = self.reference.manifest
        await self.monitor.activate(manifest)
        chunks = pack_chunks(batch_from(manifest.schema, frame))
        await self.monitor.append(AppendRequest(chunks=chunks, **request), manifest.version, 600)

    async def labels(self, frame, **options):
        await self.monitor.activate(manifest := self.reference.manifest)
        packed = pack_labels(frame["loan_id"], manifest.task.read_labels(frame["late"]))
        await add_labels(self.store, self.name, manifest, packed, **options)

    async def score(self):
        while await self.scorer.run_time_slice(self.reference.manifest.version, 10):
            pass

    async def join(self):
        while await self.joiner.step(self.reference, BUDGET):
            pass
        return label_status(self.reference.manifest, await self.monitor.snapshot())

    async def settle(self):
        await self.score()
        return await self.join()
