"""Each numeric column's level in a window, for the alarm rule to follow from one window to the next.

One window of dependent rows says little, and its verdict forgets which way each column leaned. A small shift
that lasts shows only as the same lean, again and again.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from latentwatch.records import Levels
from latentwatch.reference.encoding import Encoder, Rows

_MAX_COLUMNS = 256
_FEWEST_RUNS = 8
_FEWEST_INDEPENDENT_ROWS = 30  # with fewer, the reference has not seen how far a healthy level wanders
_STANDARD_ERRORS = 3.0


@dataclass(frozen=True)
class Leveller:
    encoder: Encoder
    columns: Tensor
    variance: Tensor  # in the long run: the variance of a mean of many rows, times their number
    error: Tensor  # how far the reference's own level may be off

    @classmethod
    def learn(cls, encoder: Encoder, copies: float) -> Self:
        ranked, followed = encoder.ranked, encoder.numeric if encoder.numeric <= _MAX_COLUMNS else 0
        below, upto = ranked.rank(encoder.scaling.values)
        levels, rows = _level((below + upto)[:followed].double(), ranked.size), ranked.size
        variance, run = levels.square().mean(1), 2
        while encoder.bursty and run <= rows // _FEWEST_RUNS:
            means = levels[:, : rows // run * run].unflatten(1, (rows // run, run)).mean(2)
            variance, run = variance.maximum(run * means.square().mean(1)), 2 * run
        settled = (variance > 0) & (variance * _FEWEST_INDEPENDENT_ROWS < rows * levels.square().mean(1))
        variance = variance[settled]
        return cls(encoder, settled.nonzero()[:, 0], variance, _STANDARD_ERRORS * (copies * variance / rows).sqrt())

    @cached_property
    def _constants(self) -> tuple[tuple[str, ...], tuple[float, ...]]:
        return tuple(self.encoder.names[column] for column in self.columns.tolist()), tuple(self.error.tolist())

    def __call__(self, rows: Rows) -> list[Levels]:
        doubled = (rows.below + rows.upto)[self.columns].unflatten(1, (len(rows) // rows.window, rows.window))
        shifts = _level(doubled.sum(2, dtype=torch.float32) / rows.window, self.encoder.ranked.size)
        (names, errors), noise = self._constants, tuple((self.variance / rows.window).sqrt().tolist())
        return [Levels(names, tuple(shift), noise, errors) for shift in shifts.T.tolist()]


def _level(doubled_ranks: Tensor, size: int) -> Tensor:
    """Ranks with mean 0 and variance 1, whose mean moves by about δ for a small shift of δ standard deviations."""
    return (doubled_ranks / (2 * size) - 0.5) * 12**0.5
