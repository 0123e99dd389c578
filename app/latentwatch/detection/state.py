"""All that `fit` learns, and its form as named tensors."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from latentwatch.core.errors import BadInput
from latentwatch.core.results import OWN_FLOW
from latentwatch.data.manifest import Manifest
from latentwatch.detection.augmentation import HeldOutImages
from latentwatch.detection.calibration.conformal import RowConformal
from latentwatch.detection.calibration.null_tables import Calibration
from latentwatch.detection.detectors.base import Statistic
from latentwatch.detection.detectors.ensemble import Ensemble
from latentwatch.detection.detectors.registry import Detector, statistic_keys
from latentwatch.detection.inputs import input_kind
from latentwatch.detection.mean_shift import ColumnMeanShift
from latentwatch.detection.preprocessing import Inputs, Preprocessor, Scaling
from latentwatch.detection.replay_guard import TrainingRowSubstitution
from latentwatch.detection.stored import Stored
from latentwatch.flows import FLOWS, Flow
from latentwatch.flows.custom import CustomFlow

_ON_THE_HOST = "Calibration", TrainingRowSubstitution.stored_as, HeldOutImages.stored_as, RowConformal.stored_as


def _format_1_statistics(manifest: Manifest) -> tuple[str, ...]:
    """Return the statistics of a manifest that does not list them. These lists are a stored format: never edit them."""
    shared = "God2ks", "Distributions", "Ranges", "Shares", "Moments", "Novelty"
    if manifest.schema.image or manifest.segment > 1:
        return statistic_keys(manifest.detector, (*shared, "Bands", "Energies", "Repeats"))
    relations = "Overall", "ScoreRelations", "Relations", "Conditionals"
    return statistic_keys(manifest.detector, (*shared, *relations, "Repeats"))


@dataclass(frozen=True)
class FittedState:
    preprocessor: Preprocessor
    flow: Flow
    flow_inputs: Inputs
    ensemble: Ensemble
    calibration: Calibration
    mean_shift: ColumnMeanShift
    substitution: TrainingRowSubstitution
    row_statistics: list[Statistic]  # the panel's, and `Novelty` if it lacks that
    conformal: RowConformal
    held_out_images: HeldOutImages

    def tensors(self) -> dict[str, Tensor]:
        """Return all that is saved, under the keys of the stored format."""
        groups: dict[str, dict[str, Any]] = {
            "Flow": self.flow.state_dict(),
            "Calibration": {name: torch.from_numpy(array) for name, array in self.calibration.arrays.items()},
        }
        pieces: list[Stored] = [
            self.preprocessor.scaling,
            *self.row_statistics,
            self.mean_shift,
            self.substitution,
            self.conformal,
            self.held_out_images,
        ]
        groups |= {piece.stored_as: piece.tensors() for piece in pieces}
        return {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}

    def to_bytes(self) -> bytes:
        """Return the contents of the safetensors file. Unlike a pickle, it cannot hold code."""
        return safetensors.torch.save({key: one.cpu().contiguous().clone() for key, one in self.tensors().items()})

    @classmethod
    def from_tensors(
        cls, manifest: Manifest, tensors: dict[str, Tensor], device: torch.device, own_flow: Callable | None = None
    ) -> Self:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups[group][name] = tensor if group in _ON_THE_HOST else tensor.to(device)
        kind = input_kind(manifest.schema, manifest.segment)
        preprocessor = Preprocessor(
            kind,
            manifest.vocabularies,
            Scaling.restore(groups),
            autocorrelated=manifest.order == "time",
        )
        if manifest.flow == OWN_FLOW:
            flow: Flow = CustomFlow.restore(own_flow, groups["Flow"])
        elif own_flow is not None:
            raise BadInput(f"this reference has its own flow, {manifest.flow}, so it takes no other")
        else:
            flow = FLOWS[manifest.flow](kind.flow_shape).to(device).requires_grad_(False)
            flow.load_state_dict(groups["Flow"])
        detector = Detector.of(manifest.statistics or _format_1_statistics(manifest))
        parts = [part.restore(groups, preprocessor) for part in detector.row_statistics(preprocessor)]
        return cls(
            preprocessor,
            flow,
            detector.inputs(manifest.flow),
            detector.ensemble(parts, manifest.rows, manifest.bank_rows, flow.width),
            Calibration({name: tensor.numpy() for name, tensor in groups["Calibration"].items()}),
            ColumnMeanShift.restore(groups, preprocessor),
            TrainingRowSubstitution.restore(groups),
            parts,
            RowConformal.restore(groups),
            HeldOutImages.restore(groups),
        )
