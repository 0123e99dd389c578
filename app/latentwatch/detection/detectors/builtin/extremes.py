"""Detect one or two wild values in a window, as when a few rows arrive in another unit.

Ranks cannot say that a value is rarer than one in the reference's number of rows, and that is too little to flag a
window. So the tail is extrapolated, by peaks over a threshold (Pickands, 1975). The constants were chosen by trial on
the tuning sets of benchmarks/power.py.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.detection.detectors.base import FitContext, Statistic, StatisticGroup
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.stored import stored

_TAIL_SHARE, _FEWEST_TAIL_ROWS, _MOST_TAIL_ROWS = 0.01, 4, 50
# With these floors, a value just beyond the end of a bounded column is not wild.
_LEAST_COLUMN_SCALE, _LEAST_ROW_SCALE = 0.12, 0.3
_EXTRAPOLATED_NATS = 3.0  # No row counts as more than about 20 times rarer than the reference can show.
_USUAL_NATS = 2.0  # A row counts only if it is so rare that about one window in seven has such a row.


@dataclass(frozen=True)
class Extremes(Statistic):
    """Measure how rare each row's most extreme value is.

    The logarithms of the values are taken to have exponential tails, which allows for power laws in the values.

    Attributes:
        starts: Where each column's upper and lower tails start, with shape (2, columns, 1).
        scales: The mean distance beyond those starts, with the same shape.
        largest: The bank's largest row scores, in descending order. The tail of those scores starts at the last.
        bank_rows: The number of rows in the bank.
    """

    stored_as = "Extremes"
    starts: Tensor = stored("starts")
    scales: Tensor = stored("scales")
    largest: Tensor = stored("largest")
    bank_rows: Tensor = stored("bank_rows")
    against_all_rows = True
    counts_events = True

    @classmethod
    def supports(cls, preprocessor: Preprocessor) -> bool:
        """Leave out autocorrelated rows. Their extremes come in bursts, of which a reference holds too few."""
        return preprocessor.numeric > 0 and not preprocessor.autocorrelated

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        logs, bank_rows = _signed_logs(context.training), len(context.bank)
        tails = _largest(torch.stack([logs, -logs]), _TAIL_SHARE * logs.shape[1])
        starts = tails[..., -1:]
        scales = ((tails[..., :-1] - starts).mean(-1, keepdim=True).square() + _LEAST_COLUMN_SCALE**2).sqrt()
        blank = cls(context.preprocessor, starts, scales, torch.empty(0), logs.new_tensor(bank_rows))
        return replace(blank, largest=_largest(blank._scores(context.bank), min(_MOST_TAIL_ROWS, bank_rows**0.5 / 2)))

    def _scores(self, rows: PreparedRows) -> Tensor:
        """Return how far each row's most extreme value lies in its column's tail, in units of that tail's scale."""
        logs = _signed_logs(rows)
        above = (logs - self.starts[0]).div_(self.scales[0]).amax(0)
        return above.maximum(-logs.add_(self.starts[1]).div_(self.scales[1]).amin(0))

    def _tail_nats(self, rows: PreparedRows, *, in_bank: bool) -> tuple[Tensor]:
        """Return −log of the share of the tail that lies beyond each row, with shape (1, rows).

        The tail's scale is uncertain, so its exponential distribution becomes a Lomax distribution. A row of the bank
        is left out of that scale.
        """
        start, count = self.largest[-1], len(self.largest) - 1
        excess, total = (self._scores(rows) - start).clamp_min(0), (self.largest - start).sum()
        if in_bank:
            total, count = total - excess, count - 1
        return (count * (excess / total.clamp_min(count * _LEAST_ROW_SCALE)).log1p()[None],)

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return self._tail_nats(rows, in_bank=False)

    def bank_row_features(self, rows: PreparedRows, latents: Latents, blocks: np.ndarray) -> tuple[Tensor, ...]:
        return self._tail_nats(rows, in_bank=True)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        rows, at_start = features[0].shape[-1], (self.bank_rows / (len(self.largest) - 1)).log()
        neg_log_p = (at_start + features[0]).clamp_max(math.log(self.preprocessor.ranked.size) + _EXTRAPOLATED_NATS)
        nats = (neg_log_p - at_start.clamp_min(math.log(rows) + _USUAL_NATS)).clamp_min(0).sum(-1)
        return [StatisticGroup((2 * nats / rows).sqrt(), least_spread=1, fusion_offset=1.1)]


def _signed_logs(rows: PreparedRows) -> Tensor:
    """Return the signed logarithm of each standardised number. A missing number is at the median."""
    values = rows.values[: len(rows.missing)]
    return values.abs().add_(1).log_().copysign_(values).masked_fill_(rows.missing, 0)


def _largest(values: Tensor, count: float) -> Tensor:
    """Return about `count` of the largest values along the last axis, and then the next one."""
    return values.topk(min(values.shape[-1], max(_FEWEST_TAIL_ROWS, int(count)) + 1)).values
