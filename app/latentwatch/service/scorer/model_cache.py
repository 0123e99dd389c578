"""Hold one monitor's references in memory, and test windows with them. Everything here blocks, and needs no Redis."""

import logging
import time

import torch

from latentwatch.alarms import FalseAlarmBudget
from latentwatch.core.results import Verdict
from latentwatch.data.schema import Batch, Schema
from latentwatch.detection import Reference
from latentwatch.detection.batch import judge_batch
from latentwatch.service.registry.loader import load_version
from latentwatch.service.registry.repository import ModelRepository
from latentwatch.service.registry.warmup import decode_raw_rows
from latentwatch.service.store.deployments import is_placeholder
from latentwatch.service.store.work import Lease

log = logging.getLogger(__name__)

_BACK_OFF_SECONDS = 300  # Chosen by hand. The process that took the GPU's memory may have released it by then.
# Recording a program takes up to a second. If hundreds of monitors did that after a restart, their pages would wait.
_MONITORS_RECORDED_AT_ONCE = 8
_recorded_at_once: set[str] = set()


class ModelCache:
    """Load the versions of one monitor, and back off to smaller batches when the GPU runs out of memory."""

    def __init__(self, repository: ModelRepository, name: str, device: str) -> None:
        self._repository, self._name, self._device = repository, name, device
        self.references: dict[str, Reference] = {}
        self._cpu_copies: dict[str, Reference] = {}
        self._batch_limit: int | None = None  # It is set when the GPU runs out of memory.
        self._back_off_ends = 0.0

    def load(self, version: str) -> Reference:
        """Return a version, and load it first if it is not in memory."""
        if version not in self.references:
            self.references[version] = self._load(version, self._device)
        return self.references[version]

    def keep_only(self, *versions: str) -> None:
        """Drop every other version from memory."""
        self.references = {version: one for version, one in self.references.items() if version in versions}
        self._cpu_copies = {version: one for version, one in self._cpu_copies.items() if version in versions}

    def judge(
        self, reference: Reference, lease: Lease, stored: list[Batch], budget: FalseAlarmBudget
    ) -> tuple[list[Verdict], dict[int, Batch]]:
        """Return a verdict for each window of `lease`, and the decoded rows of the tested ones by window number."""
        version, schema = reference.manifest.version, reference.manifest.schema
        verdicts, batches = {}, {}
        for window, rows in zip(lease.windows, stored, strict=True):
            if window.stop <= lease.learned_rows:
                verdicts[window.number] = Verdict(rows=window.rows, reference=version, status="learned")
            elif (batch := decode_rows(rows, window.layout, schema)) is None:
                verdicts[window.number] = Verdict(rows=window.rows, reference=version, status="other_schema")
            else:
                batches[window.number] = batch
                if window.batch_rows:
                    verdicts[window.number] = judge_batch(reference, batch, window.batch_rows, budget)
        streamed = {number: batch for number, batch in batches.items() if number not in verdicts}
        verdicts.update(zip(streamed, self._test(reference, list(streamed.values())), strict=True))
        return [verdicts[window.number] for window in lease.windows], batches

    def _load(self, version: str, device: str) -> Reference:
        reference = load_version(version, self._repository.version_paths(self._name, version), device)[0]
        if len(_recorded_at_once) < _MONITORS_RECORDED_AT_ONCE:
            _recorded_at_once.add(self._name)
        if self._name not in _recorded_at_once:
            reference.measurer.delay_recording()
        return reference

    def _test(self, reference: Reference, windows: list[Batch]) -> list[Verdict]:
        """Test the windows. While the GPU runs out of memory, halve the batch, and use the CPU for a single window."""
        if time.monotonic() >= self._back_off_ends:
            self._batch_limit = None
        verdicts: list[Verdict] = []
        while batch := windows[len(verdicts) :][: self._batch_limit]:
            try:
                verdicts += reference.test_many(batch)
                continue
            except torch.OutOfMemoryError:
                pass  # The error references the tensors, so their memory can be released only outside this block.
            torch.cuda.empty_cache()
            self._batch_limit, self._back_off_ends = max(1, len(batch) // 2), time.monotonic() + _BACK_OFF_SECONDS
            remedy = "the CPU tests it" if len(batch) == 1 else "the batch is halved"
            log.warning("%s: the GPU ran out of memory on a batch of %d, so %s", self._name, len(batch), remedy)
            if len(batch) == 1:
                if (version := reference.manifest.version) not in self._cpu_copies:
                    self._cpu_copies[version] = self._load(version, "cpu")
                verdicts += self._cpu_copies[version].test_many(batch)
        return verdicts


def decode_rows(rows: Batch, layout: str, schema: Schema) -> Batch | None:
    """Return stored rows in the form of `schema`, or None if they were stored with other columns."""
    if is_placeholder(layout):
        return decode_raw_rows(rows, schema)
    return rows if layout == schema.layout else None
