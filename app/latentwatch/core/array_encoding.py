"""Let msgspec encode NumPy arrays, as data and never as pickles."""

import io
from typing import Any

import numpy as np


def save_array(array: np.ndarray) -> bytes:
    """Encode an array. This is an `enc_hook`."""
    file = io.BytesIO()
    np.save(file, array, allow_pickle=False)
    return file.getvalue()


def load_array(_: type, saved: Any) -> np.ndarray:
    """Decode what `save_array` returned. This is a `dec_hook`."""
    return np.load(io.BytesIO(saved), allow_pickle=False)
