"""Opening one version of a monitor's reference, from the first copy of it that works."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from latentwatch.errors import BadReference, LatentwatchError
from latentwatch.logs import describe
from latentwatch.reference import Reference, load
from latentwatch.schema import Batch


def open_version(version: str, places: Iterable[Path], device: str) -> tuple[Reference, Path]:
    failure = BadReference(f"version {version} is no longer in the models folder")
    for place in places:
        try:
            if (reference := _load_and_try(place, device)).manifest.version == version:
                return reference, place
        except BadReference as error:
            failure = error
    raise failure


def _load_and_try(folder: Path, device: str) -> Reference:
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
