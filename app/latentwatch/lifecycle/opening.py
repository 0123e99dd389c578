"""Opening one version of a monitor's reference, from the first copy of it that works."""

from collections.abc import Iterable
from pathlib import Path

from latentwatch.errors import BadReference
from latentwatch.lifecycle.trial import load_and_try
from latentwatch.reference import Reference


def open_version(version: str, places: Iterable[Path], device: str) -> tuple[Reference, Path]:
    failure = BadReference(f"version {version} is no longer in the models folder")
    for place in places:
        try:
            if (reference := load_and_try(place, device)).manifest.version == version:
                return reference, place
        except BadReference as error:
            failure = error
    raise failure
