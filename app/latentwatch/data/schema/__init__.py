"""Columns and their types; files, frames and JSON rows to typed batches. Only files and frames need pandas."""

from latentwatch.data.schema.batch import Batch
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.schema import Schema

__all__ = ["Batch", "Column", "Schema"]
