"""Detect a column whose values no longer belong to their rows, as after a bad join.

One small network for each column predicts its value from the rest of the row. A value's *excess loss* is the log of its
chance without the other columns, over its chance with them. That likelihood ratio is the most powerful test of the
column having become independent of the others.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from latentwatch.compute.programs import is_recording
from latentwatch.detection.detectors.base import ColumnAttribution, FitContext, Statistic, StatisticGroup
from latentwatch.detection.detectors.builtin.novelty import novelty_effect_sizes
from latentwatch.detection.detectors.builtin.terms import indicator_of, score_terms, term_columns
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.rank_scores import RankedBank, broad_excess
from latentwatch.detection.preprocessing.stored import stored
from latentwatch.flows.training import Schedule, Trainer, hold_out

_MAX_COLUMNS = 32
_BINS = 24
_HIDDEN = 48

_LARGEST_LOSS = 2.0  # With this cap in nats, and the floor below, no single row can dominate a window.
_LEAST_SPREAD = 0.5


class _Networks(nn.Module):
    """Train all the networks at once. A training row holds the terms, and then each column's bin."""

    schedule = Schedule(steps=600)

    def __init__(self, preprocessor: Preprocessor, bins: Tensor, generator: torch.Generator) -> None:
        super().__init__()
        columns, terms = len(bins), torch.from_numpy(term_columns(preprocessor))
        self.others = (terms != torch.arange(columns)[:, None])[:, None].to(bins.device)
        counts = torch.stack([column.bincount(minlength=_BINS) for column in bins]) + 0.01
        self.prior = (counts / counts.sum(1, keepdim=True)).log()[:, :, None]
        # A number's logits are a parabola plus cosine waves, so that neighbouring bins learn together.
        position = (torch.arange(_BINS) + 0.5) / _BINS
        score, waves = torch.special.ndtri(position), torch.arange(1, _BINS - 1)
        ripples = torch.cos(torch.pi * position[:, None] * waves) / waves.sqrt()
        smooth = torch.cat([4 * score[:, None], 2 * score[:, None] ** 2, ripples], 1)
        bases = [smooth] * preprocessor.numeric + [2 * torch.eye(_BINS)] * len(preprocessor.category_codes)
        self.basis = torch.stack(bases).to(bins.device)

        def layer(outputs: int, inputs: int, spread: float) -> nn.Parameter:
            return nn.Parameter((spread * torch.randn((columns, outputs, inputs), generator=generator)).to(bins.device))

        self.first, self.first_bias = layer(_HIDDEN, len(terms), 0.7 * columns**-0.5), layer(_HIDDEN, 1, 0.5)
        self.second, self.last = layer(_HIDDEN, _HIDDEN, _HIDDEN**-0.5), layer(_BINS, _HIDDEN, 0)

    def weights(self) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
        """Return the weights in the form that `_excess_loss` takes, with each column's own terms masked out."""
        return self.first * self.others, self.first_bias, self.second, self.basis @ self.last, self.prior

    def loss(self, rows: Tensor) -> Tensor:
        """Return each row's excess loss, summed over the columns."""
        terms, bins = rows.T.split([self.first.shape[2], len(self.first)])
        return _excess_loss(terms, bins.long(), *self.weights()).sum(0)


def _excess_loss(
    terms: Tensor, bins: Tensor, first: Tensor, bias: Tensor, second: Tensor, last: Tensor, prior: Tensor
) -> Tensor:
    """Return log P(bin) − log P(bin | the other columns), with shape (columns, rows)."""
    hidden = torch.addmm(bias.flatten(0, 1), first.flatten(0, 1), terms).relu_().unflatten(0, first.shape[:2])
    logits = torch.baddbmm(prior, last, hidden + (second @ hidden).relu_())
    return prior[:, :, 0].gather(1, bins) - logits.gather(1, bins[:, None])[:, 0] + logits.logsumexp(1)


@dataclass(frozen=True)
class Conditionals(Statistic):
    """Measure each column's excess loss, by its rank in the bank and by its mean, and each row's total.

    `bank` holds the bank's excess losses and their sum, with shape (columns + 1, bank rows). The other fields are the
    networks' weights.
    """

    stored_as = "Conditionals"
    first: Tensor = stored("first")
    bias: Tensor = stored("bias")
    second: Tensor = stored("second")
    last: Tensor = stored("last")
    prior: Tensor = stored("prior")
    bank: Tensor = stored("bank")

    @classmethod
    def supports(cls, preprocessor: Preprocessor) -> bool:
        return 1 < len(preprocessor.names) <= _MAX_COLUMNS

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        preprocessor, generator = context.preprocessor, torch.Generator().manual_seed(int(context.rng.integers(2**62)))
        bins = _bins(preprocessor, context.training)
        networks = _Networks(preprocessor, bins, generator)
        rows = torch.cat([score_terms(preprocessor, context.training), bins]).T.contiguous()
        Trainer(generator).run(networks, *hold_out(rows))
        blank = cls(preprocessor, *networks.requires_grad_(False).weights(), torch.empty(0))
        return replace(blank, bank=blank._excess_losses(context.bank))

    @cached_property
    def _ranked(self) -> RankedBank:
        return RankedBank(self.bank, terms=self.first.shape[2])

    def _excess_losses(self, rows: PreparedRows) -> Tensor:
        step = 64 if is_recording() else 512 if self.first.is_cpu else 1 << 16  # The hidden layers fit the cache.
        terms, bins = score_terms(self.preprocessor, rows), _bins(self.preprocessor, rows)
        chunks = zip(terms.split(step, 1), bins.split(step, 1), strict=True)
        weights = self.first, self.bias, self.second, self.last, self.prior
        losses = torch.cat([_excess_loss(*chunk, *weights) for chunk in chunks], 1)
        return torch.cat([losses, losses.sum(0, keepdim=True)])

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        losses = self._excess_losses(rows)
        return self._ranked.neg_log_p(losses), losses[:-1].clamp_max(_LARGEST_LOSS)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        neg_log_p, losses = features
        robust_mean, (mean, spread) = self.preprocessor.winsorized_mean, self._usual
        attribution = ColumnAttribution("scatter", np.arange(len(losses)))
        return [
            StatisticGroup(broad_excess(neg_log_p[:-1], robust_mean), attribution, fusion_offset=0.4),
            StatisticGroup((robust_mean(losses) - mean) / spread, attribution),
            StatisticGroup(novelty_effect_sizes(self.preprocessor, neg_log_p[-1:]), fusion_offset=0.4),
        ]

    @cached_property
    def _usual(self) -> tuple[Tensor, Tensor]:
        losses = self.bank[:-1].clamp_max(_LARGEST_LOSS)
        return losses.mean(1, keepdim=True), losses.std(1, keepdim=True).clamp_min(_LEAST_SPREAD)

    def column_attribution(self, rows: PreparedRows) -> np.ndarray:
        return (self._excess_losses(rows)[:-1].clamp_max(_LARGEST_LOSS).mean(1) - self._usual[0][:, 0]).cpu().numpy()


def _bins(preprocessor: Preprocessor, rows: PreparedRows) -> Tensor:
    """Return a number's quantile bin, with ties in one bin, or a category's indicator, with shape (columns, rows)."""
    doubled_ranks = (rows.below + rows.upto)[: preprocessor.numeric].double()
    return torch.cat([(doubled_ranks * _BINS / (2 * rows.ranked.size + 1)).long(), indicator_of(rows.codes)])
