"""Work out, for each numeric column, the smallest sudden shift that opens a critical incident within six windows."""

import numpy as np

from latentwatch.alarms.steps import MATERIAL_EFFECT, step_threshold
from latentwatch.data.schema import Batch
from latentwatch.detection.symptoms import SymptomModel
from latentwatch.detection.symptoms.scales import LARGEST_SCORE
from latentwatch.detection.symptoms.terms import encode_rows

SHIFTS = 0.3, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10  # These are in standard deviations.
_MARGIN = 2.5  # The step and its standard error are both measured with noise, so allow this many standard errors.
_LEAST_STEP = 1.5 * MATERIAL_EFFECT  # A shift moves the scores of some windows less than those of others.
_SAMPLE_ROWS = 1000


def smallest_shifts(model: SymptomModel, table: Batch, budget: float) -> dict[str, float]:
    """Return the shift, up or down, for each watched column. It is infinite if none of `SHIFTS` is enough.

    `table` holds the reference's rows, and `budget` is in windows. The figure comes from the null of the column's
    level and relation, so it holds for traffic like the reference, in windows of the usual size.
    """
    layout, scales, statistics, noise = model.layout, model.scales, model.statistics, model.nulls.noise[-1]
    standard = encode_rows(table[:: -(-len(table) // _SAMPLE_ROWS)], layout, scales, None).standard[: layout.watched]
    known = np.isfinite(standard).sum(1).clip(1)

    def moved(shift: float) -> np.ndarray:
        scores = [scales.scores(standard + some).clip(-LARGEST_SCORE, LARGEST_SCORE) for some in (0, shift)]
        return np.nansum(np.abs(scores[1] - scores[0]), 1) / known

    steps = np.array([np.minimum(moved(shift), moved(-shift)) for shift in SHIFTS]).T
    limit, smallest = step_threshold(noise, budget), {}
    for number, some in zip(layout.numbers, steps, strict=False):
        error = noise[-1, statistics.means(number.name)].min()
        enough = some >= max((limit + _MARGIN) * error, _LEAST_STEP + _MARGIN * error)
        smallest[number.name] = SHIFTS[enough.argmax()] if enough.any() else np.inf
    return smallest
