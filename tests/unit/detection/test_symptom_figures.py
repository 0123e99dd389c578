"""The figures that the compiled loops report agree with pandas."""

import numpy as np
import pandas as pd
import pytest

from latentwatch.core.findings import Subject
from latentwatch.core.symptoms import NEW_VALUE
from support.symptoms import WINDOW, fit, table


def columns(rows, rng):
    return {
        "amount": rng.normal(10, 2, rows),
        "items": 2.0 * rng.integers(10, size=rows),
        "plan": rng.choice(np.array(["a", "b", "c"], object), rows),
    }


@pytest.fixture(scope="module")
def model():
    return fit(columns(4000, np.random.default_rng(0)), ordered=True)


@pytest.mark.parametrize("size", [24, 77, WINDOW])
def test_each_window_of_a_batch_gets_the_figures_of_its_own_rows(model, size):
    rng, windows = np.random.default_rng(size), []
    for _ in range(4):
        window = columns(size, rng)
        window["amount"][rng.random(size) < 0.2] = np.nan
        window["items"][rng.random(size) < 0.3] = 7  # The reference has only even numbers.
        window["plan"][rng.random(size) < 0.1] = "d"
        window["plan"][rng.random(size) < 0.1] = None
        windows.append(window)
    for window, symptoms in zip(windows, model.measure(list(map(table, windows))), strict=True):
        amount, items, plan = (pd.Series(cells) for cells in window.values())
        in_b, is_known = plan == "b", plan.isin(["a", "b", "c"])
        expected = {
            Subject("missing", "amount"): amount.isna().mean(),
            Subject("gaps", "amount"): (amount.isna().astype(int).diff() == 1).mean(),
            Subject("stuck", "items"): (items.diff() == 0).mean(),
            Subject("unseen", "items"): (items[:: -(-size // 24)] == 7).mean(),
            Subject("missing", "plan"): plan.isna().mean(),
            Subject("stuck", "plan"): ((plan == plan.shift()) & is_known).mean(),
            Subject("share", "plan", "b"): in_b.mean(),
            Subject("share", "plan", NEW_VALUE): (plan == "d").mean(),
            Subject("missing", "amount", slice=("plan", "b")): amount[in_b].isna().mean(),
            Subject("unseen", "items", slice=("plan", "b")): (items[in_b] == 7).mean(),
        }
        observed = dict(zip(symptoms.statistics.subjects, symptoms.observed.tolist(), strict=True))
        assert {subject: observed[subject] for subject in expected} == pytest.approx(expected, abs=1e-6)
        entries = items[items.diff() != 0].value_counts()
        commonest = entries.index[entries == entries.max()].min()
        assert observed[Subject("default", "items")] == pytest.approx(commonest, abs=items.std() / 64)
