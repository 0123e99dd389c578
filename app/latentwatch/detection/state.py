"""All that `fit` learns, and its form as named tensors."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from latentwatch.core.errors import BadInput
from latentwatch.core.results import OWN_FLOW
from latentwatch.data.manifest import Manifest
from latentwatch.detection.augmentation import SpareImages
from latentwatch.detection.calibration.conformal import Singles
from latentwatch.detection.calibration.null_tables import Calibration
from latentwatch.detection.detectors.base import Part
from latentwatch.detection.detectors.ensemble import Panel
from latentwatch.detection.detectors.registry import DETECTORS
from latentwatch.detection.inputs.grids import segmented
from latentwatch.detection.mean_shift import Leveller
from latentwatch.detection.preprocessing import Encoder, Scaling
from latentwatch.detection.replay_guard import StandIns
from latentwatch.detection.stored import Stored
from latentwatch.flows import FLOWS, Flow
from latentwatch.flows.custom import OwnFlow

_ON_THE_HOST = "Calibration", StandIns.stored_as, SpareImages.stored_as, Singles.stored_as


@dataclass(frozen=True)
class Fitted:
    encoder: Encoder
    flow: Flow
    panel: Panel
    calibration: Calibration
    leveller: Leveller
    stand_ins: StandIns
    row_parts: list[Part]  # the panel's, and `Novelty` if it lacks that
    singles: Singles
    spare_images: SpareImages

    def tensors(self) -> dict[str, Tensor]:
        """Return all that is saved, under the keys of the stored format."""
        groups: dict[str, dict[str, Any]] = {
            "Flow": self.flow.state_dict(),
            "Calibration": {name: torch.from_numpy(array) for name, array in self.calibration.arrays.items()},
        }
        pieces: list[Stored] = [
            self.encoder.scaling,
            *self.row_parts,
            self.leveller,
            self.stand_ins,
            self.singles,
            self.spare_images,
        ]
        groups |= {piece.stored_as: piece.tensors() for piece in pieces}
        return {f"{group}/{name}": tensor for group, named in groups.items() for name, tensor in named.items()}

    @classmethod
    def from_tensors(
        cls, manifest: Manifest, tensors: dict[str, Tensor], device: torch.device, own_flow: Callable | None = None
    ) -> Self:
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        for key, tensor in tensors.items():
            group, name = key.split("/")
            groups[group][name] = tensor if group in _ON_THE_HOST else tensor.to(device)
        encoder = Encoder(
            segmented(manifest.schema, manifest.segment),
            manifest.vocabularies,
            Scaling.restore(groups),
            bursty=manifest.order == "time",
        )
        if manifest.flow == OWN_FLOW:
            flow: Flow = OwnFlow.restore(own_flow, groups["Flow"])
        elif own_flow is not None:
            raise BadInput(f"this reference has its own flow, {manifest.flow}, so it takes no other")
        else:
            flow = FLOWS[manifest.flow](encoder.grid or encoder.schema.width).to(device).requires_grad_(False)
            flow.load_state_dict(groups["Flow"])
        detector = DETECTORS[manifest.detector]
        parts = [part.restore(groups, encoder) for part in detector.row_parts(encoder)]
        return cls(
            encoder,
            flow,
            detector.panel(parts, manifest.rows, manifest.bank_rows, flow.width),
            Calibration({name: tensor.numpy() for name, tensor in groups["Calibration"].items()}),
            Leveller.restore(groups, encoder),
            StandIns.restore(groups),
            parts,
            Singles.restore(groups),
            SpareImages.restore(groups),
        )
