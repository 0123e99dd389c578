"""Choose which rows train the flow, and which are held out as the bank."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import maximum_filter1d

from latentwatch.core.errors import BadInput, option

_BLOCK_WINDOWS, _FEWEST_BLOCK_ROWS = 6, 1024
_FEWEST_BLOCKS = 12
_FEWEST_LONG_BLOCKS = 4  # This applies where twelve blocks would be too short to keep the two sides apart.
_FEWEST_DEPENDENT_ROWS = 100  # With 40 autocorrelated rows, over four times alpha of the healthy windows were flagged.
_UNRELATED = 0.1  # At this correlation, one row explains 1% of another.
_MAX_COLUMNS = 128  # The length of the dependence is measured on at most this many columns.
_MAX_TRAINING_ROWS = 50_000
_POPULAR = 20  # A row with more copies than this is a common value of the data, and not an accident of the file.


@dataclass(frozen=True, slots=True, kw_only=True)
class Split:
    """Say where each row of the reference goes.

    Attributes:
        in_bank: A mask of the bank's rows.
        in_training: A mask of the training rows.
        near_bank: A mask of the training rows that resemble their neighbours in the bank. No model may see them.
        blocks: Each row's block, counted from 1. It is negative outside the bank.
        block_rows: The number of contiguous rows in a block.
        dependent: Whether the rows are autocorrelated, so that they were split in blocks.
        mean_multiplicity: How often a typical row of the bank occurs in it.
    """

    in_bank: np.ndarray
    in_training: np.ndarray
    near_bank: np.ndarray
    blocks: np.ndarray
    block_rows: int
    dependent: bool
    mean_multiplicity: float


def usual_block_rows(window: int) -> int:
    """Return the length of the blocks into which a long reference in time order is split."""
    return max(_BLOCK_WINDOWS * window, _FEWEST_BLOCK_ROWS)


def split_rows(
    values: np.ndarray,
    hashes: np.ndarray,
    window: int,
    rng: np.random.Generator,
    *,
    dependent: bool,
    trained: bool,
    wide: bool,
) -> Split:
    """Split the rows into training rows and the bank. If nothing is `trained`, every row is in both.

    `values`, of shape (columns, rows), are used to make the two sides alike. A model of `wide` rows partly memorises
    them and their neighbours in time, so the bank's neighbours are not used for training.
    """
    rows = len(hashes)
    near_bank = np.zeros(rows, bool)
    _, first, which, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    # Where most rows are popular the data are discrete, and repeats are as common in traffic as here.
    accidental = (counts[which] <= _POPULAR) & (len(counts) > rows / 4 or (counts <= _POPULAR).mean() > 0.99)
    if dependent:
        margin = _dependence_length(values) if wide else 0
        if rows < _FEWEST_DEPENDENT_ROWS and margin > 1:
            advice = option("order", "shuffle") + " if rows arrive independently"
            raise BadInput(
                f"neighbouring rows resemble each other, so these {rows} are too few to show what healthy traffic is "
                f"like; give at least {_FEWEST_DEPENDENT_ROWS} (segments, for a signal), or " + advice
            )
        fewest_blocks = max(_FEWEST_LONG_BLOCKS, min(_FEWEST_BLOCKS, rows // max(1, 4 * margin)))
        block_rows = max(2, min(max(usual_block_rows(window), 4 * margin), rows // fewest_blocks))
        count = rows // block_rows // 2 * 2
        blocks = np.arange(rows) * count // rows
        in_bank = _balanced_halves(values, blocks, count, rng)[blocks]
        near_bank = ~in_bank & maximum_filter1d(in_bank, 2 * min(margin, block_rows // 3) + 1)
    else:
        block_rows, blocks = 1, rng.permutation(rows)
        in_bank = blocks >= min(rows // 2, _MAX_TRAINING_ROWS)
        # Copies of a row stay on one side, or the bank would hold rows that the flow has seen.
        together = np.where(accidental, in_bank[first[which]], in_bank)
        in_bank = together if 0.3 < together.mean() < max(0.7, in_bank.mean() + 0.1) else in_bank
        blocks = blocks[first[which]] % 1024
    in_training = ~in_bank
    if not trained:
        in_bank = in_training = np.ones(rows, bool)
    repeats = np.bincount(which[in_bank], minlength=len(counts))[which][in_bank & accidental]
    return Split(
        in_bank=in_bank,
        in_training=in_training,
        near_bank=near_bank,
        blocks=np.where(in_bank, blocks + 1, -blocks - 1),
        block_rows=block_rows if trained else rows,
        dependent=dependent,
        mean_multiplicity=1.0 if dependent or not len(repeats) else float(repeats.mean()),
    )


def _dependence_length(values: np.ndarray) -> int:
    """Return the first lag at which rows are unrelated, by the mean autocorrelation of the columns."""
    rows, series = values.shape[1], values[:: -(-len(values) // _MAX_COLUMNS)].clip(-3, 3)
    spectrum = np.fft.rfft(series - series.mean(1, keepdims=True), 2 * rows)
    covariance = np.fft.irfft(np.square(np.abs(spectrum)).sum(0))[:rows]
    return int(np.argmax(covariance <= _UNRELATED * covariance[0]))


def _balanced_halves(values: np.ndarray, blocks: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Choose one block of each pair for the bank, so that both sides have about the same means.

    Strict alternation could give the bank every summer and the flow every winter.
    """
    means = np.add.reduceat(values.clip(-3, 3), np.searchsorted(blocks, np.arange(count)), axis=1)
    signs = rng.choice([-1, 1], (64, count // 2))
    best = signs[np.square(signs @ (means[:, ::2] - means[:, 1::2]).T).sum(1).argmin()]
    return np.stack([best > 0, best < 0], 1).ravel()
