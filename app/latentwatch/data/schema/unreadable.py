"""Mark a damaged file in a monitor of pixels, whose rows are bytes and so have no missing value.

The mark is a row of fixed noise that no camera produces. It needs no field of its own in any stored or sent form.
"""

import hashlib

import numpy as np

from latentwatch.data.schema.batch import Batch
from latentwatch.data.schema.schema import Schema


def unreadable_row(schema: Schema) -> np.ndarray:
    """Return the pixels that stand for a file that cannot be read. They are stored, so they must never change."""
    return np.frombuffer(hashlib.shake_128(b"unreadable").digest(schema.width), np.uint8)


def is_unreadable(schema: Schema, rows: Batch) -> np.ndarray:
    """Flag the rows that stand for files that cannot be read. Only a monitor of pixels has any."""
    return (rows.numbers == unreadable_row(schema)).all(1) if schema.image else np.zeros(len(rows), bool)
