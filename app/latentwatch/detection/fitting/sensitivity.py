"""Report what a reference can detect, by trying faults on its own held-out rows."""

from bisect import bisect_left

import numpy as np

from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate, fewest_windows_to_alarm
from latentwatch.core.results import Verdict
from latentwatch.data.schema import Batch
from latentwatch.detection.reference import Reference

# These were chosen by hand. More trials make the report more exact, and the fit slower.
_SHIFTS = 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5  # The shifts to try, in standard deviations.
_WINDOWS = 20  # The length of one trial.
_COLUMNS = 3  # The number of columns that are shifted, one at a time.
_MAX_TRIAL_ROWS = 1024  # The largest window in a trial.
_WINDOWS_FOR_A_NULL = {"time": 32, "shuffle": 4}  # A bank with fewer windows than this is reported as short.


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
    if kind.has_raw_columns and (varying := [j for j, one in enumerate(bank.numbers.T) if len(np.unique(one)) > 2]):
        columns = rng.permutation(varying)[:_COLUMNS]
        shift = float(np.median([_smallest_shift(reference, bank, column, size, budget, rng) for column in columns]))
        amount = f"{shift:g}" if np.isfinite(shift) else f"more than {_SHIFTS[-1]}"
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


def _smallest_shift(
    reference: Reference, bank: Batch, column: int, size: int, budget: FalseAlarmBudget, rng: np.random.Generator
) -> float:
    """Return the smallest of `_SHIFTS` in this column that raises an alarm, or infinity if none does."""
    ordered = reference.manifest.order == "time"
    rows = np.roll(np.arange(len(bank)), -rng.integers(len(bank))) if ordered else rng.permutation(len(bank))
    healthy = bank[np.resize(rows, _WINDOWS * size)]
    known = np.sort(bank.numbers[np.isfinite(bank.numbers[:, column]), column].astype(float).clip(-1e30, 1e30))

    def alarms(shift: float) -> bool:
        numbers = healthy.numbers.astype(float)
        moved = numbers[:, column] + shift * known.std()
        # Round to values that the column takes. Any other value would make the fault too easy to detect.
        above = np.searchsorted(known, moved).clip(1, len(known) - 1)
        low, high = known[above - 1], known[above]
        snapped = np.where(rng.random(len(moved)) * (high - low) < moved - low, high, low)
        numbers[:, column] = np.where(moved <= known[-1], snapped, moved)
        faulty = Batch(numbers, healthy.categories)
        return _raises_alarm(reference.test_many([faulty[i * size : (i + 1) * size] for i in range(_WINDOWS)]), budget)

    first = bisect_left(_SHIFTS, True, key=alarms)
    return _SHIFTS[first] if first < len(_SHIFTS) else np.inf


def _raises_alarm(verdicts: list[Verdict], budget: FalseAlarmBudget) -> bool:
    windows = (ScoredWindow(window=i, time=None, verdict=verdict) for i, verdict in enumerate(verdicts))
    return bool(evaluate(AlarmState(), windows, budget).changes)
