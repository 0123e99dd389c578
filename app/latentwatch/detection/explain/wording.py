"""What changed in one column, in its own units."""

from collections import Counter
from functools import lru_cache, partial
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from latentwatch.data.schema import Batch
from latentwatch.detection.category_codes import FIRST_COMMON, MISSING
from latentwatch.detection.detectors.builtin.frequencies import CategoryFrequencies
from latentwatch.detection.detectors.builtin.residuals import Residuals
from latentwatch.detection.detectors.ensemble import Ensemble
from latentwatch.detection.preprocessing import Preprocessor
from latentwatch.digits import write_numbers, write_shares

_NOTABLE = 3.0  # standard deviations of the null
_SHOWN_LENGTH = 60
_FLOAT32_STEP = float(np.finfo(np.float32).eps)
_APART, _OUT_OF_STEP = " no longer move together", ", out of step with "

T = TypeVar("T")


class Strengths(NamedTuple, Generic[T]):
    """How strongly each kind of evidence points at a column, in standard deviations of the null."""

    shape: T  # its own distribution
    range: T  # values beyond the reference's
    share: T  # categories and missing values
    offset: T  # higher or lower than the other columns suggest
    scatter: T  # follows the other columns less closely


class Describer:
    def __init__(self, preprocessor: Preprocessor, ensemble: Ensemble) -> None:
        self._preprocessor, self._shares, self._relations = (
            preprocessor,
            ensemble.find(CategoryFrequencies),
            ensemble.find(Residuals),
        )
        self._unit = preprocessor.kind.unit
        self._usual = lru_cache(maxsize=None)(self._summarise)

    def __call__(self, batch: Batch, column: int, strengths: Strengths[float]) -> str:
        names, numeric, aside = self._preprocessor.names, self._preprocessor.numeric, ""
        own = max(strengths.shape, strengths.range, strengths.share)
        if self._relations and own < _NOTABLE < max(strengths):
            partner = names[self._relations.partner(column)]
            if strengths.scatter > strengths.offset or column >= numeric:
                return f"{names[column]} and {partner}{_APART}"
            aside = _OUT_OF_STEP + partner
        if column >= numeric:
            return self._category(batch.categories[:, column - numeric], column)
        return self._number(self._preprocessor.kind.numeric_columns(batch)[:, column], column, strengths) + aside

    def _bank_shares(self, column: int) -> np.ndarray:
        assert self._shares is not None
        return (self._shares.counts[:, 0] / self._shares.size).cpu().numpy()[self._shares.columns == column]

    def _summarise(self, column: int) -> np.ndarray:
        """The reference's minimum, 5th, 50th and 95th percentiles, maximum and mean, and their rounding error."""
        scaling = self._preprocessor.scaling
        values = scaling.values[column]
        known = values[values != scaling.missing_sentinel[column]].double().cpu().numpy()
        centre, scale = float(scaling.centre[column]), float(scaling.scale[column])
        figures = np.append(_landmarks(known), known.mean()) * scale + centre
        # Values are kept in float32 as distances from the centre, and most columns are rounded to float32 before that.
        origin = 0.0 if scaling.use_float32[column] else centre
        error = 2 * _FLOAT32_STEP * max(np.abs(figures - centre).max(), np.abs(figures - origin).max())
        return np.append(np.where(np.abs(figures) < 1e-6 * abs(centre), 0, figures), error)  # a zero, but for float32

    def _number(self, values: np.ndarray, column: int, strengths: Strengths[float]) -> str:
        known = values[np.isfinite(values)].astype(float).clip(-1e150, 1e150)
        changes = []
        if strengths.share > _NOTABLE or not len(known):
            shares = _change_of_share(self._bank_shares(column)[0], 1 - len(known) / len(values))
            changes.append(f"missing in {shares} of {self._unit}")
            if not len(known):
                return changes[0]
        low, p5, median, p95, high, mean, slack = self._usual(column)
        now = _landmarks(known)
        outside = known[(known < low - slack) | (known > high + slack)]
        width = p95 - p5
        moved, stretched = abs(now[2] - median), abs(now[3] - now[1] - width)
        # A median has a standard error of about 0.4 of the width over √rows.
        if changes and strengths.range < _NOTABLE and moved * len(known) ** 0.5 <= 0.4 * _NOTABLE * width:
            return changes[0]
        write = partial(write_numbers, tolerance=slack)
        if low == high:
            always, value = write(low, np.median(outside) if len(outside) else low)
            changes.append(f"was always {always}, now {value} in {_share(len(outside) / len(values))} of {self._unit}")
        elif len(known) >= 8 and now[0] == now[4] and width:
            changes.append("stuck at {} (median was {})".format(*write(now[2], median)))
        elif strengths.range > _NOTABLE and 0 < len(outside) < len(known) / 2:
            lowest, highest, extreme = write(low, high, outside[np.abs(outside - median).argmax()])
            count = f"{len(outside):,} of {len(values):,} {self._unit}"
            changes.append(f"{count} outside the usual {lowest} to {highest}, as far as {extreme}")
        elif moved > max(slack, 0.02 * width) and (moved > stretched / 5 or len(outside) >= len(known) / 2):
            changes.append("median {} → {}".format(*write(median, now[2])))
        elif stretched > max(slack, 0.15 * width):
            # An end that has hardly moved may read the same as before.
            ends = write_numbers(p5, p95, now[1], now[3], tolerance=max(slack, min(width, stretched) / 4))
            changes.append("middle 90% was {} to {}, now {} to {}".format(*ends))
        else:
            changes.append("mean {} → {}".format(*write(mean, known.mean())))
        return ", ".join(reversed(changes))

    def _category(self, values: np.ndarray, column: int) -> str:
        coder = self._preprocessor.category_codes[column - self._preprocessor.numeric]
        before = self._bank_shares(column)
        now = np.bincount(coder(values), minlength=coder.levels) / len(values)
        code = int(np.abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(before))).argmax())
        new = Counter(filter(coder.is_new, values.tolist()))
        # A value that vanished as a new one appeared was renamed, and the new name is the news.
        if new and new.total() / len(values) > 0.5 * abs(now[code] - before[code]):
            value, count = new.most_common(1)[0]
            if 2 * count > new.total():
                return f"new value {_text(value)} in {_share(count / len(values))} of rows"
            return f"{len(new):,} new values, such as {_text(value)}, in {_share(new.total() / len(values))} of rows"
        if code >= FIRST_COMMON and now[code] == 0:
            return f"{_text(coder.value_of(code))} has vanished (it was in {_share(before[code])} of rows)"
        subject = (
            _text(coder.value_of(code)) if code >= FIRST_COMMON else "missing" if code == MISSING else "rare values"
        )
        return f"{subject} in {_change_of_share(before[code], now[code])} of rows"


def _landmarks(values: np.ndarray) -> np.ndarray:
    return np.sort(values)[np.rint(np.array([0, 0.05, 0.5, 0.95, 1]) * (len(values) - 1)).astype(int)]


def _share(share: float) -> str:
    return write_shares(share)[0]


def _change_of_share(before: float, now: float) -> str:
    return " → ".join(write_shares(before, now))


def _text(value: str | None) -> str:
    return repr(shorten(value or ""))


def shorten(text: str, length: int = _SHOWN_LENGTH) -> str:
    return text if len(text) <= length else text[:length] + "…"


def names_a_partner(change: str) -> bool:
    """Whether the change is in how the column goes with another, and so does not show in the column alone."""
    return change.endswith(_APART) or _OUT_OF_STEP in change
