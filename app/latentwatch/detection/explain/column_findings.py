"""Find what changed in one column of a suspect window, with figures in the column's own units.

The statistics have already chosen the column. The limits here only choose which of its changes to report, and were
chosen by hand so that the most visible change is named.
"""

from collections import Counter
from functools import lru_cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from latentwatch.core.findings import Finding, Subject, Symptom
from latentwatch.core.wording import shorten
from latentwatch.data.schema import Batch
from latentwatch.detection.detectors.builtin.frequencies import CategoryFrequencies
from latentwatch.detection.detectors.builtin.residuals import Residuals
from latentwatch.detection.detectors.ensemble import Ensemble
from latentwatch.detection.preprocessing.category_codes import FIRST_COMMON, MISSING

_NOTABLE = 3.0  # Evidence of this many standard deviations of the null is worth reporting.
_FLOAT32_STEP = float(np.finfo(np.float32).eps)

T = TypeVar("T")


class Strengths(NamedTuple, Generic[T]):
    """Say how strongly each kind of evidence points at a column, in standard deviations of the null.

    Attributes:
        shape: The column's own distribution has changed.
        range: It has values beyond the reference's range.
        share: The shares of its categories, or of its missing values, have changed.
        offset: It is higher or lower than the other columns predict.
        scatter: It follows the other columns less closely.
    """

    shape: T
    range: T
    share: T
    offset: T
    scatter: T


