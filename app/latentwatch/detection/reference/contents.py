"""Hold all that a reference has fitted for its text, photos and long vectors, and save and load it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from latentwatch.core.results import MeanShifts, Verdict
from latentwatch.data.encoder_files import EncoderFile
from latentwatch.data.manifest import Manifest
from latentwatch.data.schema import Batch
from latentwatch.detection.calibration.conformal import RowConformal, conformal_p
from latentwatch.detection.content.cells import State
from latentwatch.detection.content.column import ContentColumn, Description
from latentwatch.detection.content.encoder import shared_encoder
from latentwatch.detection.content.kind import ContentInput, DescribedBatch
from latentwatch.detection.inputs import InputKind
from latentwatch.detection.reference.content_symptoms import ContentSymptoms
from latentwatch.detection.symptoms.nulls import Nulls


@dataclass(frozen=True)
class Contents:
    """The content columns of a reference.

    Attributes:
        columns: The fitted columns.
        files: The files of their encoders.
        symptoms: The nulls of their shares. Only the default detector has them.
        row_null: The sorted scores of healthy rows, for `novelty`.
    """

    stored_as = "Contents"
    columns: Sequence[ContentColumn]
    files: Sequence[EncoderFile]
    symptoms: ContentSymptoms | None
    row_null: np.ndarray = field(default_factory=lambda: np.empty(0))

    def input_kind(self, table: InputKind) -> ContentInput:
        """Return the kind of input that adds the content columns to `table`."""
        return ContentInput(table, self.columns)

    def complete(self, verdicts: list[Verdict], windows: list[Batch], kind: InputKind) -> list[Verdict]:
        """Add the content columns' symptoms to the verdicts of equal windows, and drop the means of their parts."""
        assert isinstance(kind, ContentInput)
        symptoms = [verdict.symptoms for verdict in verdicts]
        if self.symptoms:
            symptoms = self.symptoms.added_to(symptoms, [cast(DescribedBatch, one).descriptions for one in windows])
        kept = [j for j, name in enumerate(verdicts[0].levels.names) if name not in kind.owners]
        return [
            replace(verdict, levels=_select(verdict.levels, kept), symptoms=own)
            for verdict, own in zip(verdicts, symptoms, strict=True)
        ]

    def with_row_null(self, rows: Batch, in_bank: np.ndarray, table: RowConformal, kind: InputKind) -> Self:
        """Calibrate `novelty` on the reference's described rows. The whole-row scores are known only in the bank."""
        assert isinstance(rows, DescribedBatch)
        assert isinstance(kind, ContentInput)
        own = [one.take(slice(None) if kind.is_only_encoded else in_bank) for one in rows.descriptions]
        scores = table.bank.numpy()
        table_p = 1.0 if kind.is_only_encoded else conformal_p(np.sort(scores), scores) - 1 / (len(scores) + 1)
        return replace(self, row_null=np.sort(self._row_scores(own, table_p, in_reference=True)))

    def novelty(self, items: Batch, kind: InputKind, table_p: Callable[[Batch], np.ndarray]) -> np.ndarray:
        """Return each row's p-value. `table_p` returns those of the whole-row scores, if they are needed.

        They are not if every column has an encoder, because the distances alone then judge a row best.
        """
        assert isinstance(items, DescribedBatch)
        assert isinstance(kind, ContentInput)
        others = 1.0 if kind.is_only_encoded else table_p(items)
        return conformal_p(self.row_null, self._row_scores(items.descriptions, others, in_reference=False))

    def _row_scores(
        self, described: Sequence[Description], table_p: np.ndarray | float, *, in_reference: bool
    ) -> np.ndarray:
        """Return −log of the smallest p-value of any part of each row. A row of the reference does not count itself."""
        least = np.ones(len(described[0].states)) * table_p
        for column, description in zip(self.columns, described, strict=True):
            states, distances = description.states, description.distances
            counts, null = column.learned.state_counts, column.learned.distances
            # A kind of unusable cell that the reference lacks is rarer than anything that it has.
            rarity = np.maximum(counts[states] - in_reference, 0.01) / counts.sum()
            of_distance = conformal_p(null, distances) - in_reference / (len(null) + 1) if len(null) else 1.0
            least = np.minimum(least, np.where(states >= State.MISSING, rarity, of_distance))
        return -np.log(least)

    def tensors(self) -> dict[str, Tensor]:
        """Return what is saved. The names are part of the stored format."""
        parts = {str(position): column.to_arrays() for position, column in enumerate(self.columns)}
        parts |= {"rows": {"null": self.row_null}, "nulls": asdict(self.symptoms.nulls) if self.symptoms else {}}
        return {f"{part}.{key}": torch.tensor(one) for part, named in parts.items() for key, one in named.items()}

    @classmethod
    def restore(
        cls,
        groups: dict[str, dict[str, Tensor]],
        manifest: Manifest,
        files: Sequence[EncoderFile],
        device: torch.device,
    ) -> Self | None:
        """Build the contents from a reference's tensors and its encoders' files, or return None if it has none."""
        if cls.stored_as not in groups:
            return None
        parts: dict[str, dict[str, np.ndarray]] = {}
        for name, tensor in groups[cls.stored_as].items():
            part, key = name.split(".")
            parts.setdefault(part, {})[key] = tensor.numpy()
        row_null, nulls = parts.pop("rows")["null"], parts.pop("nulls", None)
        loaded = {file.info.sha256: shared_encoder(file, device) for file in files}
        encoders = {one.name: loaded[one.encoder.sha256] for one in manifest.schema.contents if one.encoder}
        columns = [ContentColumn.from_arrays(parts[str(position)], encoders.get) for position in range(len(parts))]
        symptoms = ContentSymptoms(columns, Nulls(**nulls), manifest.order == "time") if nulls else None
        return cls(columns, files, symptoms, row_null)


def _select(levels: MeanShifts, positions: list[int]) -> MeanShifts:
    each: list[Any] = [levels.names, levels.shifts, levels.noise, levels.errors]
    return MeanShifts(*(tuple(map(some.__getitem__, positions)) for some in each))
