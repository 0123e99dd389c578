"""Sample the null: draw healthy windows from the bank, on a grid of window sizes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

import numpy as np
import torch

from latentwatch.compute.drawn_rows import DrawnRows, Draws, NeedsCopies, copy_rows
from latentwatch.compute.transfers import upload
from latentwatch.core.errors import BadInput, option
from latentwatch.core.results import MIN_WINDOW
from latentwatch.detection.calibration.null_tables import Calibration, Null
from latentwatch.detection.calibration.split import Split
from latentwatch.detection.detectors.base import Statistic
from latentwatch.detection.detectors.ensemble import Ensemble, RawStatistics, RowFeatures
from latentwatch.flows.training import Progress

_SMALL_SIZES = 2, 3, 4, 6, 8, 12
_SETTLED_SIZE = 2048  # With independent rows, larger windows have the same null.
_WINDOWS = 1000
_ROWS = 300_000  # All the windows of one size have about this many rows at most.
_FEWEST_WINDOWS = 300
_EFFORT_AT_OWN_SIZE = 3
_CHUNK_CELLS = 1 << 22  # About this many row features fit the processor's cache.

_Source = Literal["block", "urn"]


def fit_calibration(
    ensemble: Ensemble,
    bank: RowFeatures,
    measure_all_rows: Callable[[list[Statistic]], RowFeatures],
    split: Split,
    window: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Calibration:
    """Sample the null of each window size, and return the tables that turn raw statistics into p-values.

    Args:
        ensemble: The fitted statistics.
        bank: Each statistic's row features of the bank, with shape (k, bank rows).
        measure_all_rows: A function that gives the same for the whole reference, for statistics that compare with it.
        split: How the reference was split.
        window: The usual window size, whose null gets more samples.
        rng: The source of randomness.
        progress: A function that is called with the share of the work that is done.
    """
    ensemble = replace(ensemble, statistics=[statistic.for_null() for statistic in ensemble.statistics])
    n, fewest = ensemble.bank_rows, ensemble.fewest_rows
    largest = max(2, min(n // 8, split.block_rows) if split.dependent else _SETTLED_SIZE)
    if min(window, largest, n // 4) < fewest > MIN_WINDOW:
        advice = "give more rows and a larger window, or " + option("detector", "klod-mean") + ", which takes any size"
        raise BadInput(
            f"on {ensemble.width:,} latents this detector needs windows of {fewest:,} rows or more, and a reference of "
            f"about {(16 if split.dependent else 8) * fewest:,} rows; " + advice
        )
    grid = {size for size in (*_SMALL_SIZES, *(1 << power for power in range(4, 24)), window, fewest) if size >= fewest}
    sizes = sorted({size for size in grid if size < largest * 0.8 or size == window <= largest} | {largest})
    plan = {size: min(_WINDOWS, max(_FEWEST_WINDOWS, _ROWS // size)) for size in sizes}
    plan[min(window, largest)] *= _EFFORT_AT_OWN_SIZE
    if split.dependent:  # Windows that overlap more than this add nothing.
        plan = {size: min(count, n - size + 1, 16 * n // size) for size, count in plan.items()}

    # The bank differs from the whole reference by chance, in another way in each column. Scales that were fitted to
    # its windows would hide that difference from the null, but would not hide the errors that fresh rows reveal.
    compared = [one for one in ensemble.statistics if one.against_all_rows and not one.counts_events]
    whole_ensemble, whole = replace(ensemble, statistics=compared, bank_rows=ensemble.rows), []
    if not split.dependent and n < ensemble.rows and ensemble.preprocessor.numeric:
        whole = _contiguous(measure_all_rows(compared))

    bank, nulls = _contiguous(bank), {}
    for size, count in plan.items():
        starts = _starts(n, size, count) if split.dependent else None
        windows = _random_windows(n, size, count, rng) if starts is None else starts[:, None] + np.arange(size)
        raw = _measure(ensemble, bank, windows, dependent=split.dependent)
        of_all_rows = None
        if whole:
            windows = _random_windows(ensemble.rows, size, count, rng)
            of_all_rows = _measure(whole_ensemble, whole, windows, dependent=False)
        nulls[size] = Null.fit(raw, size, starts, n, of_all_rows)
        progress(len(nulls) / len(plan))
    out_of_support = ensemble.out_of_support([tuple(tensor[:, None] for tensor in tensors) for tensors in bank])[0]
    return Calibration.of(nulls, raw.placed_groups, out_of_support.cpu().numpy(), split)


def _contiguous(features: RowFeatures) -> RowFeatures:
    return [tuple(tensor.contiguous() for tensor in tensors) for tensors in features]


def _measure(ensemble: Ensemble, bank: RowFeatures, windows: np.ndarray, *, dependent: bool) -> RawStatistics:
    """Return the raw statistics of `windows`, which hold row numbers of the bank, adjusted to stand for fresh rows."""
    n, size = ensemble.bank_rows, windows.shape[1]
    draws = Draws(upload(windows, bank[0][0].device), n)
    source: _Source = "block" if dependent else "urn"
    placed_groups = ensemble.raw_statistics([_copies(tensors, draws.windows[:1]) for tensors in bank], source)[1]
    raw = [
        _measure_one(replace(ensemble, statistics=[statistic]), tensors, draws, source)
        for statistic, tensors in zip(ensemble.statistics, bank, strict=True)
        if any(placed.statistic is type(statistic) for placed in placed_groups)
    ]
    values = torch.cat([some.T for some in raw]).T.cpu().numpy()  # The null is fitted along each component.
    # Fresh rows fall between the bank's rows, so their KS distance is about half a step larger than for drawn rows.
    values *= 1 + 0.6 * (size * n / (size + n)) ** 0.5 / n
    if not dependent:
        values *= _shortfall(windows, n)[:, None]
    return RawStatistics(values, placed_groups)


def _measure_one(alone: Ensemble, tensors: tuple[torch.Tensor, ...], draws: Draws, source: _Source) -> torch.Tensor:
    """Return the raw statistics of an ensemble of one statistic. The windows' rows are copied only if they must be."""
    if tensors[0].is_cpu and draws.windows.numel() > draws.rows:
        with suppress(NeedsCopies):
            return alone.raw_statistics([tuple(DrawnRows(features, draws) for features in tensors)], source)[0]
    chunk_rows = min(4096, _CHUNK_CELLS // sum(map(len, tensors))) * (1 if tensors[0].is_cpu else 16)
    chunks = draws.windows.split(max(1, chunk_rows // draws.windows.shape[1]))
    return torch.cat([alone.raw_statistics([_copies(tensors, some)], source)[0] for some in chunks])


def _copies(tensors: tuple[torch.Tensor, ...], windows: torch.Tensor) -> tuple[torch.Tensor, ...]:
    return tuple(copy_rows(features, windows) for features in tensors)


def _shortfall(windows: np.ndarray, n: int) -> np.ndarray:
    """Return a factor of at least 1 for each sorted window: the urn's mean sampling error divided by its own.

    The urn imitates the bank's sampling error by drawing some rows twice. That is right for one column. But a window
    with no repeated row lacks that error in all columns at once, whereas a fresh window has it in some of them.
    """
    size = windows.shape[1]
    position = np.arange(size)
    first_copy = np.maximum.accumulate(position * (windows != np.roll(windows, 1, axis=1)), axis=1)
    squared_counts = (2 * (position - first_copy) + 1).sum(1)
    variance, mean_variance = squared_counts / size**2 - 1 / n, (n - 1) * (n + size) / (size * n * (n + 1))
    return np.sqrt(mean_variance / variance.clip(mean_variance / 2, mean_variance))


def _starts(n: int, size: int, count: int) -> np.ndarray:
    """Return the starts of contiguous windows. They come in successive pairs, to show how windows correlate."""
    first = np.linspace(0, n - 2 * size, (count + 1) // 2).astype(int)
    return np.unique(np.concatenate([first, first + size]))


def _random_windows(n: int, size: int, count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw windows in which every multiset of rows is equally likely (Pólya's urn).

    That is how the ranks of fresh rows fall among the bank's, with the bank's own error included, at any size.
    """
    distinct = np.stack([rng.choice(n + size - 1, size, replace=False, shuffle=False) for _ in range(count)])
    return np.sort(distinct) - np.arange(size)
