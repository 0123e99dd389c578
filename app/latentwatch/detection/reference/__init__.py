"""Hold a fitted reference, test rows against it, and save and load it."""

from latentwatch.detection.reference.scoring import Reference, load

__all__ = ["Reference", "load"]
