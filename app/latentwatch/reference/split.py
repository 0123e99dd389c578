"""Which rows train the flow, and which are held out as the bank."""

from dataclasses import dataclass

import numpy as np

_BLOCK_WINDOWS = 6
_FEWEST_BLOCKS = 12
_MAX_TRAINING_ROWS = 50_000
_POPULAR = 20  # copies, above which a row is a value of the data and no accident of the file


@dataclass(frozen=True, slots=True, kw_only=True)
class Split:
    in_bank: np.ndarray
    in_training: np.ndarray
    blocks: np.ndarray  # each row's stretch, counted from 1; negative outside the bank
    block_rows: int
    dependent: bool
    copies: float  # how often a typical row of the bank occurs in it


def split_rows(
    values: np.ndarray,
    hashes: np.ndarray,
    window: int,
    rng: np.random.Generator,
    *,
    dependent: bool,
    trained: bool,
) -> Split:
    """`values`, (columns, rows), only serve to make the two sides alike. Untrained, every row is in both."""
    rows = len(hashes)
    _, first, which, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    # Where most rows are popular the data are discrete, and repeats are as common in traffic as here.
    accidental = (counts[which] <= _POPULAR) & (len(counts) > rows / 4 or (counts <= _POPULAR).mean() > 0.99)
    if dependent:
        block_rows = max(2, min(max(_BLOCK_WINDOWS * window, 1024), rows // _FEWEST_BLOCKS))
        count = rows // block_rows // 2 * 2
        blocks = np.arange(rows) * count // rows
        in_bank = _balanced_halves(values, blocks, count, rng)[blocks]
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
        blocks=np.where(in_bank, blocks + 1, -blocks - 1),
        block_rows=block_rows if trained else rows,
        dependent=dependent,
        copies=1.0 if dependent or not len(repeats) else float(repeats.mean()),
    )


def _balanced_halves(values: np.ndarray, blocks: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """One block of each pair. Strict alternation could give the bank every summer and the flow every winter."""
    means = np.add.reduceat(values.clip(-3, 3), np.searchsorted(blocks, np.arange(count)), axis=1)
    signs = rng.choice([-1, 1], (64, count // 2))
    best = signs[np.square(signs @ (means[:, ::2] - means[:, 1::2]).T).sum(1).argmin()]
    return np.stack([best > 0, best < 0], 1).ravel()
