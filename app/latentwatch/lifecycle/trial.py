"""Opening a reference for service."""

import math
from pathlib import Path

import numpy as np

from latentwatch.errors import BadReference, LatentwatchError
from latentwatch.logs import describe
from latentwatch.reference import Reference, load
from latentwatch.schema import Batch


def load_and_try(folder: Path, device: str) -> Reference:
    """Testing one window shows that it works, and compiles the kernels before real windows wait on that."""
    try:
        reference = load(folder, device)
        schema, segment = reference.manifest.schema, reference.manifest.segment
        rows = max(8, reference.fitted.panel.fewest_rows) * segment
        numbers = np.zeros((rows, schema.width - len(schema.categorical)), schema.dtype)
        verdict = reference.test(Batch(numbers, np.full((rows, len(schema.categorical)), None)))
    except LatentwatchError:
        raise
    except Exception as error:
        raise BadReference(f"the reference in {folder} cannot be used: {describe(error)}") from None
    if math.isnan(verdict.score):
        raise BadReference(f"the reference in {folder} cannot be used: it gives no score")
    return reference
