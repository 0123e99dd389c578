"""Healthy windows, drawn from the bank, on a grid of sizes."""

import numpy as np
import torch

from latentwatch.errors import BadInput
from latentwatch.flows.training import Progress
from latentwatch.records import MIN_WINDOW
from latentwatch.reference.calibration import Calibration, Null
from latentwatch.reference.panel import Measured, Panel, Readings
from latentwatch.reference.split import Split
from latentwatch.reference.transfers import upload

_SMALL_SIZES = 2, 3, 4, 6, 8, 12
_SETTLED_SIZE = 2048  # with independent rows, larger windows have the same null
_WINDOWS = 1000
_ROWS = 300_000  # at most, over all the windows of one size
_FEWEST_WINDOWS = 300
_EFFORT_AT_OWN_SIZE = 3
_CHUNK_CELLS = 1 << 22  # of measurements: what the cache holds


def stored_by_row(measured: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """The same tensors, with each row's figures side by side in memory, which makes drawing rows far quicker."""
    return tuple(tensor.T.contiguous().T for tensor in measured)


def calibrate(
    panel: Panel, bank: Measured, split: Split, window: int, rng: np.random.Generator, progress: Progress
) -> Calibration:
    """`bank` holds each part's measurements of the bank's rows, with shape (k, bank rows)."""
    n = panel.bank_rows
    largest = max(2, min(n // 8, split.block_rows) if split.dependent else _SETTLED_SIZE)
    fewest = panel.fewest_rows
    if min(window, largest, n // 4) < fewest > MIN_WINDOW:
        raise BadInput(
            f"on {panel.width:,} latents this detector needs windows of {fewest:,} rows or more, and a reference of "
            f"{'many' if split.dependent else 'eight'} such windows; klod-mean and the others take any size"
        )
    grid = {size for size in (*_SMALL_SIZES, *(1 << power for power in range(4, 24)), window, fewest) if size >= fewest}
    sizes = sorted({size for size in grid if size < largest * 0.8 or size == window <= largest} | {largest})
    plan = {size: min(_WINDOWS, max(_FEWEST_WINDOWS, _ROWS // size)) for size in sizes}
    plan[min(window, largest)] *= _EFFORT_AT_OWN_SIZE
    if split.dependent:  # windows that overlap more than this add nothing
        plan = {size: min(count, n - size + 1, 16 * n // size) for size, count in plan.items()}

    device, per_row = bank[0][0].device, sum(len(measured) for part in bank for measured in part)
    chunk_rows = min(4096, _CHUNK_CELLS // per_row) * (1 if device.type == "cpu" else 16)
    nulls, done, work = {}, 0, sum(size * count for size, count in plan.items())
    for size, count in plan.items():
        if split.dependent:
            starts = _starts(n, size, count)
            windows = starts[:, None] + np.arange(size)
        else:
            starts, windows = None, _random_windows(n, size, count, rng)
        readings = []
        for some in upload(windows, device).split(max(1, chunk_rows // size)):
            drawn = [tuple(_take(measured, some) for measured in part) for part in bank]
            values, spans = panel.read(drawn, "stretch" if split.dependent else "urn")
            readings.append(values)
            progress((done := done + some.numel()) / work)
        # Fresh rows fall between the bank's, which takes a KS distance half a step further than these reach.
        between = 1 + 0.6 * (size * n / (size + n)) ** 0.5 / n
        together = Readings(between * torch.cat(readings).cpu().numpy(), spans)
        nulls[size] = Null.learn(together, size, starts, n)
    return Calibration.of(nulls, n, split.copies, dependent=split.dependent)


def _starts(n: int, size: int, count: int) -> np.ndarray:
    """Spread over the bank, in pairs that follow each other, to show how successive windows correlate."""
    first = np.linspace(0, n - 2 * size, (count + 1) // 2).astype(int)
    return np.unique(np.concatenate([first, first + size]))


def _random_windows(n: int, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Every multiset of rows is equally likely (Pólya's urn).

    That is how the ranks of fresh rows fall among the bank's, the bank's own error included, at any size.
    """
    distinct = np.stack([rng.choice(n + size - 1, size, replace=False, shuffle=False) for _ in range(count)])
    return np.sort(distinct) - np.arange(size)


def _take(measured: torch.Tensor, windows: torch.Tensor) -> torch.Tensor:
    return measured.T.index_select(0, windows.flatten()).T.contiguous().view(len(measured), *windows.shape)
