"""Compute GOD2KS with an autoencoder in place of the projections."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import safetensors.torch
import torch
from torch import Tensor

from latentwatch.detection.detectors.base import FitContext
from latentwatch.detection.detectors.papers.god2ks import God2ks
from latentwatch.detection.preprocessing import Latents, PreparedRows
from latentwatch.detection.preprocessing.stored import stored
from latentwatch.flows.autoencoder import CODE_LENGTH, Autoencoder
from latentwatch.flows.training import Trainer, hold_out

_INPUT_RANGE = 4  # A flow's inputs lie in an interval of about this length.


@dataclass(frozen=True)
class Autoencoded(God2ks):
    """Take the mean KS distance over the dimensions of the code. `weights` are the bytes of a safetensors file."""

    stored_as = "Autoencoded"
    trains = True

    weights: Tensor = stored("weights")

    @classmethod
    def fit(cls, context: FitContext) -> Self:
        preprocessor, code = context.preprocessor, min(CODE_LENGTH, context.projections)
        model = Autoencoder(preprocessor.kind.flow_shape, code).to(preprocessor.device)
        generator = torch.Generator().manual_seed(int(context.rng.integers(2**62)))
        model.fit(*hold_out(context.training_latents.inputs.flatten(1) / _INPUT_RANGE), Trainer(generator))
        weights = torch.frombuffer(bytearray(safetensors.torch.save(model.cpu().state_dict())), dtype=torch.uint8)
        blank = cls(preprocessor, torch.eye(code, device=preprocessor.device), torch.empty(0), weights)
        return replace(blank, latents=blank._encode(context.bank_latents))

    @cached_property
    def _model(self) -> Autoencoder:
        model = Autoencoder(self.preprocessor.kind.flow_shape, len(self.directions))
        model.load_state_dict(safetensors.torch.load(self.weights.cpu().numpy().tobytes()))
        return model.to(self.preprocessor.device).requires_grad_(False)

    def _encode(self, latents: Latents) -> Tensor:
        return self._model.encode(latents.inputs.flatten(1) / _INPUT_RANGE).nan_to_num()

    def row_features(self, rows: PreparedRows, latents: Latents) -> tuple[Tensor, ...]:
        return (self._encode(latents).T,)
