"""One monitor's references in memory, and the testing of claimed windows. It all blocks, and none of it needs Redis."""

import logging
import time
from collections.abc import Sequence

import torch

from latentwatch.lifecycle.learning import as_typed
from latentwatch.lifecycle.opening import open_version
from latentwatch.lifecycle.shelf import Shelf
from latentwatch.records import Verdict
from latentwatch.reference import Reference
from latentwatch.schema import Batch, Schema
from latentwatch.store.snapshot import LEARNING
from latentwatch.store.work import Work

log = logging.getLogger(__name__)

_SHORTAGE_SECONDS = 300  # whoever took the GPU's memory may have given it back by then


class Bench:
    def __init__(self, shelf: Shelf, name: str, device: str) -> None:
        self._shelf, self._name, self._device = shelf, name, device
        self.references: dict[str, Reference] = {}
        self._on_cpu: dict[str, Reference] = {}
        self._most_at_once: int | None = None  # since the GPU ran out of memory
        self._shortage_ends = 0.0

    def open(self, version: str) -> Reference:
        if version not in self.references:
            self.references[version] = self._load(version, self._device)
        return self.references[version]

    def close_all_but(self, *versions: str) -> None:
        self.references = {one: kept for one, kept in self.references.items() if one in versions}
        self._on_cpu = {one: kept for one, kept in self._on_cpu.items() if one in versions}

    def _load(self, version: str, device: str) -> Reference:
        return open_version(version, self._shelf.places(self._name, version), device)[0]

    def judge(self, reference: Reference, work: Work, stored: Sequence[Batch]) -> list[Verdict]:
        version, schema = reference.manifest.version, reference.manifest.schema
        learned = [window.stop <= work.learned_rows for window in work.windows]
        batches = [
            None if was_learned else readable(rows, window.layout, schema)
            for window, rows, was_learned in zip(work.windows, stored, learned, strict=True)
        ]
        tested = iter(self._test(reference, [batch for batch in batches if batch is not None]))
        return [
            Verdict(rows=window.rows, reference=version, status="learned" if was_learned else "other_schema")
            if batch is None
            else next(tested)
            for window, batch, was_learned in zip(work.windows, batches, learned, strict=True)
        ]

    def _test(self, reference: Reference, batches: list[Batch]) -> list[Verdict]:
        """In ever smaller batches while the GPU runs out of memory; a window that never fits is tested on the CPU."""
        if time.monotonic() >= self._shortage_ends:
            self._most_at_once = None
        verdicts: list[Verdict] = []
        while some := batches[len(verdicts) :][: self._most_at_once]:
            try:
                verdicts += reference.test_many(some)
                continue
            except torch.OutOfMemoryError:
                pass  # the error holds on to the tensors, so nothing is done in here
            torch.cuda.empty_cache()
            self._most_at_once, self._shortage_ends = max(1, len(some) // 2), time.monotonic() + _SHORTAGE_SECONDS
            log.warning("%s: the GPU ran out of memory on %d windows at once", self._name, len(some))
            if len(some) == 1:
                if (version := reference.manifest.version) not in self._on_cpu:
                    self._on_cpu[version] = self._load(version, "cpu")
                verdicts += self._on_cpu[version].test_many(some)
        return verdicts


def readable(rows: Batch, layout: str, schema: Schema) -> Batch | None:
    """Stored rows as `schema` has them. Rows of one layout are never read under another."""
    if layout == LEARNING:
        return as_typed(rows, schema)
    return rows if layout == schema.layout else None
