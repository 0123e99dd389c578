"""Turn rows into the terms of a regression: the numbers first, and then indicators for each categorical column."""

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.transfers import constant
from latentwatch.detection.preprocessing import PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.category_codes import FIRST_COMMON, MAX_COMMON

_MOST_INDICATORS = 20  # This many of the most frequent values get an indicator each. The rest share one.
_POSITIONS = (0,) * FIRST_COMMON + tuple(rank * (rank <= _MOST_INDICATORS) for rank in range(1, MAX_COMMON + 1))


def indicator_of(codes: Tensor) -> Tensor:
    """Return the position of each code's indicator within its column. The shared indicator is at 0."""
    return constant(_POSITIONS, codes.device).index_select(0, codes.flatten()).view(codes.shape)


def indicator_widths(preprocessor: Preprocessor) -> list[int]:
    """Return the number of indicators of each categorical column."""
    return [1 + min(_MOST_INDICATORS, codes.levels - FIRST_COMMON) for codes in preprocessor.category_codes]


def indicators(preprocessor: Preprocessor, rows: PreparedRows) -> Tensor:
    """Return the indicators, with shape (terms, rows).

    They are scaled by about √2, so that two different categories are as far apart as two typical standardised numbers.
    """
    widths = indicator_widths(preprocessor)
    columns = constant(tuple(column for column, width in enumerate(widths) for _ in range(width)), preprocessor.device)
    positions = constant(tuple(position for width in widths for position in range(width)), preprocessor.device)
    return (indicator_of(rows.codes).int().index_select(0, columns) == positions.int()[:, None]).float() * 1.4


def score_terms(preprocessor: Preprocessor, rows: PreparedRows) -> Tensor:
    """Return all terms, with shape (terms, rows). Numbers are normal scores, and a missing one is at the median."""
    return torch.cat([rows.scores[: preprocessor.numeric].masked_fill(rows.missing, 0), indicators(preprocessor, rows)])


def term_columns(preprocessor: Preprocessor) -> np.ndarray:
    """Return the column behind each of the `score_terms`."""
    return np.repeat(np.arange(len(preprocessor.names)), [1] * preprocessor.numeric + indicator_widths(preprocessor))
