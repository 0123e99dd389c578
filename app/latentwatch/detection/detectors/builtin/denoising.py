"""Detect values that are slightly off, given the rest of their row.

A small network learns to find noise that was added to the training rows. Its output is then proportional to the
gradient of the smoothed log density (Vincent, 2011). The mean of that gradient in a column is the locally most powerful
test of a shift in that column, also where the relations between the columns are curved.

The constants were chosen by trial on the tuning sets of benchmarks/power.py.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.ndimage import gaussian_filter1d
from torch import Tensor, nn

from latentwatch.compute.matmul import dense
from latentwatch.detection.detectors.base import ColumnAttribution, FitContext, Statistic, StatisticGroup
from latentwatch.detection.detectors.builtin.conditionals import Conditionals
from latentwatch.detection.detectors.builtin.novelty import Novelty
from latentwatch.detection.detectors.builtin.terms import indicators
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.rank_scores import RankedBank, broad_excess
from latentwatch.detection.preprocessing.stored import stored
from latentwatch.flows.training import Schedule, Trainer, hold_out, in_chunks

_NOISE = 0.12  # In standard deviations of a column.
_HIDDEN = 96
_MOST_STEPS, _ROWS_PER_STEP = 1000, 3  # With few training rows, more steps only memorise them.
_RIDGE = 0.1
_REACH, _CELLS = 8, 64  # Values are clipped to this many standard deviations, each of which has this many table cells.
_SMOOTHING_CELLS = 4

_LARGEST_SCORE = 3.5  # With this cap in standard deviations, and the floor below, no single row can dominate a window.
_LEAST_SPREAD = 0.05


class _Network(nn.Module):
    """Train the network. A training row holds the numbers, and then the indicators of the categories."""

    def __init__(self, rows: Tensor, table: Tensor, generator: torch.Generator) -> None:
        super().__init__()
        self.table, self.generator = table, generator
        self.schedule = Schedule(steps=min(_MOST_STEPS, 50 + len(rows) // _ROWS_PER_STEP), rate=1e-2, check_every=100)
        # The network learns tight relations much sooner from whitened terms.
        terms = _terms(self._with_noise(rows, generator)[0], table)
        variances, axes = torch.linalg.eigh(terms.T.double().cov())
        self.mean, self.whitening = terms.mean(0), ((axes * (variances + _RIDGE).rsqrt()) @ axes.T).float()

        def layer(*shape: int, spread: float) -> nn.Parameter:
            return nn.Parameter((spread * torch.randn(shape, generator=generator)).to(rows.device))

        width = terms.shape[1]
        self.first, self.first_bias = layer(_HIDDEN, width, spread=0.6 * width**-0.5), layer(_HIDDEN, spread=0.1)
        self.second = layer(_HIDDEN, _HIDDEN, spread=0.6 * _HIDDEN**-0.5)
        self.last, self.direct = layer(len(table), _HIDDEN, spread=0), layer(len(table), width, spread=0)

    def _with_noise(self, rows: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        noise = torch.randn((len(rows), len(self.table)), generator=generator).to(rows.device)
        return rows + nn.functional.pad(_NOISE * noise, (0, rows.shape[1] - len(self.table))), noise

    def weights(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Return the weights in the form that `_find_noise` takes, with the whitening multiplied into them."""
        first, direct = self.first @ self.whitening, self.direct @ self.whitening
        return self.table, self.mean, first, self.first_bias, self.second, self.last, direct

    def loss(self, rows: Tensor) -> Tensor:
        """Return each row's squared error. Held-out rows get the same noise each time, so that their losses compare."""
        generator = self.generator if torch.is_grad_enabled() else torch.Generator().manual_seed(0)
        noisy, noise = self._with_noise(rows, generator)
        return (_find_noise(noisy, *self.weights()) - noise).square().mean(1)


def _find_noise(rows: Tensor, *weights: Tensor) -> Tensor:
    """Return the noise that the network finds in each number, with shape (rows, numeric columns)."""
    table, mean, first, bias, second, last, direct = weights
    terms = _terms(rows, table) - mean
    hidden = nn.functional.silu(dense(terms, first, bias))
    return dense(hidden + nn.functional.silu(dense(hidden, second)), last) + dense(terms, direct)


def _terms(rows: Tensor, table: Tensor) -> Tensor:
    """Return the numbers, their smoothed normal scores and the indicators, with shape (rows, terms)."""
    numbers = rows[:, : len(table)].clamp(-_REACH, _REACH)
    scores = table.T.gather(0, (numbers * _CELLS + (_REACH * _CELLS + 0.5)).long())
    return torch.cat([numbers, scores, rows[:, len(table) :]], 1)


