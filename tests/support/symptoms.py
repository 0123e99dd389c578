"""Run tables through the symptom statistics and the rule, with a whole-row test that sees nothing."""

from dataclasses import replace

import numpy as np

from latentwatch.alarms import AlarmState, ScoredWindow, update_alarm
from latentwatch.alarms.budget import FalseAlarmBudget
from latentwatch.core.results import Verdict
from latentwatch.data.schema import Batch
from latentwatch.detection.symptoms import fit_symptoms

WINDOW = 128
CALM = Verdict(rows=WINDOW, reference="v", evidence=-2.0)


def table(columns, times=None):
    numbers = [cells for cells in columns.values() if cells.dtype != object]
    categories = [cells for cells in columns.values() if cells.dtype == object]
    rows = len(next(iter(columns.values())))
    return Batch(
        np.array(numbers, float).reshape(-1, rows).T, np.array(categories, object).reshape(-1, rows).T, times=times
    )


def fit(columns, times=None, window=WINDOW, ordered=False, **options):
    names = ([name for name, cells in columns.items() if (cells.dtype == object) == text] for text in (False, True))
    return fit_symptoms(table(columns, times), *names, window=window, ordered=ordered, **options)


def scored(model, columns, times=None, window=WINDOW):
    rows = table(columns, times)
    windows = [rows[start : start + window] for start in range(0, len(rows), window)]
    measured = model.measure([some[:: model.thinning(some)] for some in windows])
    return [ScoredWindow(window=i, time=None, verdict=replace(CALM, symptoms=some)) for i, some in enumerate(measured)]


def incidents_of(windows, budget=None):
    """Return each incident in its last state."""
    state, incidents = AlarmState(), {}
    for window in windows:
        state, changes = update_alarm(state, window, budget or FalseAlarmBudget())
        incidents.update({one.id: one for one in changes})
    return list(incidents.values())


def during(rows, first, last=10**9, window=WINDOW):
    return (first <= np.arange(rows) // window) & (np.arange(rows) // window < last)
