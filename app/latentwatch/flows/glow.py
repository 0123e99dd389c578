"""Glow (Kingma and Dhariwal, 2018): convolutional couplings at several scales.

It takes images and signals of any size. A table is a grid of one place, where its convolutions are dense layers.
Every latent is kept, and standardised by its learned prior.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from latentwatch.flows.base import Flow, Shape
from latentwatch.flows.glow_layers import ActNorm, Coupling, Mix, Prior
from latentwatch.flows.training import Schedule, Trainer

_MOST_LEVELS = 3
_LEAST_COVERED = 0.9  # of the grid, once it is cropped to a size that the levels can halve
_SETTLING_ROWS = 256


class Glow(Flow):
    schedule = Schedule(steps=1200, batch=32, rate=3e-3, weight_decay=0, check_every=50, checked_rows=128)

    order: Tensor

    def __init__(self, shape: Shape, depth: int = 3, hidden: int = 64, levels: int = _MOST_LEVELS) -> None:
        super().__init__(shape)
        height, width, channels = self.grid
        # A signal has one axis, which takes the whole squeeze.
        self._block = (2, 2) if min(height, width) > 1 else (1, 4) if width >= 4 else (4, 1) if height >= 4 else (1, 1)
        self._kernel = 3 if height > 1 else 1, 3 if width > 1 else 1
        count = max(n for n in range(1, levels + 1) if n == 1 or self._suits(n))
        self._crop, self._depth, self._hidden = self._cropped(count), depth, hidden
        inside = torch.zeros(self.grid, dtype=torch.bool)
        inside[: self._crop[0], : self._crop[1]] = True
        self.register_buffer("order", (~inside).flatten().argsort(stable=True), persistent=False)
        self._channels = [math.prod(self._block) * channels * 2**level for level in range(count)]
        with torch.random.fork_rng(devices=[]):  # leave the caller's generator as it was
            self.levels: Any = self._new_levels()
        # The top prior, for what no level splits off and for the margin outside the crop.
        self._top = int(inside.sum()) // 2 ** (count - 1) + int((~inside).sum())
        self.top = ActNorm(self._top)

    def _cropped(self, levels: int) -> tuple[int, int]:
        height, width = (side - side % step**levels for side, step in zip(self.grid, self._block, strict=False))
        return height, width

    def _suits(self, levels: int) -> bool:
        return self._block != (1, 1) and math.prod(self._cropped(levels)) >= _LEAST_COVERED * math.prod(self.grid[:2])

    def _new_levels(self) -> nn.ModuleList:
        levels = nn.ModuleList()
        for channels in self._channels:
            layers: list[nn.Module] = []
            for _ in range(self._depth):
                layers += [Mix(channels), *([Coupling(channels, self._hidden, self._kernel)] if channels > 1 else [])]
            if channels != self._channels[-1]:
                layers.append(Prior(channels, self._kernel))
            levels.append(nn.ModuleList(layers))
        return levels

    # Between levels a grid is (n, height, width, channels): the layout in which convolutions are quickest.
    def _squeeze(self, grid: Tensor) -> Tensor:
        blocks = grid.unflatten(2, (-1, self._block[1])).unflatten(1, (-1, self._block[0]))
        return blocks.transpose(2, 3).flatten(3)

    def _unsqueeze(self, grid: Tensor) -> Tensor:
        return grid.unflatten(3, (*self._block, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)

    def groups(self) -> Tensor:
        """By level and channel; the margin is one more."""
        numbers, first, places = [], 0, math.prod(self._crop)
        for channels in self._channels:
            kept, places = (
                channels if channels == self._channels[-1] else channels // 2,
                places // math.prod(self._block),
            )
            numbers.append(first + torch.arange(kept).repeat(places))
            first += kept
        inside = torch.cat(numbers)
        return torch.cat([inside, inside.new_full((self.width - len(inside),), first)])

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        inside = math.prod(self._crop) * self.grid[2]
        rows = rows if inside == self.width else rows[:, self.order]
        grid, log_det, latents = rows[:, :inside].unflatten(1, (*self._crop, -1)), rows.new_zeros(len(rows)), []
        for level in self.levels:
            grid = self._squeeze(grid).permute(0, 3, 1, 2)
            for layer in level:
                grid, step = layer(grid)
                log_det = log_det + step
            grid = grid.permute(0, 2, 3, 1)
            if level is not self.levels[-1]:
                grid, split_off = grid.chunk(2, 3)
                latents.append(split_off.flatten(1))
        top = torch.cat([grid.flatten(1), rows[:, inside:]], 1)
        if self.top.settling:
            self.top.settle(top[:, :, None, None])
        latents.append((top + self.top.shift) * self.top.log_scale.exp())
        return torch.cat(latents, 1), log_det + self.top.log_scale.sum()

    def inverse(self, latents: Tensor) -> Tensor:
        rest, top = latents.split([self.width - self._top, self._top], 1)
        top = top * (-self.top.log_scale).exp() - self.top.shift
        places = [side // step ** len(self.levels) for side, step in zip(self._crop, self._block, strict=True)]
        size = math.prod(places) * self._channels[-1]
        grid = top[:, :size].unflatten(1, (*places, -1))
        for level in reversed(self.levels):
            if level is not self.levels[-1]:
                rest, split_off = rest.tensor_split([-grid[0].numel()], 1)
                grid = torch.cat([grid, split_off.reshape(grid.shape)], 3)
            grid = grid.permute(0, 3, 1, 2)
            for layer in reversed(level):
                grid = layer.inverse(grid)
            grid = self._unsqueeze(grid.permute(0, 2, 3, 1))
        return torch.cat([grid.flatten(1), top[:, size:]], 1)[:, self.order.argsort()]

    @torch.no_grad()
    def fit(self, rows: Tensor, held_out: Tensor, trainer: Trainer) -> None:
        with trainer.seeding():
            self.levels = self._new_levels().to(rows.device)
        norms = [module for module in self.modules() if isinstance(module, ActNorm)]
        for norm in norms:
            norm.settling = True
        self(rows[:: -(-len(rows) // _SETTLING_ROWS)])
        for norm in norms:
            norm.settling = False
        trainer.run(self, rows, held_out)
