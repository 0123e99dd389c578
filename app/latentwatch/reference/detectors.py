"""The detectors by name: which parts decide, and which only help to explain.

A class in `parts/` that sets `detector` to a name is a detector by itself, with nothing to register.
"""

import pkgutil
from dataclasses import dataclass
from importlib import import_module

from latentwatch.records import OWN_FLOW
from latentwatch.reference import parts
from latentwatch.reference.encoding import Encoder, Inputs
from latentwatch.reference.panel import Panel
from latentwatch.reference.parts.base import Part
from latentwatch.reference.parts.conditionals import Conditionals
from latentwatch.reference.parts.god2ks import God2ks
from latentwatch.reference.parts.marginals import Distributions, Moments, Ranges
from latentwatch.reference.parts.novelty import Novelty
from latentwatch.reference.parts.overall import Overall
from latentwatch.reference.parts.relations import Relations, ScoreRelations
from latentwatch.reference.parts.repeats import Repeats
from latentwatch.reference.parts.shares import Shares
from latentwatch.reference.parts.textures import Bands, Energies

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
    modules = (import_module(f"{parts.__name__}.{module.name}") for module in pkgutil.iter_modules(parts.__path__))
    classes = (item for module in modules for item in vars(module).values() if isinstance(item, type))
    return {kind.detector: Detector(kind) for kind in classes if issubclass(kind, Part) and vars(kind).get("detector")}


DETECTORS = {"auto": Detector(), **dict(sorted(_named_parts().items()))}
