"""Measure the symptoms of pipeline faults in the windows of a table, each against a null of its own.

The modules here use these words:

- A *number* is a numeric column, and a *category* is a categorical column.
- A column is *watched* if its symptoms are measured. A *context* column only helps to predict the others.
- A *score* is a number's value after a transform that gives it a spread of 1 (`scales.Scales`).
- A *term* is one input of the regressions, such as a score, the indicator of a value, or a sine of the time.
- A *cell of the grid* is a value that is rounded to a small share of its column's spread (`scales.GRID`).
- A *null* describes how a statistic varies in healthy windows.

`core.findings` lists the symptoms, and `alarms.steps` looks for steps in them. Unless a source is given, a constant in
this package was set by hand on the tuning streams of benchmarks/replay.py. It trades the faults that are named against
incidents on healthy traffic, or it bounds time and memory.
"""

from latentwatch.detection.symptoms.fit import fit_symptoms
from latentwatch.detection.symptoms.model import SymptomModel

__all__ = ["SymptomModel", "fit_symptoms"]
