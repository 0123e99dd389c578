"""Rows as the inputs of a regression: numbers first, then a set of indicators for each category."""

from itertools import accumulate

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.transfers import constant
from latentwatch.detection.category_codes import FIRST_COMMON
from latentwatch.detection.preprocessing import PreparedRows, Preprocessor

_LEVELS = 20  # the most frequent values, each with an indicator; the rest share one


def level_of(codes: Tensor) -> Tensor:
    level = codes - FIRST_COMMON + 1
    return level * ((level > 0) & (level <= _LEVELS))


def indicator_widths(preprocessor: Preprocessor) -> list[int]:
    return [1 + min(_LEVELS, coder.levels - FIRST_COMMON) for coder in preprocessor.category_codes]


def indicators(preprocessor: Preprocessor, rows: PreparedRows) -> Tensor:
    """(terms, rows). Two categories that differ are as far apart as two typical standardised numbers."""
    widths = indicator_widths(preprocessor)
    starts = constant(tuple(accumulate(widths, initial=0))[:-1], preprocessor.device)
    return rows.values.new_zeros((sum(widths), len(rows))).scatter_(0, level_of(rows.codes) + starts[:, None], 1.4)


def score_terms(preprocessor: Preprocessor, rows: PreparedRows) -> Tensor:
    """(terms, rows), with numbers as normal scores. A missing number stands at the median."""
    return torch.cat([rows.scores[: preprocessor.numeric].masked_fill(rows.missing, 0), indicators(preprocessor, rows)])


def term_columns(preprocessor: Preprocessor) -> np.ndarray:
    """The column behind each of the `score_terms`."""
    return np.repeat(np.arange(len(preprocessor.names)), [1] * preprocessor.numeric + indicator_widths(preprocessor))
