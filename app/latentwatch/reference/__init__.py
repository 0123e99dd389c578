"""Fit a reference, calibrate it, test windows against it, explain the result, save and load."""

from latentwatch.reference.detectors import DETECTORS
from latentwatch.reference.fitting import fit, refit
from latentwatch.reference.reference import Reference, load

__all__ = ["DETECTORS", "Reference", "fit", "load", "refit"]
