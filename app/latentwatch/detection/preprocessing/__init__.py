"""Prepare rows for the statistics: standardise them, code their categories, rank them and run the flow."""

from latentwatch.detection.preprocessing.preprocessor import Inputs, Latents, PreparedRows, Preprocessor, Scaling

__all__ = ["Inputs", "Latents", "PreparedRows", "Preprocessor", "Scaling"]
