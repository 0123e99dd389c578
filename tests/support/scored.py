"""Synthetic rows with a model's output and its labels."""

import numpy as np
import pandas as pd
from scipy.special import expit

from latentwatch.data.readers.options import ReadOptions
from latentwatch.detection.fitting.dataset import read_reference
from latentwatch.detection.quality import fit_quality
from latentwatch.fit_options import FitOptions


def loans(rows, seed, *, south=0.2, spread=1.0):
    """The score is too bold everywhere, and it is also too high in the south. `noise` has no bearing on anything."""
    rng = np.random.default_rng(seed)
    income, debt = rng.normal(size=(2, rows)) * spread
    region = np.where(rng.random(rows) < south, "south", rng.choice(["north", "east", "west"], rows))
    signal = 2 * income - debt
    chance = expit(signal - 2.0 * (region == "south"))
    return pd.DataFrame(
        {
            "income": income,
            "debt": debt,
            "noise": rng.normal(size=rows),
            "region": region,
            "score": expit(2 * signal),
            "repaid": (rng.random(rows) < chance).astype(int),
        }
    )


def quality_of(rows, prediction="score", label="repaid", **keywords):
    """Fit only what a reference knows about the model, which is quicker than a whole fit."""
    options = FitOptions(prediction=prediction, label=label, **{"order": "shuffle", **keywords})
    schema, batch, order = read_reference(rows, options, ReadOptions())
    return fit_quality(schema, batch, options, ordered=order.kind == "time")
