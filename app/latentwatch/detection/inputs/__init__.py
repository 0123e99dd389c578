"""Describe each kind of input: tables, images and signals.

To add a kind, write a subclass of `InputKind` in a new file here, and list it in `registry.INPUT_KINDS`.
"""

from latentwatch.detection.inputs.base import InputKind
from latentwatch.detection.inputs.registry import input_kind

__all__ = ["InputKind", "input_kind"]
