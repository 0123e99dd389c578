"""Measure the symptoms of pipeline faults in the windows of a table, each against a null of its own.

`core.findings` lists the symptoms, and `alarms.steps` looks for steps in them. Unless a source is given, a constant in
this package was set by hand on the tuning streams of benchmarks/replay.py. It trades the faults that are named against
incidents on healthy traffic, or it bounds time and memory.
"""

from latentwatch.detection.symptoms.fit import fit_symptoms
from latentwatch.detection.symptoms.model import SymptomModel

__all__ = ["SymptomModel", "fit_symptoms"]
