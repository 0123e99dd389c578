"""Follow each column's mean with a two-sided CUSUM, to find a small shift that lasts.

A CUSUM (cumulative sum; Page, 1954) adds up how far each window lies beyond an allowance, and starts again whenever it
falls to zero. Each column has one sum for a rise and one for a fall.
"""

import math

from msgspec import Struct, field, structs

from latentwatch.core.findings import Finding, Subject
from latentwatch.core.results import MeanShifts

# Both were chosen by hand, to trade speed and sensitivity for fewer alarms.
EFFECT_FLOOR = 0.1  # A change of fewer standard deviations never opens an incident, however certain it is.
_LARGEST_STEP = 1.5  # One window adds at most this many nats. Stronger changes are left to the verdicts' CUSUM.


class ColumnCusum(Struct, frozen=True, kw_only=True):
    """Hold the CUSUM of one column in one direction, since it last left zero. It is stored as JSON.

    Attributes:
        column: The column's name.
        sign: 1 for a rise, and -1 for a fall.
        cusum_ratio: The sum divided by its threshold. An incident opens at 1, and the ratio goes no higher.
        began: The number and the time of the window in which the sum left zero.
        windows: The number of windows since then, that one included.
        total: The sum of the column's shifts in those windows, in standard deviations.
        variance: The variance of `total` in healthy traffic.
    """

    column: str
    sign: int
    cusum_ratio: float = field(default=0.0, name="pressure")
    began: tuple[int, float | None]
    windows: int = 0
    total: float = 0.0
    variance: float = 0.0

    @property
    def shift(self) -> float:
        """Return the size of the mean shift, in the column's standard deviations."""
        return abs(self.total) / self.windows

    @property
    def score(self) -> float:
        """Return the size of the mean shift, in standard errors."""
        return abs(self.total) / math.sqrt(self.variance)

    def finding(self) -> Finding:
        """Return the change that this sum has found."""
        subject, observed = Subject("drift", self.column), self.sign * self.shift
        began, effect = self.began[0], self.shift
        return Finding(
            subject, None, observed, count=self.windows, began_window=began, effect=effect, evidence=self.score
        )


def update_column_cusums(
    cusums: tuple[ColumnCusum, ...], means: MeanShifts, now: tuple[int, float | None], budget: float
) -> tuple[ColumnCusum, ...]:
    """Add one window to the sums, and return those that are above zero, the highest first.

    A step is (shift − allowance) / noise. Where the allowance is the reference's error plus half the noise, that is
    the log-likelihood ratio of a shift of one standard error beyond the reference's error. The sums share the budget
    equally, so each has the threshold log(budget × the number of sums).

    Args:
        cusums: The sums that were above zero before this window.
        means: The shift of each column in this window.
        now: The number and the time of this window.
        budget: The least mean number of healthy windows between false alarms.
    """
    known = {(cusum.column, cusum.sign): cusum for cusum in cusums}
    threshold = math.log(budget * max(1, 2 * len(means.names)))
    after = []
    for column, shift, noise, error in zip(means.names, means.shifts, means.noise, means.errors, strict=True):
        allowance = max(EFFECT_FLOOR, error + noise / 2)
        for sign in 1, -1:
            old, step = known.get((column, sign)), (sign * shift - allowance) / noise
            if old is None and step <= 0:
                continue
            old = old or ColumnCusum(column=column, sign=sign, began=now)
            ratio = min(1.0, old.cusum_ratio + min(_LARGEST_STEP, step) / threshold)
            if ratio > 0:
                windows, total, variance = old.windows + 1, old.total + shift, old.variance + noise**2
                after.append(structs.replace(old, cusum_ratio=ratio, windows=windows, total=total, variance=variance))
    return tuple(sorted(after, key=lambda cusum: (-cusum.cusum_ratio, -cusum.shift)))
