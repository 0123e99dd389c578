"""Category text to small integers."""

from collections import Counter
from itertools import repeat

import numpy as np

from latentwatch.data.manifest import Vocabulary

MISSING, UNSEEN, RARE, FIRST_COMMON = range(4)
MAX_COMMON = 64
_MAX_REMEMBERED = 20_000


def fit_vocabulary(values: np.ndarray, training: np.ndarray) -> Vocabulary:
    """Chosen on the training rows alone: a value picked for being frequent in the bank is rarer afterwards."""
    ranked = [value for value, _ in Counter(values[training].tolist()).most_common() if value is not None]
    others = sorted(set(values.tolist()) - {None, *ranked})
    return Vocabulary(
        common=tuple(ranked[:MAX_COMMON]),
        rare=tuple(ranked[MAX_COMMON:_MAX_REMEMBERED]),
        held_out=tuple(others[:_MAX_REMEMBERED]),
    )


class CategoryCodes:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.levels = FIRST_COMMON + len(vocabulary.common)
        self._common = vocabulary.common
        self._held_out = frozenset(vocabulary.held_out)
        self._codes: dict[str | None, int] = {None: MISSING, **dict.fromkeys(vocabulary.rare, RARE)}
        self._codes.update((value, FIRST_COMMON + rank) for rank, value in enumerate(vocabulary.common))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        return np.fromiter(map(self._codes.get, values.tolist(), repeat(UNSEEN)), np.int64, len(values))

    def is_new(self, value: str | None) -> bool:
        return value not in self._codes and value not in self._held_out

    def value_of(self, code: int) -> str:
        return self._common[code - FIRST_COMMON]
