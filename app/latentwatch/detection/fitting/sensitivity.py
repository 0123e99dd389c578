"""Report what a reference can detect, by trying faults on its own held-out rows."""

from bisect import bisect_left
from itertools import islice

import numpy as np

from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate, fewest_windows_to_alarm
from latentwatch.alarms.budget import WindowRate
from latentwatch.core.results import Verdict
from latentwatch.core.steps import LONGEST
from latentwatch.core.wording import shorten
from latentwatch.data.schema import Batch
from latentwatch.detection.reference import Reference
from latentwatch.detection.reference.symptom_models import SymptomModels
from latentwatch.detection.symptoms.sensitivity import SHIFTS, smallest_shifts
from latentwatch.fit_options import FitOptions

# These were chosen by hand. More trials make the report more exact, and the fit slower.
_TRIAL_SHIFTS = 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5  # The shifts to try, in standard deviations.
_WINDOWS = 20  # The length of one trial.
_COLUMNS = 3  # The number of columns that are shifted, one at a time.
_WIDE = 1024  # In rows with more columns, only one is shifted.
_CELLS_AT_ONCE = 1 << 18  # A trial is scored in steps of this many values, and ends at the first alarm.
_MAX_TRIAL_ROWS = 1024  # The largest window in a trial.
_WINDOWS_FOR_A_NULL = {"time": 32, "shuffle": 4}  # A bank with fewer windows than this is reported as short.
_NAMED_COLUMNS = 8  # The most columns that one sentence lists.


def promised_shifts(models: SymptomModels, rows: Batch, options: FitOptions) -> dict[str, float | None]:
    """Return each numeric column's smallest sudden shift that is critical, or None if no shift that was tried is."""
    budget = FalseAlarmBudget.parse(options.false_alarm_every).in_windows(WindowRate())
    shifts = smallest_shifts(models.main, rows, budget)
    return {name: float(shift) if np.isfinite(shift) else None for name, shift in shifts.items()}


def sensitivity_report(reference: Reference, bank: Batch, rng: np.random.Generator) -> tuple[str, ...]:
    """Return sentences that say how rarely the reference alarms by mistake, and how large a fault it needs."""
    manifest, kind = reference.manifest, reference.fitted.preprocessor.kind
    budget = FalseAlarmBudget.parse(manifest.false_alarm_every)
    soonest = fewest_windows_to_alarm(autocorrelated=manifest.order == "time")
    lines = [
        f"Traffic like the reference should raise an alarm less than once in {budget}.",
        f"A gross fault raises an alarm after {soonest} windows ({soonest * manifest.window_rows:,} rows).",
    ]
    size = max(reference.fitted.ensemble.fewest_rows, min(manifest.window, len(bank) // 2, _MAX_TRIAL_ROWS))
    if reference.fitted.symptoms:
        lines += _promises(manifest.smallest_shifts)
        if reference.fitted.symptoms.without_times:
            lines.append(f"Send {manifest.schema.time!r} with each row. Without it, daily and weekly cycles hide more.")
    elif manifest.schema.contents:
        pass  # A shift in standard deviations means nothing for text or photos.
    elif kind.has_raw_columns and (columns := _trial_columns(bank, rng)):
        shift = float(np.median([_smallest_shift(reference, bank, column, size, budget, rng) for column in columns]))
        amount = f"{shift:g}" if np.isfinite(shift) else f"more than {_TRIAL_SHIFTS[-1]}"
        windows = f"{_WINDOWS} windows of {size:,} rows" if size < manifest.window else f"{_WINDOWS} windows"
        lines.append(
            f"In a typical column, the smallest shift that raises an alarm within {windows} is {amount} "
            "standard deviations."
        )
        if shift > 1 and size == manifest.window:
            lines[-1] += " A larger window would detect smaller shifts."
    needed = _WINDOWS_FOR_A_NULL[manifest.order]
    if len(bank) < needed * manifest.window:
        rows = -(-needed * manifest.window_rows * manifest.rows // len(bank))
        lines.append(
            f"The reference is short: it supports windows of {max(2, len(bank) // needed):,} {kind.unit}. "
            f"With windows of {manifest.window:,}, p-values are rough and slight drift may raise no alarm. "
            f"About {rows:,} rows would do."
        )
    return tuple(lines)


def _promises(shifts: dict[str, float | None]) -> list[str]:
    """Return one sentence for each size of shift, with its columns. The last one names the weakest columns."""
    lines = []
    for size in sorted(set(shifts.values()), key=lambda size: size or np.inf):
        names = [repr(shorten(name)) for name, shift in shifts.items() if shift == size]
        listed = ", ".join(names[:_NAMED_COLUMNS])
        if len(names) > _NAMED_COLUMNS:
            listed += f" and {len(names) - _NAMED_COLUMNS:,} more"
        if size is None:
            lines.append(f"Even a shift of {SHIFTS[-1]} standard deviations may raise no critical alarm in {listed}.")
        else:
            lines.append(
                f"A sudden shift of {size:g} standard deviations raises a critical alarm within {LONGEST} windows "
                f"in {listed}."
            )
    if len(lines) > 1:
        lines[-1] += " The monitor is weakest there."
    return lines


def _trial_columns(bank: Batch, rng: np.random.Generator) -> list[int]:
    """Choose the columns to shift, among those that have more than two values."""
    width = bank.numbers.shape[1]
    varying = (int(j) for j in rng.permutation(width) if len(np.unique(bank.numbers[:, j])) > 2)
    return list(islice(varying, _COLUMNS if width <= _WIDE else 1))


def _smallest_shift(
    reference: Reference, bank: Batch, column: int, size: int, budget: FalseAlarmBudget, rng: np.random.Generator
) -> float:
    """Return the smallest of `_TRIAL_SHIFTS` in this column that raises an alarm, or infinity if none does."""
    ordered = reference.manifest.order == "time"
    rows = np.roll(np.arange(len(bank)), -rng.integers(len(bank))) if ordered else rng.permutation(len(bank))
    steps = min(_WINDOWS, -(-_WINDOWS * size * bank.numbers.shape[1] // _CELLS_AT_ONCE))
    trial = np.array_split(np.resize(rows, (_WINDOWS, size)), steps)
    known = np.sort(bank.numbers[np.isfinite(bank.numbers[:, column]), column].astype(float).clip(-1e30, 1e30))

    def shifted(healthy: Batch, shift: float) -> Batch:
        numbers = healthy.numbers.astype(float)
        moved = numbers[:, column] + shift * known.std()
        # Round to values that the column takes. Any other value would make the fault too easy to detect.
        above = np.searchsorted(known, moved).clip(1, len(known) - 1)
        low, high = known[above - 1], known[above]
        snapped = np.where(rng.random(len(moved)) * (high - low) < moved - low, high, low)
        numbers[:, column] = np.where(moved <= known[-1], snapped, moved)
        return Batch(numbers, healthy.categories)

    def alarms(shift: float) -> bool:
        verdicts: list[Verdict] = []
        for windows in trial:
            verdicts += reference.test_many([shifted(bank[window], shift) for window in windows])
            if _raises_alarm(verdicts, budget):
                return True
        return False

    first = bisect_left(_TRIAL_SHIFTS, True, key=alarms)
    return _TRIAL_SHIFTS[first] if first < len(_TRIAL_SHIFTS) else np.inf


def _raises_alarm(verdicts: list[Verdict], budget: FalseAlarmBudget) -> bool:
    windows = (ScoredWindow(window=i, time=None, verdict=verdict) for i, verdict in enumerate(verdicts))
    return bool(evaluate(AlarmState(), windows, budget).changes)
