"""Convert the text of categories to small integers."""

from collections import Counter
from itertools import repeat

import numpy as np

from latentwatch.data.manifest import Vocabulary

MISSING, UNSEEN, RARE, FIRST_COMMON = range(4)
# Both were chosen by hand. Larger limits make scoring slower and the manifest larger.
MAX_COMMON = 64  # The most values that are monitored one by one.
_MAX_REMEMBERED = 20_000  # The most values that are stored, so that they are not reported as new.


def fit_vocabulary(values: np.ndarray, training: np.ndarray) -> Vocabulary:
    """Choose a column's common values, by their counts in the `training` rows alone.

    A value that was chosen for being frequent in the bank would seem rarer in later rows.
    """
    ranked = [value for value, _ in Counter(values[training].tolist()).most_common() if value is not None]
    others = sorted(set(values.tolist()) - {None, *ranked})
    return Vocabulary(
        common=tuple(ranked[:MAX_COMMON]),
        rare=tuple(ranked[MAX_COMMON:_MAX_REMEMBERED]),
        held_out=tuple(others[:_MAX_REMEMBERED]),
    )


class CategoryCodes:
    """The codes of one categorical column: missing, unseen, rare, and then one for each common value."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.levels = FIRST_COMMON + len(vocabulary.common)
        self._common = vocabulary.common
        self._held_out = frozenset(vocabulary.held_out)
        self._codes: dict[str | None, int] = {None: MISSING, **dict.fromkeys(vocabulary.rare, RARE)}
        self._codes.update((value, FIRST_COMMON + rank) for rank, value in enumerate(vocabulary.common))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Return the code of each value."""
        return np.fromiter(map(self._codes.get, values.tolist(), repeat(UNSEEN)), np.int64, len(values))

    def is_new(self, value: str | None) -> bool:
        """Tell whether the reference never had this value."""
        return value not in self._codes and value not in self._held_out

    def value_of(self, code: int) -> str:
        """Return the common value that has this code."""
        return self._common[code - FIRST_COMMON]
