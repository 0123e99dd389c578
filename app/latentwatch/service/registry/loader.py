"""Load one version of a monitor's reference, and prove that it works."""

import math
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import torch

from latentwatch.compute.devices import run_on_device
from latentwatch.core.errors import BadReference, LatentwatchError
from latentwatch.core.logs import describe_error
from latentwatch.data.schema.from_numpy import blank_batch
from latentwatch.detection import Reference, load


def load_version(version: str, paths: Iterable[Path], device: str) -> tuple[Reference, Path]:
    """Return the reference from the first of these copies that works, and the path of that copy."""
    failure = BadReference(f"version {version} is no longer in the models folder")
    for path in paths:
        try:
            if (reference := run_on_device(device, partial(_load_and_test, path))).manifest.version == version:
                return reference, path
        except BadReference as error:
            failure = error
        except LatentwatchError:
            raise
        except Exception as error:
            failure = BadReference(f"the reference in {path} cannot be used: {describe_error(error)}")
    raise failure


def fewest_rows(reference: Reference) -> int:
    """Return the size of the smallest window that this reference can judge."""
    return reference.fitted.ensemble.fewest_rows * reference.manifest.segment


def _load_and_test(folder: Path, device: torch.device) -> Reference:
    """Load a reference and test one window. That also compiles the kernels, before real windows wait for them."""
    reference = load(folder, str(device))
    schema, rows = reference.manifest.schema, max(8 * reference.manifest.segment, fewest_rows(reference))
    if math.isnan(reference.test(blank_batch(schema, rows)).score):
        raise BadReference(f"the reference in {folder} cannot be used: it gives no score")
    return reference
