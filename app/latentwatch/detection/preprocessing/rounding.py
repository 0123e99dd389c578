"""Round values for the whole-row test, so that a change that is tiny in a column's own spread is healthy.

Ranks exaggerate such changes. If a fifth of a column is exactly 57, then adding 0.001 to it moves those rows' ranks by
a tenth. So values are rounded to a fine grid, and a value near a heavily tied one is taken for that value. The
reference is rounded in the same way as the traffic, so the calibration still holds.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from latentwatch.detection.preprocessing.stored import Stored, stored

# These were chosen by hand. A smaller tie moves the ranks too little to matter.
_LEAST_TIE_SHARE, _FEWEST_TIED_ROWS = 0.01, 8
_NEAR = 0.1  # In standard deviations: the smallest effect that may open an incident.
_REACH = 10  # In standard deviations. By Chebyshev's inequality, hardly 1% of a column can lie further out.


@dataclass(frozen=True)
class Rounding(Stored):
    """A grid of `resolution` steps for each standard deviation, and the moves from its cells to nearby ties."""

    stored_as = "Rounding"
    resolution: int
    tied_columns: Tensor = stored("tied_columns")  # The positions of the numeric columns that have heavy ties.
    moves: Tensor = stored("moves")  # For each of those and each cell within reach, the steps to its tie, or 0.

    @classmethod
    def fit(cls, resolution: int, values: Tensor, missing: Tensor) -> Self:
        """Find the heavy ties in the reference's standardised numbers, which have shape (columns, rows)."""
        cells = np.arange(-_REACH * resolution, _REACH * resolution + 1)
        least, moves = max(_FEWEST_TIED_ROWS, _LEAST_TIE_SHARE * values.shape[1]), {}
        for position, (column, absent) in enumerate(zip(values.cpu().numpy(), missing.cpu().numpy(), strict=True)):
            found, counts = np.unique(np.rint(column[~absent] * resolution), return_counts=True)
            if len(ties := found[counts >= least]):
                steps = ties[np.searchsorted((ties[1:] + ties[:-1]) / 2, cells)] - cells
                moves[position] = np.where(np.abs(steps) <= _NEAR * resolution, steps, 0)
        table = np.array(list(moves.values()), np.int8).reshape(-1, len(cells))
        table[:, [0, -1]] = 0  # These cells stand for every value that is out of reach.
        columns = torch.tensor(list(moves), dtype=torch.int64, device=values.device)
        return cls(resolution, columns, torch.from_numpy(table).to(values.device))

    @cached_property
    def _float_moves(self) -> Tensor:
        return self.moves.float()

    def apply(self, values: Tensor) -> Tensor:
        """Round values of shape (columns, rows) in place. Adding zero removes -0.0, which hashes differently."""
        cells, reach = values.mul_(self.resolution).round_(), self.moves.shape[1] // 2
        if len(self.tied_columns):
            places = cells.index_select(0, self.tied_columns).nan_to_num_().clamp_(-reach, reach).add_(reach).long()
            cells.index_add_(0, self.tied_columns, self._float_moves.gather(1, places))
        return cells.div_(self.resolution).add_(0.0)
