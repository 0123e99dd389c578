"""The detectors by name: which parts decide, and which only help to explain."""

from dataclasses import dataclass

from latentwatch.reference.encoding import Encoder
from latentwatch.reference.parts.base import Part
from latentwatch.reference.parts.conditionals import Conditionals
from latentwatch.reference.parts.ddks import Ddks
from latentwatch.reference.parts.god2ks import God2ks
from latentwatch.reference.parts.marginals import Distributions, Moments, Ranges
from latentwatch.reference.parts.novelty import Novelty
from latentwatch.reference.parts.overall import Overall
from latentwatch.reference.parts.relations import Relations, ScoreRelations
from latentwatch.reference.parts.repeats import Repeats
from latentwatch.reference.parts.shares import Shares

_COLUMN_PARTS = Distributions, Ranges, Shares


@dataclass(frozen=True)
class Detector:
    deciding: tuple[type[Part], ...]

    def keeps_ties(self, flow: str) -> bool:
        """One statistic on the identity learns nothing, so it can take the rows as they are."""
        return flow == "identity" and len(self.deciding) == 1

    def parts(self, encoder: Encoder) -> list[type[Part]]:
        """Every detector has the column parts, to name the culprits and to recognise a gross fault."""
        wanted = dict.fromkeys(self.deciding + _COLUMN_PARTS)
        return [part for part in wanted if part.suits(encoder)]


DETECTORS = {
    "auto": Detector(
        (God2ks, *_COLUMN_PARTS, Moments, Novelty, Overall, ScoreRelations, Relations, Conditionals, Repeats)
    ),
    "god2ks": Detector((God2ks,)),
    "ddks": Detector((Ddks,)),
}
