"""The detectors by name: which parts decide, and which only help to explain.

A class in `parts/` that sets `detector` to a name is a detector by itself, with nothing to register.
"""

import pkgutil
from dataclasses import dataclass
from importlib import import_module

from latentwatch.core.results import OWN_FLOW
from latentwatch.detection.detectors import papers
from latentwatch.detection.detectors.base import Part
from latentwatch.detection.detectors.builtin.conditionals import Conditionals
from latentwatch.detection.detectors.builtin.duplicates import Repeats
from latentwatch.detection.detectors.builtin.energy import Bands, Energies
from latentwatch.detection.detectors.builtin.frequencies import Shares
from latentwatch.detection.detectors.builtin.marginals import Distributions, Moments, Ranges
from latentwatch.detection.detectors.builtin.multivariate_mean import Overall
from latentwatch.detection.detectors.builtin.novelty import Novelty
from latentwatch.detection.detectors.builtin.residuals import Relations, ScoreRelations
from latentwatch.detection.detectors.ensemble import Panel
from latentwatch.detection.detectors.papers.god2ks import God2ks
from latentwatch.detection.preprocessing import Encoder, Inputs

_COLUMN_PARTS = Distributions, Ranges, Shares
_FOR_TABLES = God2ks, *_COLUMN_PARTS, Moments, Novelty, Overall, ScoreRelations, Relations, Conditionals, Repeats
_FOR_GRIDS = God2ks, *_COLUMN_PARTS, Moments, Novelty, Bands, Energies, Repeats


@dataclass(frozen=True)
class Detector:
    alone: type[Part] | None = None  # None for the default, which fuses many

    def deciding(self, encoder: Encoder) -> tuple[type[Part], ...]:
        return (self.alone,) if self.alone else _FOR_GRIDS if encoder.grid else _FOR_TABLES

    def inputs(self, flow: str) -> Inputs:
        """One statistic on the identity learns nothing, so it can take the rows as they are."""
        if flow == "identity" and self.alone is not None and not self.alone.trains:
            return "plain"
        return "raw" if flow == OWN_FLOW else "spread"

    def parts(self, encoder: Encoder) -> list[type[Part]]:
        """Every detector has the column parts, to name the culprits and to recognise a gross fault."""
        wanted = dict.fromkeys(self.deciding(encoder) + _COLUMN_PARTS)
        return [part for part in wanted if part.suits(encoder)]

    def row_parts(self, encoder: Encoder) -> list[type[Part]]:
        """Its own come first. Single rows need `Novelty`, whatever tests the windows."""
        return list(dict.fromkeys([*self.parts(encoder), Novelty]))

    def panel(self, row_parts: list[Part], rows: int, bank_rows: int, width: int) -> Panel:
        encoder = row_parts[0].encoder
        return Panel(row_parts[: len(self.parts(encoder))], self.deciding(encoder), rows, bank_rows, width)


def _named_parts() -> dict[str, Detector]:
    modules = (import_module(f"{papers.__name__}.{module.name}") for module in pkgutil.iter_modules(papers.__path__))
    classes = (item for module in modules for item in vars(module).values() if isinstance(item, type))
    return {kind.detector: Detector(kind) for kind in classes if issubclass(kind, Part) and vars(kind).get("detector")}


DETECTORS = {"auto": Detector(), **dict(sorted(_named_parts().items()))}
