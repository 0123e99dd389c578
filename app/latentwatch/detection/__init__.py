"""Fit a reference, calibrate it, test windows against it, explain the result, save and load."""

from latentwatch.detection.detectors.registry import DETECTORS
from latentwatch.detection.fitting.api import fit, refit
from latentwatch.detection.reference import Reference, load

__all__ = ["DETECTORS", "Reference", "fit", "load", "refit"]
