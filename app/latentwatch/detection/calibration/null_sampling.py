"""Healthy windows, drawn from the bank, on a grid of sizes."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch

from latentwatch.compute.transfers import upload
from latentwatch.core.errors import BadInput
from latentwatch.core.results import MIN_WINDOW
from latentwatch.detection.calibration.null_tables import Calibration, Null
from latentwatch.detection.calibration.split import Split
from latentwatch.detection.detectors.base import Statistic
from latentwatch.detection.detectors.ensemble import Ensemble, RawStatistics, RowFeatures
from latentwatch.flows.training import Progress

_SMALL_SIZES = 2, 3, 4, 6, 8, 12
_SETTLED_SIZE = 2048  # with independent rows, larger windows have the same null
_WINDOWS = 1000
_ROWS = 300_000  # at most, over all the windows of one size
_FEWEST_WINDOWS = 300
_EFFORT_AT_OWN_SIZE = 3
_CHUNK_CELLS = 1 << 22  # of measurements: what the cache holds


def stored_by_row(features: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    """The same tensors, with each row's figures side by side in memory, which makes drawing rows far quicker."""
    return tuple(tensor.T.contiguous().T for tensor in features)


def fit_calibration(
    ensemble: Ensemble,
    bank: RowFeatures,
    measure_all_rows: Callable[[list[Statistic]], RowFeatures],
    split: Split,
    window: int,
    rng: np.random.Generator,
    progress: Progress,
) -> Calibration:
    """Draw the null of each window size.

    `bank` holds each part's measurements of the bank's rows, with shape (k, bank rows). `measure_all_rows` gives the
    same for the whole reference, for parts that compare with all of it.
    """
    n, ensemble = (
        ensemble.bank_rows,
        replace(ensemble, statistics=[statistic.for_null() for statistic in ensemble.statistics]),
    )
    largest = max(2, min(n // 8, split.block_rows) if split.dependent else _SETTLED_SIZE)
    fewest = ensemble.fewest_rows
    if min(window, largest, n // 4) < fewest > MIN_WINDOW:
        raise BadInput(
            f"on {ensemble.width:,} latents this detector needs windows of {fewest:,} rows or more, and a reference of "
            f"{'many' if split.dependent else 'eight'} such windows; klod-mean and the others take any size"
        )
    grid = {size for size in (*_SMALL_SIZES, *(1 << power for power in range(4, 24)), window, fewest) if size >= fewest}
    sizes = sorted({size for size in grid if size < largest * 0.8 or size == window <= largest} | {largest})
    plan = {size: min(_WINDOWS, max(_FEWEST_WINDOWS, _ROWS // size)) for size in sizes}
    plan[min(window, largest)] *= _EFFORT_AT_OWN_SIZE
    if split.dependent:  # windows that overlap more than this add nothing
        plan = {size: min(count, n - size + 1, 16 * n // size) for size, count in plan.items()}

    # The bank differs from the whole reference by chance, in another way in each column. Scales that were fitted to
    # its windows would hide that difference from the null, but would not hide the errors that fresh rows reveal.
    compared = [
        statistic for statistic in ensemble.statistics if statistic.against_all_rows and not statistic.counts_events
    ]
    whole_panel, whole = replace(ensemble, statistics=compared, bank_rows=ensemble.rows), []
    if not split.dependent and n < ensemble.rows and compared[0].preprocessor.numeric:
        whole = measure_all_rows(compared)

    nulls, done, work = {}, 0, sum(size * count for size, count in plan.items())

    def advance(rows: int) -> None:
        nonlocal done
        progress((done := done + rows) / work)

    for size, count in plan.items():
        starts = _starts(n, size, count) if split.dependent else None
        windows = _random_windows(n, size, count, rng) if starts is None else starts[:, None] + np.arange(size)
        raw = _read(ensemble, bank, windows, advance, dependent=split.dependent)
        of_all_rows = None
        if whole:
            windows = _random_windows(ensemble.rows, size, count, rng)
            of_all_rows = _read(whole_panel, whole, windows, lambda rows: None, dependent=False)
        nulls[size] = Null.fit(raw, size, starts, n, of_all_rows)
    out_of_support = ensemble.out_of_support(
        [tuple(features[:, None] for features in statistic) for statistic in bank]
    )[0]
    return Calibration.of(
        nulls, raw.placed_groups, out_of_support.cpu().numpy(), split.mean_multiplicity, dependent=split.dependent
    )


def _read(
    ensemble: Ensemble, bank: RowFeatures, windows: np.ndarray, advance: Callable[[int], None], *, dependent: bool
) -> RawStatistics:
    """Read the `windows`, which hold row numbers of the bank, and adjust them to stand for windows of fresh rows."""
    n, size = ensemble.bank_rows, windows.shape[1]
    device, per_row = bank[0][0].device, sum(len(features) for statistic in bank for features in statistic)
    chunk_rows = min(4096, _CHUNK_CELLS // per_row) * (1 if device.type == "cpu" else 16)
    raw = []
    for some in upload(windows, device).split(max(1, chunk_rows // size)):
        drawn = [tuple(_take(features, some) for features in statistic) for statistic in bank]
        read, placed_groups = ensemble.raw_statistics(drawn, "stretch" if dependent else "urn")
        raw.append(read)
        advance(some.numel())
    values = torch.cat(raw).cpu().numpy()
    # Fresh rows fall between the bank's, which takes a KS distance half a step further than these reach.
    values *= 1 + 0.6 * (size * n / (size + n)) ** 0.5 / n
    if not dependent:
        values *= _shortfall(windows, n)[:, None]
    return RawStatistics(values, placed_groups)


def _shortfall(windows: np.ndarray, n: int) -> np.ndarray:
    """Return, for each sorted window, how many times smaller its sampling error is than the urn's mean; at least 1.

    The urn shows the bank's error through rows that it draws twice. That is right for one column. But a window with
    no such row lacks that error in all columns at once, whereas a fresh window has it in some of many.
    """
    size = windows.shape[1]
    position = np.arange(size)
    first_copy = np.maximum.accumulate(position * (windows != np.roll(windows, 1, axis=1)), axis=1)
    squared_counts = (2 * (position - first_copy) + 1).sum(1)
    variance, mean_variance = squared_counts / size**2 - 1 / n, (n - 1) * (n + size) / (size * n * (n + 1))
    return np.sqrt(mean_variance / variance.clip(mean_variance / 2, mean_variance))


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


def _take(features: torch.Tensor, windows: torch.Tensor) -> torch.Tensor:
    return features.T.index_select(0, windows.flatten()).T.contiguous().view(len(features), *windows.shape)
