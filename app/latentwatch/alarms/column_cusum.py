"""Columns that lean the same way, window after window: one cumulative sum for each column and direction."""

import math

from msgspec import Struct, field
from msgspec.structs import replace

from latentwatch.core.results import MeanShifts

EFFECT_FLOOR = 0.1  # standard deviations; a smaller change never pages, however certain it is

_LARGEST_STEP = 1.5  # nats; what is stronger than this is for the verdicts to see


class ColumnCusum(Struct, frozen=True, kw_only=True):
    column: str
    sign: int
    cusum_ratio: float = field(default=0.0, name="pressure")  # the share of the way to an incident
    began: tuple[int, float | None]  # a window and its time
    windows: int = 0
    total: float = 0.0  # of its shifts in those windows
    variance: float = 0.0  # of that total, in healthy traffic

    @property
    def shift(self) -> float:
        return abs(self.total) / self.windows

    @property
    def score(self) -> float:
        return abs(self.total) / math.sqrt(self.variance)

    @property
    def change(self) -> str:
        side = "above" if self.sign > 0 else "below"
        return f"has stayed about {self.shift:.1f} s.d. {side} its usual level for {self.windows} windows"


def update_column_cusums(
    column_cusums: tuple[ColumnCusum, ...], levels: MeanShifts, now: tuple[int, float | None], budget: float
) -> tuple[ColumnCusum, ...]:
    """The leans that still have any pressure after one more window, the strongest first."""
    known = {(cusum.column, cusum.sign): cusum for cusum in column_cusums}
    needed = math.log(budget * max(1, 2 * len(levels.names)))
    after = []
    for column, shift, noise, error in zip(levels.names, levels.shifts, levels.noise, levels.errors, strict=True):
        allowance = max(EFFECT_FLOOR, error + noise / 2)
        for sign in 1, -1:
            before, nats = known.get((column, sign)), (sign * shift - allowance) / noise
            if before is None and nats <= 0:
                continue
            before = before or ColumnCusum(column=column, sign=sign, began=now)
            cusum_ratio = min(1.0, before.cusum_ratio + min(_LARGEST_STEP, nats) / needed)
            if cusum_ratio > 0:
                total, variance = before.total + shift, before.variance + noise**2
                after.append(
                    replace(before, cusum_ratio=cusum_ratio, windows=before.windows + 1, total=total, variance=variance)
                )
    return tuple(sorted(after, key=lambda cusum: (-cusum.cusum_ratio, -cusum.shift)))
