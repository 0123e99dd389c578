"""What a reference can promise, found by trying faults on its own held-out rows."""

import numpy as np

from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.core.results import Verdict
from latentwatch.data.schema import Batch
from latentwatch.detection.reference import Reference

_SHIFTS = 0.1, 0.15, 0.2, 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5  # in standard deviations
_WINDOWS = 20
_COLUMNS = 3
_MAX_TRIAL_ROWS = 1024
_WINDOWS_FOR_A_NULL = {"time": 32, "shuffle": 4}  # in the bank


def sensitivity_report(reference: Reference, bank: Batch, rng: np.random.Generator) -> tuple[str, ...]:
    manifest = reference.manifest
    budget = FalseAlarmBudget.parse(manifest.false_alarm_every)
    soonest = 3 if manifest.order == "time" else 2
    lines = [
        f"Traffic like the reference should page less than once in {budget}.",
        f"A gross fault pages after {soonest} windows ({soonest * manifest.window_rows:,} rows).",
    ]
    size = max(reference.fitted.ensemble.fewest_rows, min(manifest.window, len(bank) // 2, _MAX_TRIAL_ROWS))
    varying = [
        j
        for j in range(len(manifest.schema.numeric) * (manifest.segment == 1))
        if len(np.unique(bank.numbers[:, j])) > 2
    ]
    if varying:
        columns = rng.permutation(varying)[:_COLUMNS]
        shift = float(np.median([_smallest_shift(reference, bank, column, size, budget, rng) for column in columns]))
        amount = f"{shift:g}" if np.isfinite(shift) else f"more than {_SHIFTS[-1]}"
        smaller = f" of {size:,} rows" * (size < manifest.window)
        hint = " A larger --window would see smaller ones." * (shift > 1 and size == manifest.window)
        lines.append(
            f"Within {_WINDOWS} windows{smaller}, a page takes a shift of {amount} s.d. in a typical column.{hint}"
        )
    needed = _WINDOWS_FOR_A_NULL[manifest.order]
    if len(bank) < needed * manifest.window:
        rows = -(-needed * manifest.window_rows * manifest.rows // len(bank))
        unit = "rows" if manifest.segment == 1 else "segments"
        lines.append(
            f"The reference is short: it supports windows of {max(2, len(bank) // needed):,} {unit}. "
            f"At {manifest.window:,}, p-values are rough and slight drift may not page. About {rows:,} rows would do."
        )
    return tuple(lines)


def _smallest_shift(
    reference: Reference, bank: Batch, column: int, size: int, budget: FalseAlarmBudget, rng: np.random.Generator
) -> float:
    ordered = reference.manifest.order == "time"
    rows = np.roll(np.arange(len(bank)), -rng.integers(len(bank))) if ordered else rng.permutation(len(bank))
    healthy = bank[np.resize(rows, _WINDOWS * size)]
    known = np.sort(bank.numbers[np.isfinite(bank.numbers[:, column]), column].astype(float).clip(-1e30, 1e30))

    def pages(shift: float) -> bool:
        numbers = healthy.numbers.astype(float)
        moved = numbers[:, column] + shift * known.std()
        # Values stay on the column's own grid: one that it never takes would give the fault away.
        above = np.searchsorted(known, moved).clip(1, len(known) - 1)
        low, high = known[above - 1], known[above]
        snapped = np.where(rng.random(len(moved)) * (high - low) < moved - low, high, low)
        numbers[:, column] = np.where(moved <= known[-1], snapped, moved)
        faulty = Batch(numbers, healthy.categories)
        return _pages(reference.test_many([faulty[i * size : (i + 1) * size] for i in range(_WINDOWS)]), budget)

    low, high = 0, len(_SHIFTS)
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if pages(_SHIFTS[middle]) else (middle + 1, high)
    return _SHIFTS[low] if low < len(_SHIFTS) else np.inf


def _pages(verdicts: list[Verdict], budget: FalseAlarmBudget) -> bool:
    windows = (ScoredWindow(window=i, time=None, verdict=verdict) for i, verdict in enumerate(verdicts))
    return bool(evaluate(AlarmState(), windows, budget).changes)
