"""List the statistics and the detectors.

To add a `--detector`, write its `Statistic` in one new file, and add one line to `fit_options.PLAIN_DETECTORS`. To
add a statistic that the default detector can use, add one line to `_BUILTIN`. Then add its `stored_as` key to the
`default_statistics` of each input kind that should use it.
"""

from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Self

from latentwatch.core.errors import BadReference
from latentwatch.core.results import OWN_FLOW
from latentwatch.detection.detectors.base import Statistic
from latentwatch.detection.detectors.builtin.clusters import Clusters
from latentwatch.detection.detectors.builtin.conditionals import Conditionals
from latentwatch.detection.detectors.builtin.denoising import Denoising
from latentwatch.detection.detectors.builtin.duplicates import Duplicates
from latentwatch.detection.detectors.builtin.energy import LatentEnergy, MultiscaleEnergy
from latentwatch.detection.detectors.builtin.extremes import Extremes
from latentwatch.detection.detectors.builtin.frequencies import CategoryFrequencies
from latentwatch.detection.detectors.builtin.marginals import Distributions, Moments, Ranges
from latentwatch.detection.detectors.builtin.multivariate_mean import MultivariateMean
from latentwatch.detection.detectors.builtin.novelty import Novelty
from latentwatch.detection.detectors.builtin.residuals import Residuals, ScoreResiduals
from latentwatch.detection.detectors.builtin.unfamiliar import Unfamiliar
from latentwatch.detection.detectors.ensemble import Ensemble
from latentwatch.detection.preprocessing import Inputs, Preprocessor
from latentwatch.fit_options import PLAIN_DETECTORS

_DETECTORS = {name: resolve_name(f"{__package__}.{path}") for name, path in PLAIN_DETECTORS.items()}
_COLUMN_STATISTICS = Distributions, Ranges, CategoryFrequencies
_BUILTIN: tuple[type[Statistic], ...] = (
    *_COLUMN_STATISTICS,
    Clusters,
    Conditionals,
    Denoising,
    Duplicates,
    Extremes,
    LatentEnergy,
    Moments,
    MultiscaleEnergy,
    MultivariateMean,
    Novelty,
    Residuals,
    ScoreResiduals,
    Unfamiliar,
)

STATISTICS = {statistic.stored_as: statistic for statistic in (*_BUILTIN, *_DETECTORS.values())}


@dataclass(frozen=True)
class Detector:
    """Hold the statistics that decide whether a window has drifted. A manifest lists them by their stored keys."""

    deciding: tuple[type[Statistic], ...]

    @classmethod
    def of(cls, keys: tuple[str, ...]) -> Self:
        """Return the detector that combines the statistics with these stored keys."""
        if unknown := [key for key in keys if key not in STATISTICS]:
            raise BadReference(f"this release lacks the reference's statistic {unknown[0]!r}; upgrade latentwatch")
        return cls(tuple(STATISTICS[key] for key in keys))

    def inputs(self, flow: str) -> Inputs:
        """Return the form in which the flow takes rows. If nothing is trained, it can take them with their ties."""
        if flow == "identity" and len(self.deciding) == 1 and not self.deciding[0].trains:
            return "plain"
        return "raw" if flow == OWN_FLOW else "spread"

    def ensemble_statistics(self, preprocessor: Preprocessor) -> list[type[Statistic]]:
        """Return the deciding statistics, then those that name the changed columns and recognise a gross fault."""
        wanted = dict.fromkeys(self.deciding + _COLUMN_STATISTICS)
        supported = [statistic for statistic in wanted if statistic.supports(preprocessor)]
        return [statistic for statistic in supported if not any(statistic in one.replaces for one in supported)]

    def row_statistics(self, preprocessor: Preprocessor) -> list[type[Statistic]]:
        """Return the statistics of windows, followed by `Novelty` if it is not among them. Single rows need it."""
        return list(dict.fromkeys([*self.ensemble_statistics(preprocessor), Novelty]))

    def ensemble(self, row_statistics: list[Statistic], rows: int, bank_rows: int, width: int) -> Ensemble:
        """Return the ensemble that tests windows, given the fitted `row_statistics`."""
        count = len(self.ensemble_statistics(row_statistics[0].preprocessor))
        return Ensemble(row_statistics[:count], self.deciding, rows, bank_rows, width)


def statistic_keys(detector: str, default: tuple[str, ...]) -> tuple[str, ...]:
    """Return the stored keys of the statistics that the named detector uses. "auto" uses `default`."""
    return default if detector == "auto" else (_DETECTORS[detector].stored_as,)
