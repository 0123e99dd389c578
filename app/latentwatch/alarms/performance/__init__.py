"""Measure a model's quality from its labels, and open incidents when it drops. docs/quality.md explains the rule."""

from latentwatch.alarms.performance.baseline import Baseline
from latentwatch.alarms.performance.measure import measured_quality
from latentwatch.alarms.performance.records import RECORD, with_labels
from latentwatch.alarms.performance.rule import LabelRule, PerformanceUpdate, end_performance, update_performance
from latentwatch.alarms.performance.state import PerformanceState

__all__ = [
    "RECORD",
    "Baseline",
    "LabelRule",
    "PerformanceState",
    "PerformanceUpdate",
    "end_performance",
    "measured_quality",
    "update_performance",
    "with_labels",
]
