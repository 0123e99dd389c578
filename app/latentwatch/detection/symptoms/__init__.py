"""Measure the symptoms of pipeline faults in the windows of a table, each against a null of its own."""

from latentwatch.detection.symptoms.fit import fit_symptoms
from latentwatch.detection.symptoms.model import SymptomModel
from latentwatch.detection.symptoms.table import Table

__all__ = ["SymptomModel", "Table", "fit_symptoms"]
