"""Detect a change in one numeric column by itself: in its distribution, its mean and spread, or its range."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.transfers import true_on_cpu
from latentwatch.detection.detectors.base import ColumnAttribution, Statistic, StatisticGroup
from latentwatch.detection.detectors.papers.god2ks import ks_effect_size
from latentwatch.detection.preprocessing import Latents, PreparedRows

_NEAR = 0.25  # Healthy rows may reach this value of log(1 + ranges beyond the range).
_STEEPNESS = 20.0


@dataclass(frozen=True)
class Distributions(Statistic):
    """Measure the Kolmogorov–Smirnov distance of each numeric column, and the root mean square of them all."""

    stored_as = "Distributions"
    against_all_rows = True

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return rows.below, rows.upto

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        distance = self.preprocessor.ranked.ks(*features)[: self.preprocessor.numeric]
        effect_sizes = ks_effect_size(distance, features[0].shape[-1])
        each = StatisticGroup(effect_sizes, ColumnAttribution("shape", np.arange(len(distance))), fusion_offset=-0.4)
        if len(distance) <= 1:
            return [each]
        together = effect_sizes.square().mean(0, keepdim=True).sqrt()
        return [each, StatisticGroup(together, least_spread=0.3 / len(distance) ** 0.5, fusion_offset=0.4)]


@dataclass(frozen=True)
class Moments(Statistic):
    """Measure the mean and the spread of normal scores, which show a shift or a change of scale sooner than KS."""

    stored_as = "Moments"
    against_all_rows = True

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return (rows.scores,)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        ranked, numeric = self.preprocessor.ranked, self.preprocessor.numeric
        attribution = ColumnAttribution("shape", np.arange(numeric))
        changes = ranked.shift(*features), ranked.spread_change(features[0].square().mean(-1)).abs()
        return [StatisticGroup(change[:numeric], attribution, fusion_offset=-0.5) for change in changes]


@dataclass(frozen=True)
class Ranges(Statistic):
    """Measure the distance beyond the reference's range, in each column and in any. Unlike a rank, it is unbounded."""

    stored_as = "Ranges"
    against_all_rows = True
    counts_events = True

    def _known(self) -> Tensor:
        """Return the reference's numeric values, with 0 for a missing one. It is a large copy, so it is not cached."""
        scaling, numeric = self.preprocessor.scaling, self.preprocessor.numeric
        return scaling.values.masked_fill(scaling.values == scaling.missing_sentinel, 0)[:numeric]

    @cached_property
    def _limits(self) -> tuple[Tensor, Tensor]:
        known = self._known()
        return known.amin(1, keepdim=True), known.amax(1, keepdim=True)

    def _excess(self, rows: PreparedRows, low: Tensor, high: Tensor) -> tuple[Tensor]:
        values = rows.values[: self.preprocessor.numeric]
        beyond = (values - values.clamp(low, high)).abs_().div_((high - low).clamp_min(1))
        return (beyond.masked_fill_(rows.missing, 0).add_(1).log_(),)

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return self._excess(rows, *self._limits)

    def bank_row_features(self, rows: PreparedRows, latents: Latents, blocks: np.ndarray) -> tuple[Tensor, ...]:
        """Compare each row with the range of the other blocks, so that it can be a new extreme as a fresh row can."""
        known = self._known()
        numbered = torch.from_numpy(blocks).to(known.device)
        everywhere = torch.stack([-known, known])
        tops = everywhere.new_zeros((*everywhere.shape[:2], int(numbered.abs().max()) + 1))
        tops.scatter_reduce_(2, numbered.abs().expand_as(everywhere), everywhere, "amax")
        best, holder = tops.topk(2)
        low, high = torch.where(holder[..., :1] == numbered[numbered > 0], best[..., 1:], best[..., :1])
        return self._excess(rows, -low, high)

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        excess, rows = features[0], features[0].shape[-1]
        if not len(excess):
            return []
        # However heavy the tails are, a window has a new extreme with a chance of only rows / reference rows. So one
        # row counts for no more than that, plus a little for its distance.
        record = math.log(1 + self.preprocessor.ranked.size / rows)

        def effect_sizes(excess: Tensor) -> Tensor:
            beyond = (excess - _NEAR).clamp_min_(0)
            nats = (beyond * _STEEPNESS).clamp_max_(record) + beyond / 4
            # Ignore the most extreme of autocorrelated rows: the null sample is too small to calibrate it.
            free = nats.amax(-1) if self.preprocessor.autocorrelated else 0
            return (2 * (nats.sum(-1) - free).clamp_min(0) / rows).sqrt()

        anywhere = excess.amax(0, keepdim=True)
        each = excess.new_zeros(excess.shape[:2]) if true_on_cpu(anywhere.max() <= _NEAR) else effect_sizes(excess)
        return [
            StatisticGroup(each, ColumnAttribution("range", np.arange(len(each))), least_spread=1),
            StatisticGroup(effect_sizes(anywhere), least_spread=1),
        ]

    def outlier_score(self, *features: Tensor) -> Tensor:
        return _STEEPNESS * features[0].sum(0)

    def out_of_support(self, *features: Tensor) -> Tensor | None:
        return features[0].amax(0) if len(features[0]) else None
