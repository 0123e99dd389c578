"""Define Glow (Kingma and Dhariwal, 2018), which applies convolutional couplings at several scales.

It takes images and signals of any size. A table is a grid with one position, so its convolutions are dense layers.
Every latent is kept, and is standardised by its learned prior.
"""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from latentwatch.flows.base import Flow, Shape
from latentwatch.flows.glow_layers import ActNorm, Coupling, Mix, Prior, Start
from latentwatch.flows.training import Schedule, Trainer

# These numbers, the schedule and the default sizes were chosen by hand, so that a CPU can train and score the flow.
_MAX_LEVELS = 3
_MIN_COVERED = 0.9  # The share of the grid that must remain after cropping it to a size that the levels can divide.
_INITIALISING_ROWS = 256
# From their principal components, pictures reach the same likelihood with a quarter of the rows, by trial on CIFAR-10.
_PICTURE_STEPS, _PICTURE_BATCH = 600, 16


class Glow(Flow):
    """A Glow with up to `levels` scales, each of `depth` steps whose couplings have `hidden` channels."""

    schedule = Schedule(steps=1200, batch=32, rate=3e-3, weight_decay=0, check_every=50, checked_rows=128)

    order: Tensor

    def __init__(self, shape: Shape, depth: int = 3, hidden: int = 64, levels: int = _MAX_LEVELS) -> None:
        super().__init__(shape)
        height, width, channels = self.grid
        # An image is squeezed in blocks of 2 × 2. A signal has one axis, so its blocks are 4 samples long.
        self._block = (2, 2) if min(height, width) > 1 else (1, 4) if width >= 4 else (4, 1) if height >= 4 else (1, 1)
        self._kernel = 3 if height > 1 else 1, 3 if width > 1 else 1
        count = max(n for n in range(1, levels + 1) if n == 1 or self._suits(n))
        self._crop, self._depth, self._hidden = self._cropped(count), depth, hidden
        inside = torch.zeros(self.grid, dtype=torch.bool)
        inside[: self._crop[0], : self._crop[1]] = True
        self.register_buffer("order", (~inside).flatten().argsort(stable=True), persistent=False)
        self._channels = [math.prod(self._block) * channels * 2**level for level in range(count)]
        with torch.random.fork_rng(devices=[]):  # Leave the caller's generator as it was.
            self.levels: Any = self._new_levels()
        # The top prior covers the values that no level splits off, and the margin outside the crop.
        self._top = int(inside.sum()) // 2 ** (count - 1) + int((~inside).sum())
        self.top = ActNorm(self._top)

    def _cropped(self, levels: int) -> tuple[int, int]:
        """Return the largest height and width that this many levels can divide evenly."""
        height, width = (side - side % step**levels for side, step in zip(self.grid, self._block, strict=False))
        return height, width

    def _suits(self, levels: int) -> bool:
        """Tell whether this many levels leave enough of the grid after cropping."""
        return self._block != (1, 1) and math.prod(self._cropped(levels)) >= _MIN_COVERED * math.prod(self.grid[:2])

    def _new_levels(self, first: Start = "random", later: Start = "random") -> nn.ModuleList:
        levels = nn.ModuleList()
        for channels in self._channels:
            layers: list[nn.Module] = []
            for step in range(self._depth):
                layers.append(Mix(channels, later if step else first))
                layers += [Coupling(channels, self._hidden, self._kernel)] if channels > 1 else []
            if channels != self._channels[-1]:
                layers.append(Prior(channels, self._kernel))
            levels.append(nn.ModuleList(layers))
        return levels

    def _squeeze(self, grid: Tensor) -> Tensor:
        """Move each block of positions into the channels. The channels stay last, where convolutions are fastest."""
        blocks = grid.unflatten(2, (-1, self._block[1])).unflatten(1, (-1, self._block[0]))
        return blocks.transpose(2, 3).flatten(3)

    def _unsqueeze(self, grid: Tensor) -> Tensor:
        return grid.unflatten(3, (*self._block, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)

    def groups(self) -> Tensor:
        """Return a group number for each latent, by level and channel. The margin is one more group."""
        numbers, first, positions = [], 0, math.prod(self._crop)
        for channels in self._channels:
            outputs = channels if channels == self._channels[-1] else channels // 2
            positions //= math.prod(self._block)
            numbers.append(first + torch.arange(outputs).repeat(positions))
            first += outputs
        inside = torch.cat(numbers)
        return torch.cat([inside, inside.new_full((self.width - len(inside),), first)])

    def forward(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the latents of the rows, and the log-determinant for each row."""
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
        if self.top.initialising:
            self.top.initialise(top[:, :, None, None])
        latents.append((top + self.top.shift) * self.top.log_scale.exp())
        return torch.cat(latents, 1), log_det + self.top.log_scale.sum()

    def inverse(self, latents: Tensor) -> Tensor:
        """Return the rows that have these latents."""
        rest, top = latents.split([self.width - self._top, self._top], 1)
        top = top * (-self.top.log_scale).exp() - self.top.shift
        positions = [side // step ** len(self.levels) for side, step in zip(self._crop, self._block, strict=True)]
        size = math.prod(positions) * self._channels[-1]
        grid = top[:, :size].unflatten(1, (*positions, -1))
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
        """Initialise the weights from the trainer's seed and the actnorm layers from the data, and then train.

        For pictures, each level starts from the principal components of its blocks, and splits off the smaller half.
        Random rotations, as in the paper, are used for other grids and if the trainer has its own schedule.
        """
        by_components = self._block == (2, 2) and trainer.schedule is None
        if by_components:
            trainer = replace(trainer, schedule=replace(self.schedule, steps=_PICTURE_STEPS, batch=_PICTURE_BATCH))
        with trainer.seeding():
            levels = self._new_levels("components", "reversal") if by_components else self._new_levels()
            self.levels = levels.to(rows.device)
        norms = [module for module in self.modules() if isinstance(module, ActNorm)]
        for norm in norms:
            norm.initialising = True
        self(rows[:: -(-len(rows) // _INITIALISING_ROWS)])
        for norm in norms:
            norm.initialising = False
        trainer.run(self, rows, held_out)