class ColumnInspector:
    """Compare one column of a window with the reference, and return findings."""

    def __init__(self, ensemble: Ensemble) -> None:
        self._preprocessor = ensemble.preprocessor.unrounded
        self._frequencies, self._residuals = ensemble.find(CategoryFrequencies), ensemble.find(Residuals)
        self._usual = lru_cache(maxsize=None)(self._summarise)

    def __call__(self, batch: Batch, column: int, strengths: Strengths[float]) -> list[Finding]:
        """Return at least one finding about the column at this position, the main one first."""
        names, numeric, relation = self._preprocessor.names, self._preprocessor.numeric, []
        if self._residuals and max(strengths.shape, strengths.range, strengths.share) < _NOTABLE < max(strengths):
            partner = names[self._residuals.partner(column)]
            if strengths.scatter > strengths.offset or column >= numeric:
                return [Finding(Subject("scatter", names[column]), partner=partner)]
            relation = [Finding(Subject("relation", names[column]), partner=partner)]
        if column >= numeric:
            return [self._categorical(batch.categories[:, column - numeric], column)]
        return self._numeric(self._preprocessor.kind.numeric_columns(batch)[:, column], column, strengths) + relation

    def _bank_shares(self, column: int) -> np.ndarray:
        """Return the bank's share of each code of a categorical column, or of missing cells in a numeric one."""
        assert self._frequencies is not None
        shares = self._frequencies.counts[:, 0] / self._frequencies.size
        return shares.cpu().numpy()[self._frequencies.columns == column]

    def _summarise(self, column: int) -> list[float]:
        """Return the reference's five `_quantiles`, its mean, and the rounding error of these figures.

        The reference's values are stored in float32, as distances from the centre, and most columns are rounded to
        float32 before that. A figure that differs from zero only by that rounding is returned as zero.
        """
        scaling = self._preprocessor.scaling
        values = scaling.values[column]
        known = values[values != scaling.missing_sentinel[column]].double().cpu().numpy()
        centre, scale = float(scaling.centre[column]), float(scaling.scale[column])
        figures = np.append(_quantiles(known), known.mean()) * scale + centre
        origin = 0.0 if scaling.use_float32[column] else centre
        error = 2 * _FLOAT32_STEP * max(np.abs(figures - centre).max(), np.abs(figures - origin).max())
        return np.append(np.where(np.abs(figures) < 1e-6 * abs(centre), 0, figures), error).tolist()

    def _numeric(self, values: np.ndarray, column: int, strengths: Strengths[float]) -> list[Finding]:
        """Return the change in a numeric column's values, the change in its share of missing cells, or both."""
        known = values[np.isfinite(values)].astype(float).clip(-1e150, 1e150)
        if strengths.share <= _NOTABLE and len(known):
            return [self._change_of_values(known, len(values), column, strengths)]
        missing = self._finding(column, "missing", float(self._bank_shares(column)[0]), 1 - len(known) / len(values))
        _, p5, median, p95, *_ = self._usual(column)
        # A median has a standard error of about 0.4 × (p95 − p5) / √rows.
        if len(known) and (
            strengths.range >= _NOTABLE
            or abs(_quantiles(known)[2] - median) * len(known) ** 0.5 > 0.4 * _NOTABLE * (p95 - p5)
        ):
            return [self._change_of_values(known, len(values), column, strengths), missing]
        return [missing]

    def _change_of_values(self, known: np.ndarray, rows: int, column: int, strengths: Strengths[float]) -> Finding:
        """Return the most visible change in the `known` values of a numeric column, in a window of `rows` rows."""
        low, p5, median, p95, high, mean, error = self._usual(column)
        new_low, new_p5, new_median, new_p95, new_high = _quantiles(known)
        outside = known[(known < low - error) | (known > high + error)]
        width = p95 - p5
        moved, stretched = abs(new_median - median), abs(new_p95 - new_p5 - width)
        found = partial(self._finding, column, tolerance=error)
        if low == high:
            other = float(np.median(outside)) if len(outside) else low
            return found("constant", low, other, count=len(outside), total=rows)
        if len(known) >= 8 and new_low == new_high and width:
            return found("one_value", median, new_median)
        if strengths.range > _NOTABLE and 0 < len(outside) < len(known) / 2:
            extreme = float(outside[np.abs(outside - median).argmax()])
            return found("range", observed=extreme, expected_range=(low, high), count=len(outside), total=rows)
        if moved > max(error, 0.02 * width) and (moved > stretched / 5 or len(outside) >= len(known) / 2):
            return found("median_shift", median, new_median)
        if stretched > max(error, 0.15 * width):
            tolerance = max(error, min(width, stretched) / 4)  # An end that has hardly moved may read as unchanged.
            return found("spread", expected_range=(p5, p95), observed_range=(new_p5, new_p95), tolerance=tolerance)
        return found("mean_shift", mean, float(known.mean()))

    def _categorical(self, values: np.ndarray, column: int) -> Finding:
        """Return the largest change in a categorical column's shares, by Cohen's h.

        If new values make up for much of that change, a value was probably renamed, so the new name is reported.
        """
        codes = self._preprocessor.category_codes[column - self._preprocessor.numeric]
        before, now = self._bank_shares(column), np.bincount(codes(values), minlength=codes.levels) / len(values)
        code = int(np.abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(before))).argmax())
        expected, observed = float(before[code]), float(now[code])
        new = Counter(filter(codes.is_new, values.tolist()))
        if new and new.total() / len(values) > 0.5 * abs(observed - expected):
            commonest, count = new.most_common(1)[0]
            distinct, rows = (1, count) if 2 * count > new.total() else (len(new), new.total())
            return self._finding(column, "new_value", 0.0, rows / len(values), value=shorten(commonest), count=distinct)
        if code < FIRST_COMMON:
            return self._finding(column, "missing" if code == MISSING else "rare_share", expected, observed)
        value = shorten(codes.value_of(code) or "")
        return self._finding(column, "share" if observed else "vanished", expected, observed, value=value)

    def _finding(self, column: int, symptom: Symptom, *figures: Any, value: str | None = None, **more: Any) -> Finding:
        subject = Subject(symptom, self._preprocessor.names[column], value)
        more["unit"] = self._preprocessor.kind.unit
        return Finding(subject, *figures, **more)


def _quantiles(values: np.ndarray) -> list[float]:
    """Return the minimum, the 5th, 50th and 95th percentiles, and the maximum."""
    return np.sort(values)[np.rint(np.array([0, 0.05, 0.5, 0.95, 1]) * (len(values) - 1)).astype(int)].tolist()
