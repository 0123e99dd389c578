"""Model the quality of the user's model from its reference. docs/quality.md explains the method."""

from latentwatch.detection.quality.fit import fit_quality
from latentwatch.detection.quality.model import STORED_AS, QualityModel
from latentwatch.detection.quality.report import describe_model

__all__ = ["STORED_AS", "QualityModel", "describe_model", "fit_quality"]
