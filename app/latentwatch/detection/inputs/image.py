"""Describe images, whose columns are their brightness, contrast, roughness and tints."""

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.transfers import upload
from latentwatch.data.schema import Batch, Schema
from latentwatch.detection.inputs.base import GetScales, GridInput
from latentwatch.flows.training import in_chunks

_SUMMARIES = "brightness", "contrast", "roughness"
_TINTS = "red - green", "blue - green"


class ImageInput(GridInput):
    """Grey or colour images of one size. An item is one image, held as bytes with its channels last."""

    picture_shape: tuple[int, ...]

    def __init__(self, schema: Schema, segment: int) -> None:
        super().__init__(schema, segment)
        self.picture_shape = schema.image or ()
        self.grid = (*self.picture_shape, 1)[:3]
        self._is_colour = self.grid[2] == 3
        self.column_names = _SUMMARIES + _TINTS if self._is_colour else _SUMMARIES

    @classmethod
    def accepts(cls, schema: Schema, segment: int) -> bool:
        """Accept rows that were read as images."""
        return bool(schema.image)

    def numeric_columns(self, items: Batch) -> np.ndarray:
        """Return the summaries of each image."""
        return self._summaries(torch.tensor(items.numbers)).numpy()

    def encode(self, items: Batch, device: torch.device, scales: GetScales | None) -> tuple[Tensor, Tensor | None]:
        """Upload the pixels once, and compute their summaries on the device."""
        pixels = upload(items.numbers, device)
        return self._summaries(pixels), pixels

    def texture_channels(self, grid: Tensor) -> Tensor:
        """Turn red, green and blue, which are strongly correlated, into brightness and two opponent colours."""
        if not self._is_colour:
            return grid
        red, green, blue = grid.unbind(1)
        return torch.stack([grid.mean(1), red - green, blue - (red + green) / 2], 1)

    def custom_flow_inputs(self, values: Tensor, missing: Tensor, centres: Tensor) -> Tensor:
        """Return the images with the range and the order of axes that the reference's images had."""
        images, given = values.unflatten(1, self.picture_shape) / (255 // self.schema.pixel_max), self.schema.shape
        if self._is_colour and given[:1] == (3,) and given[-1] != 3:
            images = images.movedim(-1, 1)
        return self._in_given_shape(images)

    def _summaries(self, pixels: Tensor) -> Tensor:
        return torch.cat([_summarise(some.unflatten(1, self.grid).permute(0, 3, 1, 2)) for some in in_chunks(pixels)])


def _summarise(images: Tensor) -> Tensor:
    """Return the summaries of images of shape (images, channels, height, width)."""
    images = images.contiguous().float()
    colours, values = images.mean((2, 3)), images[0].numel()
    brightness = colours.mean(1)
    contrast = torch.linalg.vector_norm(images.flatten(1) - brightness[:, None], dim=1) / values**0.5
    steps = images.diff(dim=2).abs_().sum((1, 2, 3)) + images.diff(dim=3).abs_().sum((1, 2, 3))
    tints = [colours[:, 0] - colours[:, 1], colours[:, 2] - colours[:, 1]] if images.shape[1] == 3 else []
    return torch.stack([brightness, contrast, steps / (2 * values), *tints], 1)
