"""Get a DataFrame's columns as arrays, because making a Series costs many times more than reading a window's cells."""

from typing import Any, TypeAlias

import numpy as np
import pandas as pd

Cells: TypeAlias = Any  # This is a NumPy array, or one of pandas' extension arrays.


def column_arrays(frame: pd.DataFrame) -> list[Cells]:
    """Return the cells of each column. They share the frame's memory, so they must not be changed."""
    if hasattr(type(frame), "_iter_column_arrays"):  # pandas has no public way, so a later release may lack this one.
        return list(frame._iter_column_arrays())
    return [cells_of(column) for _, column in frame.items()]


def cells_of(column: pd.Series) -> Cells:
    """Return the cells of one column, as `column_arrays` does."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) and column.dtype.kind not in "mM" else column.array


def as_objects(cells: Cells) -> np.ndarray:
    """Return the cells as Python objects. A missing one is None."""
    if isinstance(cells, np.ndarray) and cells.dtype.kind in "biu":
        return cells.astype(object)
    return pd.Series(cells, dtype=cells.dtype, copy=False).to_numpy(object, na_value=None)
