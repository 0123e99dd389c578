"""The contract of a part."""

from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
from torch import Tensor

from latentwatch.core.results import MIN_WINDOW
from latentwatch.detection.preprocessing import Latents, PreparedRows, Preprocessor
from latentwatch.detection.stored import Stored
from latentwatch.flows import Flow


@dataclass(frozen=True, kw_only=True)
class FitContext:
    """What a part learns from. Only `bank` may be compared with traffic: the flow has seen `training`."""

    preprocessor: Preprocessor
    flow: Flow
    training: PreparedRows
    training_latents: Latents
    bank: PreparedRows
    bank_latents: Latents
    projections: int
    rng: np.random.Generator


class ColumnAttribution(NamedTuple):
    """What a family's channels say about the columns. `describe.Strengths` explains the kinds."""

    kind: Literal["shape", "range", "share", "offset", "scatter"]
    columns: np.ndarray  # one for each channel


@dataclass(frozen=True, slots=True)
class StatisticGroup:
    """Amplitudes of one kind, with shape (channels, windows)."""

    name: str
    effect_sizes: Tensor
    attribution: ColumnAttribution | None = None
    # The least spread that the null may give to amplitude × √rows; it guards channels that the bank never moved.
    least_spread: float = 0.45
    # In standard deviations. Families that mostly repeat what others see give way to those that see alone.
    fusion_offset: float = 0.0
    unseen: Tensor | None = None  # a mask of the channels whose event the bank lacks


@dataclass(frozen=True)
class Statistic(Stored):
    """Subclasses add tensor fields, which are all that is saved.

    Work per row (`row_features`) is apart from work per window (`window_statistics`), so that calibration can
    measure the bank once and then compare thousands of windows drawn from it.
    """

    preprocessor: Preprocessor
    detector: ClassVar[str] = ""  # set it, and the part can be chosen by itself under this name
    trains: ClassVar[bool] = False  # on the training rows, so that a bank must be held out whatever the flow
    against_all_rows: ClassVar[bool] = False  # compares with the whole reference, since it learned nothing
    # It counts events, such as records, and is no distance between two samples. Healthy traffic has a rate of them.
    counts_events: ClassVar[bool] = False

    @classmethod
    def supports(cls, preprocessor: Preprocessor) -> bool:
        return True

    @classmethod
    def fewest_rows(cls, width: int) -> int:
        """In a window that it can judge, for latents of this width."""
        return MIN_WINDOW

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        return cls(context.preprocessor)

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        """Tensors of shape (k, rows)."""
        raise NotImplementedError

    def bank_row_features(self, rows: PreparedRows, latents: Latents, blocks: np.ndarray) -> tuple[Tensor, ...]:
        """As `row_features`, for the bank's own rows. `blocks` numbers each one's stretch of the reference."""
        return self.row_features(rows, latents)

    def for_null(self) -> Self:
        """Return the part that compares windows of the bank's own rows as this one compares fresh rows."""
        return self

    def window_statistics(self, *features: Tensor) -> list[StatisticGroup]:
        """From the measured tensors, reshaped to (k, windows, rows)."""
        raise NotImplementedError

    def single_group(self, effect_sizes: Tensor) -> list[StatisticGroup]:
        """For a detector of one statistic, with shape (windows,)."""
        return [StatisticGroup(self.detector, effect_sizes[None].float(), least_spread=0.02)]

    def outlier_score(self, *features: Tensor) -> Tensor | None:
        """(windows, rows): how unusual each row is, in about nats, for parts that can tell."""
        return None

    def column_attribution(self, rows: PreparedRows) -> np.ndarray | None:
        """(columns,): how much more usual a window would be without each column, for parts that can tell.

        Ranks cannot say: once a relation breaks, the residuals of all its columns are off the scale.
        """
        return None

    def out_of_support(self, *features: Tensor) -> Tensor | None:
        """(windows, rows): above 0 for a row that nothing in the reference resembles, and more the further out."""
        return None
