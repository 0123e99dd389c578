"""Columns that lean the same way, window after window: one cumulative sum for each column and direction."""

import math
from dataclasses import dataclass, replace

from latentwatch.core.results import MeanShifts

EFFECT_FLOOR = 0.1  # standard deviations; a smaller change never pages, however certain it is

_LARGEST_STEP = 1.5  # nats; what is stronger than this is for the verdicts to see


@dataclass(frozen=True, slots=True, kw_only=True)
class ColumnCusum:
    column: str
    sign: int
    pressure: float = 0.0  # the share of the way to an incident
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
    leans: tuple[ColumnCusum, ...], levels: MeanShifts, now: tuple[int, float | None], budget: float
) -> tuple[ColumnCusum, ...]:
    """The leans that still have any pressure after one more window, the strongest first."""
    known = {(lean.column, lean.sign): lean for lean in leans}
    needed = math.log(budget * max(1, 2 * len(levels.names)))
    after = []
    for column, shift, noise, error in zip(levels.names, levels.shifts, levels.noise, levels.errors, strict=True):
        allowance = max(EFFECT_FLOOR, error + noise / 2)
        for sign in 1, -1:
            before, nats = known.get((column, sign)), (sign * shift - allowance) / noise
            if before is None and nats <= 0:
                continue
            before = before or ColumnCusum(column=column, sign=sign, began=now)
            pressure = min(1.0, before.pressure + min(_LARGEST_STEP, nats) / needed)
            if pressure > 0:
                total, variance = before.total + shift, before.variance + noise**2
                after.append(
                    replace(before, pressure=pressure, windows=before.windows + 1, total=total, variance=variance)
                )
    return tuple(sorted(after, key=lambda lean: (-lean.pressure, -lean.shift)))