def _score_table(preprocessor: Preprocessor, training: PreparedRows) -> Tensor:
    """Return each numeric column's smoothed normal score on a grid of values, with shape (columns, cells)."""
    grid = torch.linspace(-_REACH, _REACH, 2 * _REACH * _CELLS + 1, device=preprocessor.device)
    ranked = RankedBank(training.values[: preprocessor.numeric].contiguous())
    scores = ranked.normal_scores(*ranked.rank(grid.repeat(preprocessor.numeric, 1)))
    return torch.from_numpy(gaussian_filter1d(scores.cpu().numpy(), _SMOOTHING_CELLS, mode="nearest")).to(scores)


def _inputs(preprocessor: Preprocessor, rows: PreparedRows) -> Tensor:
    """Return the rows as the network takes them. A missing number is replaced by the median."""
    numbers = rows.values[: preprocessor.numeric].masked_fill(rows.missing, 0)
    return torch.cat([numbers, indicators(preprocessor, rows)]).T


@dataclass(frozen=True)
class Denoising(Statistic):
    """Measure the mean of the noise that is found in each numeric column, and the amount of noise in each row.

    Attributes:
        centre: The mean of the noise that is found in the bank, with shape (numeric columns, 1).
        spread: Its standard deviation, with the same shape.
        usual: The bank's mean after that noise is standardised and capped, with the same shape.
        bank: The squared length of the noise in each of the bank's rows, with shape (1, bank rows).

    The other fields are the network's weights.
    """

    stored_as = "Denoising"
    table: Tensor = stored("table")
    mean: Tensor = stored("mean")
    first: Tensor = stored("first")
    bias: Tensor = stored("bias")
    second: Tensor = stored("second")
    last: Tensor = stored("last")
    direct: Tensor = stored("direct")
    centre: Tensor = stored("centre")
    spread: Tensor = stored("spread")
    usual: Tensor = stored("usual")
    bank: Tensor = stored("bank")
    replaces = (Novelty,)

    @classmethod
    def supports(cls, preprocessor: Preprocessor) -> bool:
        return preprocessor.numeric > 0 and Conditionals.supports(preprocessor)

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        preprocessor, generator = context.preprocessor, torch.Generator().manual_seed(int(context.rng.integers(2**62)))
        rows = _inputs(preprocessor, context.training).contiguous()
        network = _Network(rows, _score_table(preprocessor, context.training), generator)
        Trainer(generator).run(network, *hold_out(rows))
        weights = network.requires_grad_(False).weights()
        noise = _find_noise(_inputs(preprocessor, context.bank), *weights).T
        centre, spread = noise.mean(1, keepdim=True), noise.std(1, keepdim=True).clamp_min(_LEAST_SPREAD)
        usual = _standardised(noise, centre, spread).mean(1, keepdim=True)
        return cls(preprocessor, *weights, centre, spread, usual, _squared_length(noise))

    @cached_property
    def _ranked(self) -> RankedBank:
        return RankedBank(self.bank, terms=len(self.mean))

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        weights = self.table, self.mean, self.first, self.bias, self.second, self.last, self.direct
        chunks = in_chunks(_inputs(self.preprocessor, rows))
        noise = torch.cat([_find_noise(some, *weights).T for some in chunks], 1)
        return _standardised(noise, self.centre, self.spread), self._ranked.neg_log_p(_squared_length(noise))

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        shifts = (features[0].mean(-1) - self.usual).abs()
        together = shifts.square().mean(0, keepdim=True).sqrt()
        return [
            StatisticGroup(shifts, ColumnAttribution("offset", np.arange(len(shifts)))),
            StatisticGroup(together, least_spread=0.3 / len(shifts) ** 0.5, fusion_offset=0.4),
            StatisticGroup(broad_excess(features[1], self.preprocessor.winsorized_mean), fusion_offset=0.7),
        ]

    def outlier_score(self, *features: Tensor) -> Tensor:
        return features[1][0] / 2


def _standardised(noise: Tensor, centre: Tensor, spread: Tensor) -> Tensor:
    return ((noise - centre) / spread).clamp_(-_LARGEST_SCORE, _LARGEST_SCORE)


def _squared_length(noise: Tensor) -> Tensor:
    return noise.square().sum(0, keepdim=True)
