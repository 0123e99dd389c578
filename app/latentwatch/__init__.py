"""Monitor a model's inputs for drift. The names are imported on first use, so the API process never imports torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from latentwatch import stats
    from latentwatch.core.errors import LatentwatchError
    from latentwatch.core.results import Verdict
    from latentwatch.detection import Reference, fit, load

__version__ = "0.2.0"
__all__ = ["LatentwatchError", "Reference", "Verdict", "fit", "load", "stats"]

_HOMES = {
    "LatentwatchError": "core.errors",
    "Reference": "detection",
    "Verdict": "core.results",
    "fit": "detection",
    "load": "detection",
}


def __getattr__(name: str) -> Any:
    if name == "stats":
        return import_module("latentwatch.stats")
    if name in _HOMES:
        return getattr(import_module(f"latentwatch.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'latentwatch' has no attribute {name!r}")
