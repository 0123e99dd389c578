"""Test windows and single rows against a fitted reference, and save and load it."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from latentwatch.compute.devices import run_on_device
from latentwatch.compute.threads import on_every_core
from latentwatch.compute.transfers import exact_arithmetic
from latentwatch.core.errors import BadInput
from latentwatch.core.results import OWN_FLOW, Verdict
from latentwatch.data.manifest import Manifest, read_manifest
from latentwatch.data.reference_files import read_encoders, write_reference
from latentwatch.data.schema import Batch
from latentwatch.data.schema.from_records import read_ids
from latentwatch.data.schema.unreadable import is_unreadable
from latentwatch.data.sources import batch_from, is_record
from latentwatch.detection.detectors.ensemble import RawStatistics
from latentwatch.detection.explain.attribution import Explainer
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.reference.augmentation import AugmentationTest
from latentwatch.detection.reference.measuring import Measurer
from latentwatch.detection.reference.state import FittedState
from latentwatch.detection.reference.unreadable_files import judge_readable

P_FLOOR = 1e-12  # Chosen by hand. A smaller p-value would claim more than the calibration can show.

# These were chosen by hand, and affect only the speed. A chunk's cells are its rows × (columns + directions).
_CPU_CHUNK_CELLS, _GPU_CHUNK_CELLS = 1 << 21, 1 << 27  # About as many as a CPU's cache or a GPU's memory holds.
_MIN_CHUNK_ROWS = 2048  # Fewer rows are not worth another core.


class Reference:
    """A model of healthy rows, against which new rows are tested. `latentwatch.fit` and `latentwatch.load` make one.

    Attributes:
        manifest: The columns, the options and the sensitivity report.
        fitted: The tensors and the models. This attribute is internal.
        measurer: What measures windows on the device. It is internal too.
    """

    def __init__(self, manifest: Manifest, fitted: FittedState) -> None:
        self.manifest, self.fitted = manifest, fitted
        self._kind = fitted.preprocessor.kind
        self._explainer = Explainer(fitted.preprocessor, fitted.ensemble)
        self._device = fitted.preprocessor.device
        self._row_cells = self._kind.width + manifest.projections
        self.measurer = Measurer(fitted, manifest.window, self._row_cells)

    def __repr__(self) -> str:
        m = self.manifest
        return f"<Reference {m.version}: {m.rows:,} rows, detector {m.detector}, flow {m.flow}, window {m.window}>"

    def test(self, rows: Any, ids: Iterable[Any] | None = None) -> Verdict:
        """Test any number of rows as one window.

        Args:
            rows: A DataFrame, an array, a tensor, a list of records, or the path of a file.
            ids: One id for each row, which names it in `Verdict.unusual_rows`.
        """
        batch = batch_from(self.manifest.schema, rows)
        if ids is not None:
            batch = replace(batch, ids=read_ids(list(ids), len(batch)))
        return self.test_many([batch])[0]

    def test_many(self, windows: Iterable[Any]) -> list[Verdict]:
        """Test several windows in one batch, which is faster than one at a time, and return a verdict for each.

        Args:
            windows: A list of anything that `test` takes, or one array of shape (windows, rows, ...).
        """
        if isinstance(windows, str | Path) or hasattr(windows, "columns"):
            raise BadInput("test_many takes a list of windows; use test for a single one")
        batches, models = self._batches(windows), self.fitted.symptoms
        # Traffic that is busier than the reference is thinned to the reference's rate.
        strides = [models.main.thinning(batch) if models else 1 for batch in batches]
        thinned = [batch[::n] if n > 1 else batch for batch, n in zip(batches, strides, strict=True)]
        verdicts = judge_readable(self.manifest.schema, thinned, self._test_batches)
        verdicts = list(map(_for_all_rows, verdicts, batches, strides))
        return self.fitted.quality.add_to(verdicts, batches) if self.fitted.quality else verdicts

    def _test_batches(self, batches: list[Batch]) -> list[Verdict]:
        """Test windows of any sizes, in chunks of equal windows that are spread over the cores."""
        by_size = defaultdict(list)
        for position, batch in enumerate(batches):
            by_size[len(batch)].append(position)
        threads = torch.get_num_threads() if self._device.type == "cpu" and self.manifest.flow != OWN_FLOW else 1
        chunks = []
        for size, positions in by_size.items():
            rows = min(self._chunk_rows, max(_MIN_CHUNK_ROWS, size * len(positions) // threads))
            count = self.measurer.windows_in_chunk(rows, max(1, size // self._kind.rows_per_item))
            chunks += [positions[start : start + count] for start in range(0, len(positions), count)]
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
        """Return a conformal p-value for each row or segment: the share of healthy ones that are at least as unusual.

        Args:
            rows: Anything that `test` takes, or a single record.
            copies: For images only. Test each image by GOD2KS, on a batch of its shifted and mirrored copies.
        """
        schema, contents = self.manifest.schema, self.fitted.contents
        rows = [rows] if isinstance(rows, dict) and is_record(schema, rows) else rows
        if not len(items := self._kind.to_items(batch_from(schema, rows))):
            raise BadInput(f"there are too few rows: give at least {self._kind.rows_per_item:,}")
        with exact_arithmetic(self._device):
            if copies:
                p_values = self._augmentation_test(self.fitted.substitution(items))
            elif contents:
                p_values = contents.novelty(items, self._kind, self._row_p_values)
            else:
                p_values = self._row_p_values(items)
        return np.where(is_unreadable(schema, items), P_FLOOR, p_values) if schema.image else p_values

    def _row_p_values(self, items: Batch) -> np.ndarray:
        batch, fitted = self.fitted.substitution(items), self.fitted
        chunks = (batch[start : start + self._chunk_rows] for start in range(0, len(batch), self._chunk_rows))
        return np.concatenate([fitted.conformal(fitted.row_statistics, *self._encode(some, 1)) for some in chunks])

    @cached_property
    def _augmentation_test(self) -> AugmentationTest:
        if not self._kind.picture_shape:
            raise BadInput("only images have augmented copies; leave out copies=True")
        return AugmentationTest(
            self.fitted.held_out_images, lambda b: self._encode(b, 1)[1].values, self.manifest.projections
        )

    @cached_property
    def _chunk_rows(self) -> int:
        cells = _CPU_CHUNK_CELLS if self._device.type == "cpu" else _GPU_CHUNK_CELLS
        return cells // self._row_cells

    def _encode(self, batch: Batch, window: int) -> tuple[PreparedRows, Latents]:
        rows = self.measurer.prepare(batch, window)
        return rows, self.measurer.latents(rows)

    @torch.inference_mode()
    def _test_equal(self, windows: list[Batch]) -> list[Verdict]:
        """Test windows that all have the same number of rows."""
        given, version, segment = len(windows[0]), self.manifest.version, self._kind.rows_per_item
        size, batches = given // segment, [self._kind.to_items(window) for window in windows]
        if size < self.fitted.ensemble.fewest_rows:
            return [Verdict(rows=given, reference=version, status="too_small")] * len(batches)
        pending, placed_groups = self.measurer(self.fitted.substitution(Batch.join(batches)), size)
        # A GPU goes on working while the host measures the symptoms.
        symptoms = self.fitted.symptoms.measure(windows) if self.fitted.symptoms else [None] * len(windows)
        statistics, gross_fault_score, shifts, outlier_scores, hashes = pending()
        calibrated = self.fitted.calibration.calibrate(RawStatistics(statistics, placed_groups), size)
        # Ranks say nothing beyond the reference's range, so the distance beyond it is added. The p-value then falls no
        # faster than a Cauchy tail.
        neg_log_p, gross = calibrated.neg_log_p + gross_fault_score, gross_fault_score > 0
        p_values = np.maximum(np.exp(-neg_log_p), P_FLOOR)
        drift = p_values <= self.manifest.alpha
        suspect = drift | gross | (calibrated.evidence > 0)
        levels = self.fitted.mean_shift.levels(shifts, size)
        explanations = self._explainer(batches, outlier_scores, hashes, calibrated.components, placed_groups, suspect)
        verdicts = [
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
                symptoms=symptoms[i],
            )
            for i, explanation in enumerate(explanations)
        ]
        contents = self.fitted.contents
        return contents.complete(verdicts, batches, self._kind) if contents else verdicts

    def save(self, folder: str | Path) -> None:
        """Write a manifest and a safetensors file, and the file of each encoder.

        Args:
            folder: Where to write them. It is created if necessary, and a reference that is already there is replaced.
        """
        encoders = self.fitted.contents.files if self.fitted.contents else ()
        write_reference(Path(folder), self.manifest, self.fitted.to_bytes(), encoders=encoders)


def _for_all_rows(verdict: Verdict, window: Batch, stride: int) -> Verdict:
    """Turn the verdict on every `stride`-th row of a window into one that counts and numbers all of its rows."""
    if stride == 1:
        return verdict
    unusual = tuple(replace(one, row=one.row * stride) for one in verdict.unusual_rows)
    return replace(verdict, rows=len(window), unusual_rows=unusual)


def load(folder: str | Path, device: str = "auto", *, flow: Callable | None = None) -> Reference:
    """Open a reference that `Reference.save` or `latentwatch fit` wrote.

    Args:
        folder: The folder that holds its manifest and its tensors.
        device: "auto", "cpu", "cuda" or "cuda:N".
        flow: Your own flow, if the reference was fitted with one.

    Raises:
        BadReference: The reference is absent, damaged or from a newer release.
    """
    manifest = read_manifest(Path(folder))
    tensors = safetensors.torch.load(manifest.read_tensor_bytes(Path(folder)))
    encoders = read_encoders(manifest, Path(folder))
    fitted = run_on_device(device, lambda on: FittedState.from_tensors(manifest, tensors, on, flow, encoders))
    return Reference(manifest, fitted)
