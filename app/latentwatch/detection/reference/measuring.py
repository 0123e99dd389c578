"""Do the device's work for windows of one size: on a CPU by a recorded program, and otherwise by calls to torch."""

import logging
from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from torch import Tensor

from latentwatch.compute.programs import Program, Unrecordable
from latentwatch.compute.threads import keep_freed_memory
from latentwatch.compute.transfers import download, exact_arithmetic
from latentwatch.data.schema import Batch
from latentwatch.detection.detectors.ensemble import PlacedGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.reference.state import FittedState

log = logging.getLogger(__name__)

# These were chosen by timing, and affect only the speed.
_ROWS_TOGETHER = 1024  # A program takes several windows at once, up to this many rows.
_MOST_RECORDED_ROWS = 4096  # In a larger window the calls to torch hardly count.
_WINDOWS_BEFORE_RECORDING = 64  # Windows of an unusual size have then cost about as much as recording them does.
_OTHER_SIZES = 8  # The most unusual sizes that get programs. If sizes vary more, recording would never pay.
_MIN_CELLS_TO_KEEP_MEMORY = 1 << 16  # Just below this, counting page faults showed no gain from `keep_freed_memory`.


class Measurements(NamedTuple):
    """Hold what was measured of some windows. The first axis of each array is the windows.

    Attributes:
        statistics: The raw statistics, with one column for each component.
        gross_fault_score: How far most rows lie beyond the reference, or 0.
        shifts: The shift of each column's mean.
        outlier_scores: How unusual each row is.
        hashes: The hash of each row.
    """

    statistics: np.ndarray
    gross_fault_score: np.ndarray
    shifts: np.ndarray
    outlier_scores: np.ndarray
    hashes: np.ndarray


Pending = Callable[[], Measurements]  # It waits for the device.


class Measurer:
    """Measure windows with the statistics of one reference."""

    def __init__(self, fitted: FittedState, window: int, row_cells: int) -> None:
        self._fitted, self._row_cells = fitted, row_cells
        preprocessor = fitted.preprocessor
        self._device = preprocessor.device
        # Images and a user's flow spend their time in a few large calls.
        self._is_recordable = self._device.type == "cpu" and not preprocessor.kind.grid and fitted.flow_inputs != "raw"
        self._seen: Counter[int] = Counter()
        self._recorded_sizes = {window}
        self._program = cache(self._record)

    def __call__(self, items: Batch, size: int) -> tuple[Pending, list[PlacedGroup]]:
        """Start to measure a batch that consists of windows of `size` items."""
        with exact_arithmetic(self._device):
            if self._is_worth_recording(size, len(items) // size):
                try:
                    return self._by_programs(items, size)
                except Unrecordable as reason:
                    log.debug("This reference is scored without a program, because %s.", reason)
                    self._is_recordable = False
            results, placed_groups = self.on_device(self.prepare(items, size))
        return lambda: Measurements(*download(*results)), placed_groups

    def delay_recording(self) -> None:
        """Record the reference's own window size only once it has recurred, as any other size is."""
        self._recorded_sizes.clear()

    def windows_in_chunk(self, rows: int, size: int) -> int:
        """Return how many windows of `size` make a chunk of about `rows`, with none left over from the programs."""
        together = max(1, _ROWS_TOGETHER // size) if self._is_recordable else 1
        return max(1, round(rows / (size * together))) * together

    def prepare(self, items: Batch, size: int) -> PreparedRows:
        """Put the items on the device, standardised and ranked."""
        self._keep_memory(len(items))
        return self._fitted.preprocessor(items, size)

    def latents(self, rows: PreparedRows) -> Latents:
        """Pass prepared rows through the flow."""
        return Latents.of(self._fitted.flow, self._fitted.preprocessor.flow_inputs(rows, self._fitted.flow_inputs))

    def on_device(self, rows: PreparedRows) -> tuple[list[Tensor], list[PlacedGroup]]:
        """Return the fields of `Measurements` as tensors. Nothing is read back, so a GPU never waits."""
        fitted, ensemble = self._fitted, self._fitted.ensemble
        features = ensemble.row_features(rows, self.latents(rows))
        statistics, placed_groups = ensemble.raw_statistics(features)
        gross_fault_score = ensemble.gross_fault_score(features, fitted.calibration.support_threshold(rows.window))
        of_rows = ensemble.outlier_score(features), rows.hashes.view(-1, rows.window)
        return [statistics, gross_fault_score, fitted.mean_shift.shifts(rows), *of_rows], placed_groups

    def _keep_memory(self, rows: int) -> None:
        if rows * self._row_cells >= _MIN_CELLS_TO_KEEP_MEMORY and self._device.type == "cpu":
            keep_freed_memory()

    def _is_worth_recording(self, size: int, windows: int) -> bool:
        if not self._is_recordable or size > _MOST_RECORDED_ROWS:
            return False
        if size not in self._recorded_sizes and len(self._recorded_sizes) <= _OTHER_SIZES:
            self._seen[size] += windows
            if self._seen[size] >= _WINDOWS_BEFORE_RECORDING:
                self._recorded_sizes.add(size)
        return size in self._recorded_sizes

    def _by_programs(self, items: Batch, size: int) -> tuple[Pending, list[PlacedGroup]]:
        preprocessor, start, parts = self._fitted.preprocessor, 0, []
        numbers, codes = preprocessor.kind.numeric_columns(items), preprocessor.codes(items)
        for rows in max(1, _ROWS_TOGETHER // size) * size, size:
            while start + rows <= len(items):
                program, placed_groups = self._program(size, rows, numbers.dtype)
                parts.append(program(numbers[start : start + rows], codes[:, start : start + rows]))
                start += rows
        measured = Measurements(*(parts[0] if len(parts) == 1 else map(np.concatenate, zip(*parts, strict=True))))
        return lambda: measured, placed_groups

    def _record(self, size: int, rows: int, dtype: np.dtype) -> tuple[Program, list[PlacedGroup]]:
        preprocessor = self._fitted.preprocessor
        placed_groups: list[PlacedGroup] = []
        numbers = np.zeros((rows, preprocessor.numeric), dtype)
        codes = np.zeros((len(preprocessor.category_codes), rows), np.int64)

        def measure(numbers_in: Tensor, codes_in: Tensor) -> list[Tensor]:
            results, placed_groups[:] = self.on_device(preprocessor.prepare(numbers_in, codes_in, None, numbers, size))
            return results

        self._keep_memory(rows)
        return Program(measure, [numbers, codes]), placed_groups
