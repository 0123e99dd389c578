"""Describe a monitor's columns, and convert records, arrays and frames to typed batches.

Nothing here opens a file. The converters for records and arrays serve requests, so they do not import pandas.
"""

from latentwatch.data.schema.batch import Batch
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.schema import Schema

__all__ = ["Batch", "Column", "Schema"]
