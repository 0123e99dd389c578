"""The detectors by name: which parts decide, and which only help to explain.

A class in `parts/` that sets `detector` to a name is a detector by itself, with nothing to register.
"""

import pkgutil
from dataclasses import dataclass
from importlib import import_module
from typing import Self

from latentwatch.core.errors import BadReference
from latentwatch.core.results import OWN_FLOW
from latentwatch.detection.detectors import papers
from latentwatch.detection.detectors.base import Statistic
from latentwatch.detection.detectors.builtin.conditionals import Conditionals
from latentwatch.detection.detectors.builtin.duplicates import Duplicates
from latentwatch.detection.detectors.builtin.energy import LatentEnergy, MultiscaleEnergy
from latentwatch.detection.detectors.builtin.frequencies import CategoryFrequencies
from latentwatch.detection.detectors.builtin.marginals import Distributions, Moments, Ranges
from latentwatch.detection.detectors.builtin.multivariate_mean import MultivariateMean
from latentwatch.detection.detectors.builtin.novelty import Novelty
from latentwatch.detection.detectors.builtin.residuals import Residuals, ScoreResiduals
from latentwatch.detection.detectors.ensemble import Ensemble
from latentwatch.detection.preprocessing import Inputs, Preprocessor

_COLUMN_STATISTICS = Distributions, Ranges, CategoryFrequencies
_BUILTIN = (
    *_COLUMN_STATISTICS,
    Moments,
    Novelty,
    MultivariateMean,
    ScoreResiduals,
    Residuals,
    Conditionals,
    Duplicates,
    MultiscaleEnergy,
    LatentEnergy,
)


@dataclass(frozen=True)
class Detector:
    """The statistics that decide whether a window has drifted. A manifest lists them by their stored keys."""

    deciding: tuple[type[Statistic], ...]

    @classmethod
    def of(cls, keys: tuple[str, ...]) -> Self:
        """Return the detector that combines the statistics with these stored keys."""
        if unknown := [key for key in keys if key not in STATISTICS]:
            raise BadReference(f"this release lacks the reference's statistic {unknown[0]!r}; upgrade latentwatch")
        return cls(tuple(STATISTICS[key] for key in keys))

    def inputs(self, flow: str) -> Inputs:
        """One statistic on the identity learns nothing, so it can take the rows as they are."""
        if flow == "identity" and len(self.deciding) == 1 and not self.deciding[0].trains:
            return "plain"
        return "raw" if flow == OWN_FLOW else "spread"

    def parts(self, preprocessor: Preprocessor) -> list[type[Statistic]]:
        """Every detector has the column parts, to name the culprits and to recognise a gross fault."""
        wanted = dict.fromkeys(self.deciding + _COLUMN_STATISTICS)
        return [part for part in wanted if part.supports(preprocessor)]

    def row_statistics(self, preprocessor: Preprocessor) -> list[type[Statistic]]:
        """Its own come first. Single rows need `Novelty`, whatever tests the windows."""
        return list(dict.fromkeys([*self.parts(preprocessor), Novelty]))

    def ensemble(self, row_statistics: list[Statistic], rows: int, bank_rows: int, width: int) -> Ensemble:
        preprocessor = row_statistics[0].preprocessor
        return Ensemble(row_statistics[: len(self.parts(preprocessor))], self.deciding, rows, bank_rows, width)


def _named_parts() -> dict[str, type[Statistic]]:
    modules = (import_module(f"{papers.__name__}.{module.name}") for module in pkgutil.iter_modules(papers.__path__))
    classes = (item for module in modules for item in vars(module).values() if isinstance(item, type))
    return {kind.detector: kind for kind in classes if issubclass(kind, Statistic) and vars(kind).get("detector")}


_NAMED = dict(sorted(_named_parts().items()))
STATISTICS = {statistic.stored_as: statistic for statistic in (*_BUILTIN, *_NAMED.values())}
DETECTORS = ("auto", *_NAMED)


def statistic_keys(detector: str, default: tuple[str, ...]) -> tuple[str, ...]:
    """Return the stored keys of the statistics that the named detector uses. "auto" uses `default`."""
    return default if detector == "auto" else (_NAMED[detector].stored_as,)
