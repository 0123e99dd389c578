"""Compute p-values by permutation or by simulation. An *order* is a permutation of the pooled rows' numbers."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from latentwatch.core.errors import BadInput
from latentwatch.stats.samples import CHUNK_CELLS, Seed, check_count

_ROUNDING = 1e-10  # Floats with a smaller relative difference are one value that was summed in another order.


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """Hold the result of a test. It unpacks as `statistic, pvalue`.

    Attributes:
        statistic: The test statistic. A larger value means that the samples are further apart.
        pvalue: The p-value, or None if `permutations` is 0.
        permutations: The number of permutations or simulated samples that the p-value comes from.
    """

    statistic: float
    pvalue: float | None
    permutations: int

    def __iter__(self) -> Iterator[float | None]:
        """Yield the statistic and the p-value, as scipy's results do."""
        return iter((self.statistic, self.pvalue))

    def rejects(self, alpha: float) -> bool:
        """Say whether the p-value is at most `alpha`. Raise `BadInput` if so few permutations cannot reach it."""
        if not 0 < alpha < 1:
            raise BadInput(f"alpha must lie between 0 and 1, not {alpha}")
        if self.pvalue is None or alpha < 1 / (self.permutations + 1):
            raise BadInput(
                f"alpha {alpha:g} needs {math.ceil(1 / alpha) - 1:,} permutations, not {self.permutations:,}"
            )
        return self.pvalue <= alpha


def as_given(pooled: Tensor) -> Tensor:
    """Return the observed order of the pooled rows, as a batch of one order."""
    return torch.arange(len(pooled), device=pooled.device)[None]


def smaller_group(orders: Tensor, n: int) -> Tensor:
    """Return the rows of the smaller group of each order. Its gap to the pool gives its gap to the other group."""
    return orders[:, :n] if 2 * n <= orders.shape[1] else orders[:, n:]


def in_steps(statistic: Callable[[Tensor], Tensor], orders: Tensor, cells_each: int) -> Tensor:
    """Apply `statistic` to the orders in chunks, given that each order needs `cells_each` elements of memory."""
    return torch.cat([statistic(some) for some in orders.split(max(1, CHUNK_CELLS // cells_each))])


def permutation_test(
    statistic: Callable[[Tensor], Tensor], pooled: Tensor, permutations: int, rng: Seed, unit: float = 1
) -> Result:
    """Return the result for a `statistic` that maps orders, of shape (count, rows), to its values times `unit`."""
    observed = statistic(as_given(pooled))
    pvalue = permutation_pvalue(statistic, observed, pooled, permutations, np.random.default_rng(rng))
    return Result(statistic=observed.item() / unit, pvalue=pvalue, permutations=permutations)


def permutation_pvalue(
    statistic: Callable[[Tensor], Tensor],
    observed: Tensor,
    pooled: Tensor,
    permutations: int,
    rng: np.random.Generator,
) -> float | None:
    """Return the p-value of `observed` among random orders. The first n rows of an order stand for x."""
    orders = (np.stack([rng.permutation(len(pooled)) for _ in range(n)]) for n in _counts(permutations, len(pooled)))
    return pvalue_among([statistic(torch.from_numpy(some).to(pooled.device)) for some in orders], observed)


def gaussian_pvalue(
    statistic: Callable[[Tensor], Tensor],
    observed: Tensor,
    shape: tuple[int, ...],
    draws: int,
    rng: np.random.Generator,
    cells_each: int = 0,
) -> float | None:
    """Return a one-sample p-value. `statistic` maps samples of N(0, 1), of shape (count, *shape), to its values."""
    samples = (rng.normal(size=(n, *shape)) for n in _counts(draws, max(cells_each, int(np.prod(shape)))))
    return pvalue_among([statistic(torch.from_numpy(some).to(observed.device)) for some in samples], observed)


def pvalue_among(null: list[Tensor], observed: Tensor) -> float | None:
    """Return (1 + #{null >= observed}) / (1 + #null), or None for an empty null. Ties count against rejection."""
    if not null:
        return None
    values = torch.cat(null)
    as_large = values >= observed
    if values.is_floating_point():
        as_large |= torch.isclose(
            values, observed, rtol=_ROUNDING, atol=_ROUNDING * float(values.nan_to_num(posinf=0).abs().mean())
        )
    return (1 + int(as_large.sum())) / (1 + len(values))


def _counts(total: int, cells_each: int) -> Iterator[int]:
    check_count("permutations", total, 0)
    step = max(1, CHUNK_CELLS // 16 // cells_each)
    return (min(step, total - done) for done in range(0, total, step))
