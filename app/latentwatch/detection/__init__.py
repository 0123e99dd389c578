"""Fit a reference, calibrate it, test windows against it, explain the results, and save and load it.

Each subpackage imports only those after it: fitting, reference, explain and symptoms, calibration, detectors,
preprocessing, inputs.
"""

from latentwatch.detection.fitting.api import fit, refit
from latentwatch.detection.reference import Reference, load

__all__ = ["Reference", "fit", "load", "refit"]
