"""Define the interface of a statistic."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from torch import Tensor

from latentwatch.core.results import MIN_WINDOW
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.stored import Stored
from latentwatch.flows import Flow


@dataclass(frozen=True, kw_only=True)
class FitContext:
    """Hold what a statistic is fitted on. Only `bank` may be compared with traffic: the flow has seen `training`."""

    preprocessor: Preprocessor
    flow: Flow
    training: PreparedRows
    training_latents: Latents
    bank: PreparedRows
    bank_latents: Latents
    projections: int
    rng: np.random.Generator


class ColumnAttribution(NamedTuple):
    """Say which column each component of a group is about. `Strengths` in `detection.explain` describes the kinds."""

    kind: Literal["shape", "range", "share", "offset", "scatter"]
    columns: np.ndarray


@dataclass(frozen=True, slots=True)
class StatisticGroup:
    """Hold the effect sizes of some components of one kind. The group is scored by its largest component.

    Attributes:
        effect_sizes: The values, with shape (components, windows).
        attribution: The column of each component, or None if the components are about whole rows.
        least_spread: A floor on the null's standard deviation of effect size × √rows. It guards components that never
            moved in the bank.
        fusion_offset: Standard deviations that are added to the group's score before the groups are combined. It is
            negative for a group that mostly repeats what others see.
        unseen: A mask of the components whose event does not occur in the bank.
    """

    effect_sizes: Tensor
    attribution: ColumnAttribution | None = None
    least_spread: float = 0.45
    fusion_offset: float = 0.0
    unseen: Tensor | None = None


@dataclass(frozen=True)
class Statistic(Stored):
    """Look for one kind of change. A subclass sets `stored_as`, and its `stored` fields are all that is saved.

    The work for each row (`row_features`) is apart from the work for each window (`window_statistics`), so that
    calibration can measure the bank once and then compare thousands of windows that are drawn from it.

    Attributes:
        trains: Whether it is trained on the training rows, so that a bank must be held out whatever the flow is.
        against_all_rows: Whether it compares a window with the whole reference, and not only with the bank.
        counts_events: Whether it counts events, such as new extremes, which healthy traffic has at some rate. Otherwise
            it is a distance between two samples.
        replaces: The statistics that add no power where this one is used, and are then left out of the detector.
    """

    preprocessor: Preprocessor
    trains: ClassVar[bool] = False
    against_all_rows: ClassVar[bool] = False
    counts_events: ClassVar[bool] = False
    replaces: ClassVar[tuple[type["Statistic"], ...]] = ()

    @classmethod
    def supports(cls, preprocessor: Preprocessor) -> bool:
        """Say whether the statistic can be used on these columns."""
        return True

    @classmethod
    def fewest_rows(cls, width: int) -> int:
        """Return the size of the smallest window that the statistic can test, for latents of this width."""
        return MIN_WINDOW

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        """Return the statistic, fitted to a reference."""
        return cls(context.preprocessor)

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        """Measure each row, and return tensors of shape (k, rows)."""
        raise NotImplementedError

    def bank_row_features(self, rows: PreparedRows, latents: Latents, blocks: np.ndarray) -> tuple[Tensor, ...]:
        """Measure the bank's own rows as if they were fresh. `blocks` is `Split.blocks`."""
        return self.row_features(rows, latents)

    def for_null(self) -> Self:
        """Return the statistic that compares windows of the bank's own rows as this one compares fresh rows."""
        return self

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        """Return the effect sizes of each window, from its row features with shape (k, windows, rows)."""
        raise NotImplementedError

    def single_group(self, effect_sizes: Tensor) -> list[StatisticGroup]:
        """Return one group with one component, for effect sizes of shape (windows,)."""
        return [StatisticGroup(effect_sizes[None].float(), least_spread=0.02)]

    def outlier_score(self, *features: Tensor) -> Tensor | None:
        """Return how unusual each row is, roughly in nats and with shape (windows, rows), or None if unknown."""
        return None

    def outlier_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        """Return the features that `outlier_score` needs. Override this if they cost much less than all features."""
        return self.row_features(rows, latents)

    def column_attribution(self, rows: PreparedRows) -> np.ndarray | None:
        """Return, for each column, how much more usual the window would be without it, or None if unknown.

        Ranks cannot tell this: once a relation breaks, the residuals of all its columns are beyond the bank's.
        """
        return None

    def out_of_support(self, *features: Tensor) -> Tensor | None:
        """Return how far each row lies beyond the whole reference, with shape (windows, rows), or None if unknown."""
        return None
