"""A fitted reference, and the testing of windows against it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from latentwatch.compute.devices import run_on_device
from latentwatch.compute.threads import keep_freed_memory, on_every_core
from latentwatch.compute.transfers import download, exact_arithmetic
from latentwatch.core.errors import BadInput
from latentwatch.core.results import OWN_FLOW, Verdict
from latentwatch.data.manifest import Manifest, read_manifest
from latentwatch.data.reference_files import write_reference
from latentwatch.data.schema import Batch
from latentwatch.data.schema.from_records import read_ids
from latentwatch.data.sources import batch_from
from latentwatch.detection.augmentation import AugmentationTest
from latentwatch.detection.detectors.ensemble import PlacedGroup, RawStatistics, RowFeatures
from latentwatch.detection.explain.attribution import Explainer
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.state import FittedState

P_FLOOR = 1e-12

# Of rows × (columns + directions): what the cache holds, or the card.
_CPU_CHUNK_CELLS, _GPU_CHUNK_CELLS = 1 << 21, 1 << 27
_LEAST_CHUNK_ROWS = 2048  # fewer are not worth another core


class Reference:
    """Made by `latentwatch.fit` or `latentwatch.load`."""

    def __init__(self, manifest: Manifest, fitted: FittedState) -> None:
        self.manifest, self.fitted = manifest, fitted
        self._kind = fitted.preprocessor.kind
        self._explainer = Explainer(fitted.preprocessor, fitted.ensemble)
        self._device = fitted.preprocessor.device
        keep_freed_memory()

    def __repr__(self) -> str:
        m = self.manifest
        return f"<Reference {m.version}: {m.rows:,} rows, detector {m.detector}, flow {m.flow}, window {m.window}>"

    def test(self, rows: Any, ids: Iterable[Any] | None = None) -> Verdict:
        """Test any number of rows as one window. `ids` name them in `Verdict.unusual_rows`."""
        batch = batch_from(self.manifest.schema, rows)
        if ids is not None:
            batch = Batch(batch.numbers, batch.categories, read_ids(list(ids), len(batch)))
        return self.test_many([batch])[0]

    def test_many(self, windows: Iterable[Any]) -> list[Verdict]:
        """Test a list of windows, or one array of shape (windows, rows, ...), in one batch."""
        if isinstance(windows, str | Path) or hasattr(windows, "columns"):
            raise BadInput("test_many takes a list of windows; use test for a single one")
        batches = self._batches(windows)
        by_size = defaultdict(list)
        for position, batch in enumerate(batches):
            by_size[len(batch)].append(position)
        threads = torch.get_num_threads() if self._device.type == "cpu" and self.manifest.flow != OWN_FLOW else 1
        chunks = []
        for size, positions in by_size.items():
            rows = min(self._chunk_rows, max(_LEAST_CHUNK_ROWS, size * len(positions) // threads))
            count = -(-len(positions) // max(1, rows * self._kind.rows_per_item // max(1, size)))
            chunks += [some.tolist() for some in np.array_split(positions, count)]
        tested = on_every_core(lambda some: self._test_equal([batches[position] for position in some]), chunks, threads)
        verdicts = dict(zip(chain(*chunks), chain(*tested), strict=True))
        return [verdicts[position] for position in range(len(batches))]

    def _batches(self, windows: Any) -> list[Batch]:
        schema = self.manifest.schema
        if not isinstance(windows, np.ndarray | Tensor) or windows.ndim < 3 or 0 in windows.shape:
            return [batch_from(schema, window) for window in windows]
        whole, size = batch_from(schema, windows.reshape(-1, *windows.shape[2:])), windows.shape[1]
        return [whole[start : start + size] for start in range(0, len(whole), size)]

    @torch.inference_mode()
    def novelty(self, rows: Any, *, copies: bool = False) -> np.ndarray:
        """A p-value for each row, or each segment of a signal: the share of healthy ones that are as unusual.

        With `copies`, an image is judged by GOD2KS on a batch of its shifted and mirrored copies.
        """
        if isinstance(rows, dict):  # one record, unless every column comes as a list of cells
            depths = [np.ndim(cell) for cell in rows.values()]
            rows = rows if all(depths) and (max(depths) > 1 or not self.manifest.schema.vectors) else [rows]
        batch = self.fitted.substitution(self._kind.to_items(batch_from(self.manifest.schema, rows)))
        if not len(batch):
            raise BadInput(f"a segment takes {self._kind.rows_per_item:,} rows")
        chunks = (batch[start : start + self._chunk_rows] for start in range(0, len(batch), self._chunk_rows))
        with exact_arithmetic(self._device):
            if copies:
                return self._copy_test(batch)
            return np.concatenate(
                [self.fitted.conformal(self.fitted.row_statistics, *self._encode(some, 1)) for some in chunks]
            )

    @cached_property
    def _copy_test(self) -> AugmentationTest:
        if not self._kind.picture_shape:
            raise BadInput("only images have augmented copies")
        return AugmentationTest(
            self.fitted.held_out_images, lambda b: self._encode(b, 1)[1].values, self.manifest.projections
        )

    @cached_property
    def _chunk_rows(self) -> int:
        cells = _CPU_CHUNK_CELLS if self._device.type == "cpu" else _GPU_CHUNK_CELLS
        return cells // (self._kind.width + self.manifest.projections)

    def _encode(self, batch: Batch, window: int) -> tuple[PreparedRows, Latents]:
        rows = self.fitted.preprocessor(batch, window)
        return rows, Latents.of(self.fitted.flow, self.fitted.preprocessor.flow_inputs(rows, self.fitted.flow_inputs))

    def _on_device(self, batch: Batch, size: int) -> tuple[PreparedRows, RowFeatures, list[PlacedGroup], list[Tensor]]:
        """All of the device's work for windows of one size. It reads nothing back, so a GPU never waits."""
        ensemble, (rows, latents) = self.fitted.ensemble, self._encode(batch, size)
        features = ensemble.row_features(rows, latents)
        values, placed_groups = ensemble.raw_statistics(features)
        severe_fault_score = ensemble.severe_fault_score(features, self.fitted.calibration.support_threshold(size))
        return rows, features, placed_groups, [values, severe_fault_score, self.fitted.mean_shift.shifts(rows)]

    @torch.inference_mode()
    def _test_equal(self, batches: list[Batch]) -> list[Verdict]:
        given, version, segment = len(batches[0]), self.manifest.version, self._kind.rows_per_item
        size, batches = given // segment, [self._kind.to_items(batch) for batch in batches]
        if size < self.fitted.ensemble.fewest_rows:
            return [Verdict(rows=given, reference=version, status="too_small")] * len(batches)
        with exact_arithmetic(self._device):
            rows, features, placed_groups, results = self._on_device(
                self.fitted.substitution(Batch.join(batches)), size
            )
        values, severe_fault_score, shifts = download(*results)
        calibrated = self.fitted.calibration.calibrate(RawStatistics(values, placed_groups), size)
        # Ranks stop at the edge of the reference. Beyond it, even a Cauchy tail thins as fast as this.
        neg_log_p, gross = calibrated.neg_log_p + severe_fault_score, severe_fault_score > 0
        p_values = np.exp(-neg_log_p).clip(P_FLOOR, 1)
        drift = p_values <= self.manifest.alpha
        suspect = drift | gross | (calibrated.evidence > 0)
        levels = self.fitted.mean_shift.levels(shifts, size)
        explanations = self._explainer(batches, rows, features, calibrated.components, placed_groups, suspect)
        return [
            Verdict(
                rows=given,
                reference=version,
                score=float(neg_log_p[i]) / math.log(10),
                p_value=float(p_values[i]),
                drift=bool(drift[i]),
                effect=float(calibrated.effect[i]),
                approximate=bool(calibrated.approximate),
                features=explanation.features,
                summary=explanation.summary,
                unusual_rows=explanation.unusual_rows,
                findings=explanation.findings,
                evidence=float(calibrated.evidence[i]),
                weight=calibrated.weight,
                gross=bool(gross[i]),
                levels=levels[i],
            )
            for i, explanation in enumerate(explanations)
        ]

    def save(self, folder: str | Path) -> None:
        """Write a manifest and a safetensors file into `folder`, replacing any reference there."""
        write_reference(Path(folder), self.manifest, self.fitted.to_bytes())


def load(folder: str | Path, device: str = "auto", *, flow: Callable | None = None) -> Reference:
    """Open a reference that `Reference.save` or `latentwatch fit` wrote. `flow` is your own, if it had one."""
    manifest = read_manifest(Path(folder))
    tensors = safetensors.torch.load(manifest.read_tensor_bytes(Path(folder)))
    return Reference(manifest, run_on_device(device, lambda on: FittedState.from_tensors(manifest, tensors, on, flow)))
