"""A fitted reference, and the testing of windows against it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from latentwatch.errors import BadInput
from latentwatch.manifest import Manifest, read_manifest
from latentwatch.records import Verdict
from latentwatch.reference import storage
from latentwatch.reference.copies import CopyTest
from latentwatch.reference.detectors import DETECTORS
from latentwatch.reference.encoding import Latents, Rows
from latentwatch.reference.explain import Explainer
from latentwatch.reference.fitted import Fitted, choose_device
from latentwatch.reference.grids import cut
from latentwatch.schema import Batch
from latentwatch.schema.cells import read_ids
from latentwatch.schema.frames import batch_from

P_FLOOR = 1e-12

_CHUNK_CELLS = {"cpu": 1 << 21, "cuda": 1 << 26}  # rows × (columns + directions): the cache, or the card


class Reference:
    """Made by `latentwatch.fit` or `latentwatch.load`."""

    def __init__(self, manifest: Manifest, fitted: Fitted) -> None:
        self.manifest, self.fitted = manifest, fitted
        self._inputs = DETECTORS[manifest.detector].inputs(manifest.flow)
        self._explainer = Explainer(fitted.encoder, fitted.panel)

    def __repr__(self) -> str:
        m = self.manifest
        return f"<Reference {m.version}: {m.rows:,} rows, detector {m.detector}, flow {m.flow}, window {m.window}>"

    def test(self, rows: Any, ids: Iterable[Any] | None = None) -> Verdict:
        """Test any number of rows as one window. `ids` name them in `Verdict.unusual_rows`."""
        batch = batch_from(self.manifest.schema, rows)
        if ids is not None:
            batch = Batch(batch.numbers, batch.categories, read_ids(list(ids), len(batch)))
        return self.test_many([batch])[0]

    @torch.inference_mode()
    def test_many(self, windows: Iterable[Any]) -> list[Verdict]:
        """Test a list of windows, or one array of shape (windows, rows, ...), in one batch."""
        if isinstance(windows, str | Path) or hasattr(windows, "columns"):
            raise BadInput("test_many takes a list of windows; use test for a single one")
        batches = [batch_from(self.manifest.schema, window) for window in windows]
        by_size = defaultdict(list)
        for position, batch in enumerate(batches):
            by_size[len(batch)].append(position)
        verdicts: dict[int, Verdict] = {}
        chunk_rows = self._chunk_rows * self.manifest.segment
        for size, positions in by_size.items():
            step = max(1, chunk_rows // max(1, size))
            for start in range(0, len(positions), step):
                some = positions[start : start + step]
                verdicts.update(zip(some, self._test_equal([batches[position] for position in some]), strict=True))
        return [verdicts[position] for position in range(len(batches))]

    @torch.inference_mode()
    def novelty(self, rows: Any, *, copies: bool = False) -> np.ndarray:
        """A p-value for each row, or each segment of a signal: the share of healthy ones that are as unusual.

        With `copies`, an image is judged by GOD2KS on a batch of its shifted and mirrored copies.
        """
        rows = [rows] if isinstance(rows, dict) and not any(map(np.ndim, rows.values())) else rows
        batch = self.fitted.stand_ins(cut(batch_from(self.manifest.schema, rows), self.manifest.segment))
        if not len(batch):
            raise BadInput(f"a segment takes {self.manifest.segment:,} rows")
        if copies:
            return self._copy_test(batch)
        chunks = (batch[start : start + self._chunk_rows] for start in range(0, len(batch), self._chunk_rows))
        return np.concatenate([self.fitted.singles(self.fitted.row_parts, *self._encode(some, 1)) for some in chunks])

    @cached_property
    def _copy_test(self) -> CopyTest:
        if not self.manifest.schema.image:
            raise BadInput("only images have augmented copies")
        return CopyTest(self.fitted.spare_images, lambda b: self._encode(b, 1)[1].values, self.manifest.projections)

    @cached_property
    def _chunk_rows(self) -> int:
        encoder = self.fitted.encoder
        return _CHUNK_CELLS[encoder.device.type] // (encoder.schema.width + self.manifest.projections)

    def _encode(self, batch: Batch, window: int) -> tuple[Rows, Latents]:
        rows = self.fitted.encoder(batch, window)
        return rows, Latents.of(self.fitted.flow, self.fitted.encoder.flow_inputs(rows, self._inputs))

    def _test_equal(self, batches: list[Batch]) -> list[Verdict]:
        given, version, segment = len(batches[0]), self.manifest.version, self.manifest.segment
        size, batches = given // segment, [cut(batch, segment) for batch in batches]
        if size < self.fitted.panel.fewest_rows:
            return [Verdict(rows=given, reference=version, status="too_small")] * len(batches)
        rows, latents = self._encode(self.fitted.stand_ins(Batch.join(batches)), size)
        measured = self.fitted.panel.measure(rows, latents)
        readings = self.fitted.panel.read(measured)
        judgement = self.fitted.calibration.judge(readings, size)
        grossness = self.fitted.panel.grossness(measured)
        # Ranks stop at the edge of the reference. Beyond it, even a Cauchy tail thins as fast as this.
        surprise, gross = judgement.surprise + grossness, grossness > 0
        p_values = np.exp(-surprise).clip(P_FLOOR, 1)
        drift = p_values <= self.manifest.alpha
        suspect = drift | gross | (judgement.evidence > 0)
        levels = self.fitted.leveller(rows)
        explanations = self._explainer(batches, rows, measured, judgement.channels, readings.spans, suspect)
        return [
            Verdict(
                rows=given,
                reference=version,
                score=float(surprise[i]) / math.log(10),
                p_value=float(p_values[i]),
                drift=bool(drift[i]),
                effect=float(judgement.effect[i]),
                approximate=bool(judgement.approximate),
                features=explanation.features,
                summary=explanation.summary,
                unusual_rows=tuple(replace(one, row=one.row * segment) for one in explanation.unusual_rows),
                evidence=float(judgement.evidence[i]),
                weight=judgement.weight,
                gross=bool(gross[i]),
                levels=levels[i],
            )
            for i, explanation in enumerate(explanations)
        ]

    def save(self, folder: str | Path) -> None:
        """Write a manifest and a safetensors file into `folder`, replacing any reference there."""
        storage.write(Path(folder), self.manifest, self.fitted.tensors())


def load(folder: str | Path, device: str = "auto", *, flow: Callable | None = None) -> Reference:
    """Open a reference that `Reference.save` or `latentwatch fit` wrote. `flow` is your own, if it had one."""
    manifest = read_manifest(Path(folder))
    tensors = storage.read_tensors(Path(folder), manifest)
    return Reference(manifest, Fitted.from_tensors(manifest, tensors, choose_device(device), flow))
