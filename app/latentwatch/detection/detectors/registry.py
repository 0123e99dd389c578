"""The detectors by name: which parts decide, and which only help to explain.

A class in `parts/` that sets `detector` to a name is a detector by itself, with nothing to register.
"""

import pkgutil
from dataclasses import dataclass
from importlib import import_module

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
from latentwatch.detection.detectors.papers.god2ks import God2ks
from latentwatch.detection.preprocessing import Inputs, Preprocessor

_COLUMN_STATISTICS = Distributions, Ranges, CategoryFrequencies
_FOR_TABLES = (
    God2ks,
    *_COLUMN_STATISTICS,
    Moments,
    Novelty,
    MultivariateMean,
    ScoreResiduals,
    Residuals,
    Conditionals,
    Duplicates,
)
_FOR_GRIDS = God2ks, *_COLUMN_STATISTICS, Moments, Novelty, MultiscaleEnergy, LatentEnergy, Duplicates


@dataclass(frozen=True)
class Detector:
    alone: type[Statistic] | None = None  # None for the default, which fuses many

    def deciding(self, preprocessor: Preprocessor) -> tuple[type[Statistic], ...]:
        return (self.alone,) if self.alone else _FOR_GRIDS if preprocessor.grid else _FOR_TABLES

    def inputs(self, flow: str) -> Inputs:
        """One statistic on the identity learns nothing, so it can take the rows as they are."""
        if flow == "identity" and self.alone is not None and not self.alone.trains:
            return "plain"
        return "raw" if flow == OWN_FLOW else "spread"

    def statistics(self, preprocessor: Preprocessor) -> list[type[Statistic]]:
        """Every detector has the column parts, to name the culprits and to recognise a gross fault."""
        wanted = dict.fromkeys(self.deciding(preprocessor) + _COLUMN_STATISTICS)
        return [statistic for statistic in wanted if statistic.supports(preprocessor)]

    def row_statistics(self, preprocessor: Preprocessor) -> list[type[Statistic]]:
        """Its own come first. Single rows need `Novelty`, whatever tests the windows."""
        return list(dict.fromkeys([*self.statistics(preprocessor), Novelty]))

    def ensemble(self, row_statistics: list[Statistic], rows: int, bank_rows: int, width: int) -> Ensemble:
        preprocessor = row_statistics[0].preprocessor
        return Ensemble(
            row_statistics[: len(self.statistics(preprocessor))], self.deciding(preprocessor), rows, bank_rows, width
        )


def _named_parts() -> dict[str, Detector]:
    modules = (import_module(f"{papers.__name__}.{module.name}") for module in pkgutil.iter_modules(papers.__path__))
    classes = (item for module in modules for item in vars(module).values() if isinstance(item, type))
    return {
        kind.detector: Detector(kind) for kind in classes if issubclass(kind, Statistic) and vars(kind).get("detector")
    }


DETECTORS = {"auto": Detector(), **dict(sorted(_named_parts().items()))}
