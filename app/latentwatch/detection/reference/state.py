"""Hold everything that `fit` computes, and convert it to and from named tensors."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from latentwatch.core.errors import BadInput
from latentwatch.core.results import OWN_FLOW
from latentwatch.data.encoder_files import EncoderFile
from latentwatch.data.manifest import Manifest
from latentwatch.detection.calibration.conformal import RowConformal
from latentwatch.detection.calibration.null_tables import Calibration
from latentwatch.detection.detectors.base import Statistic
from latentwatch.detection.detectors.ensemble import Ensemble
from latentwatch.detection.detectors.mean_shift import ColumnMeanShift
from latentwatch.detection.detectors.registry import Detector, statistic_keys
from latentwatch.detection.inputs import input_kind
from latentwatch.detection.preprocessing import Inputs, Preprocessor, Scaling
from latentwatch.detection.preprocessing.rounding import Rounding
from latentwatch.detection.preprocessing.stored import Stored
from latentwatch.detection.quality import STORED_AS as QUALITY
from latentwatch.detection.quality import QualityModel
from latentwatch.detection.reference.augmentation import HeldOutImages
from latentwatch.detection.reference.batch_null import BatchNull
from latentwatch.detection.reference.contents import Contents
from latentwatch.detection.reference.replay_guard import TrainingRowSubstitution
from latentwatch.detection.reference.skipped_columns import SkippedColumns
from latentwatch.detection.reference.symptom_models import STORED_GROUPS, SymptomModels
from latentwatch.flows import FLOWS, Flow
from latentwatch.flows.custom import CustomFlow

# These groups of tensors stay on the CPU, whatever the device.
_ON_THE_HOST = (
    "Calibration",
    *STORED_GROUPS,
    BatchNull.stored_as,
    Contents.stored_as,
    TrainingRowSubstitution.stored_as,
    HeldOutImages.stored_as,
    RowConformal.stored_as,
    SkippedColumns.stored_as,
    QUALITY,
)


def _format_1_statistics(manifest: Manifest) -> tuple[str, ...]:
    """Return the statistics of a manifest that does not list them. These lists are a stored format: never edit them."""
    shared = "God2ks", "Distributions", "Ranges", "Shares", "Moments", "Novelty"
    if manifest.schema.image or manifest.segment > 1:
        return statistic_keys(manifest.detector, (*shared, "Bands", "Energies", "Repeats"))
    relations = "Overall", "ScoreRelations", "Relations", "Conditionals"
    return statistic_keys(manifest.detector, (*shared, *relations, "Repeats"))


@dataclass(frozen=True)
class FittedState:
    """The fitted models of a reference. With the manifest, they are all that testing a window needs."""

    preprocessor: Preprocessor
    flow: Flow
    flow_inputs: Inputs
    ensemble: Ensemble
    calibration: Calibration
    mean_shift: ColumnMeanShift
    substitution: TrainingRowSubstitution
    row_statistics: list[Statistic]  # The ensemble's statistics, followed by `Novelty` if it is not among them.
    conformal: RowConformal
    held_out_images: HeldOutImages
    symptoms: SymptomModels | None  # Only a table under the default detector has them, and not in format 1.
    batch_null: BatchNull | None  # It exists if the symptoms do.
    skipped: SkippedColumns | None
    quality: QualityModel | None  # It exists if a prediction is named.
    contents: Contents | None  # Only rows with text, photos or long vectors have them, and not in format 1.

    def tensors(self) -> dict[str, Tensor]:
        """Return all that is saved, under the keys of the stored format."""
        groups: dict[str, dict[str, Any]] = {
            "Flow": self.flow.state_dict(),
            "Calibration": {name: torch.from_numpy(array) for name, array in self.calibration.arrays.items()},
        }
        pieces: list[Stored] = [
            self.preprocessor.unrounded.scaling,
            *self.row_statistics,
            self.mean_shift,
            self.substitution,
            self.conformal,
            self.held_out_images,
        ]
        pieces += filter(None, [self.preprocessor.rounding, self.skipped])
        groups |= {piece.stored_as: piece.tensors() for piece in pieces}
        if self.symptoms:
            groups |= self.symptoms.tensor_groups()
        if self.batch_null:
            groups[BatchNull.stored_as] = self.batch_null.tensors()
        if self.quality:
            groups[QUALITY] = {"model": torch.from_numpy(self.quality.to_array())}
        if self.contents:
            groups[Contents.stored_as] = self.contents.tensors()
        return {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}

    def to_bytes(self) -> bytes:
        """Return the contents of the safetensors file. Unlike a pickle, it cannot hold code."""
        return safetensors.torch.save({key: one.cpu().contiguous().clone() for key, one in self.tensors().items()})

    @classmethod
    def from_tensors(
        cls,
        manifest: Manifest,
        tensors: dict[str, Tensor],
        device: torch.device,
        custom_flow: Callable | None = None,
        encoders: Sequence[EncoderFile] = (),
    ) -> Self:
        """Build the state from the result of `tensors`. `custom_flow` is the user's flow, if the reference had one."""
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups[group][name] = tensor if group in _ON_THE_HOST else tensor.to(device)
        kind = input_kind(manifest.schema, manifest.segment).without_columns(manifest.whole_row_skips)
        if contents := Contents.restore(groups, manifest, encoders, device):
            kind = contents.input_kind(kind)
        scaling, autocorrelated = Scaling.restore(groups), manifest.order == "time"
        rounding = Rounding.restore(groups, manifest.resolution) if manifest.resolution else None
        preprocessor = Preprocessor(
            kind, manifest.vocabularies, scaling, autocorrelated=autocorrelated, rounding=rounding
        )
        if manifest.flow == OWN_FLOW:
            flow: Flow = CustomFlow.restore(custom_flow, groups["Flow"])
        elif custom_flow is not None:
            raise BadInput(f"this reference was fitted with the built-in flow {manifest.flow}; leave out flow=")
        else:
            flow = FLOWS[manifest.flow](kind.flow_shape).to(device).requires_grad_(False)
            flow.load_state_dict(groups["Flow"])
        detector = Detector.of(manifest.statistics or _format_1_statistics(manifest))
        statistics = [one.restore(groups, preprocessor) for one in detector.row_statistics(preprocessor)]
        return cls(
            preprocessor,
            flow,
            detector.inputs(manifest.flow),
            detector.ensemble(statistics, manifest.rows, manifest.bank_rows, flow.width),
            Calibration({name: tensor.numpy() for name, tensor in groups["Calibration"].items()}),
            ColumnMeanShift.restore(groups, preprocessor),
            TrainingRowSubstitution.restore(groups),
            statistics,
            RowConformal.restore(groups),
            HeldOutImages.restore(groups),
            SymptomModels.restore(groups),
            BatchNull.restore(groups),
            SkippedColumns.restore(groups) if manifest.whole_row_skips else None,
            QualityModel.from_array(groups[QUALITY]["model"].numpy()) if manifest.prediction else None,
            contents,
        )
