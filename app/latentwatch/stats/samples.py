"""What every test shares: checked input, and p-values by permutation or by simulation."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from latentwatch.core.errors import BadInput

Sample = ArrayLike | Tensor
Seed = int | np.random.Generator | None

CHUNK_CELLS = 1 << 22

_ROUNDING = 1e-10  # relative; floats this close are one value, summed in another order


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    statistic: float  # larger means further apart
    pvalue: float | None  # None when permutations=0
    permutations: int

    def __iter__(self) -> Iterator[float | None]:
        """So that it unpacks as scipy's results do."""
        return iter((self.statistic, self.pvalue))

    def rejects(self, alpha: float) -> bool:
        """Whether pvalue <= alpha. An alpha that so few permutations could never reach is refused."""
        if not 0 < alpha < 1:
            raise BadInput(f"alpha must lie between 0 and 1, not {alpha}")
        if self.pvalue is None or alpha < 1 / (self.permutations + 1):
            raise BadInput(
                f"alpha {alpha:g} takes {math.ceil(1 / alpha) - 1:,} permutations, not {self.permutations:,}"
            )
        return self.pvalue <= alpha


def as_matrix(sample: Sample, name: str) -> Tensor:
    """A finite float64 matrix; a vector is one column."""
    try:
        if isinstance(sample, list | tuple) and sample and all(isinstance(row, Tensor) for row in sample):
            sample = torch.stack(cast(list[Tensor], sample))
        if sample.is_complex() if isinstance(sample, Tensor) else np.iscomplexobj(sample):
            raise TypeError("complex ones have no order")
        matrix = sample.detach() if isinstance(sample, Tensor) else torch.from_numpy(np.array(sample, float))
    except (TypeError, ValueError, RuntimeError) as error:
        raise BadInput(f"{name} is not an array of numbers: {error}") from None
    if matrix.ndim == 0 or matrix.numel() == 0:
        raise BadInput(f"{name} is empty")
    matrix = matrix.double().reshape(len(matrix), -1)
    if not matrix.isfinite().all():
        row, column = (~matrix.isfinite()).nonzero()[0].tolist()
        raise BadInput(f"{name} holds a value that is not finite, in row {row}, column {column}")
    return matrix


def pool(x: Sample, y: Sample) -> tuple[Tensor, int]:
    """The rows of x, then those of y, and how many belong to x. Frames with the same columns match by name."""
    names, others = (list(getattr(sample, "columns", ())) for sample in (x, y))
    if names != others and set(names) == set(others):
        y = cast(Any, y)[names]
    first, second = as_matrix(x, "x"), as_matrix(y, "y")
    if first.shape[1] != second.shape[1]:
        raise BadInput(f"x has {first.shape[1]} columns and y has {second.shape[1]}")
    return torch.cat([first, second.to(first)]), len(first)


def as_given(pooled: Tensor) -> Tensor:
    """The order of the pooled rows that was observed, as a batch of one."""
    return torch.arange(len(pooled), device=pooled.device)[None]


def smaller_group(orders: Tensor, n: int) -> Tensor:
    """A group's gap to the pool, in integers, equals its gap to the rest; so only the smaller need be counted."""
    return orders[:, :n] if 2 * n <= orders.shape[1] else orders[:, n:]


def in_steps(statistic: Callable[[Tensor], Tensor], orders: Tensor, cells_each: int) -> Tensor:
    return torch.cat([statistic(some) for some in orders.split(max(1, CHUNK_CELLS // cells_each))])


def permutation_test(
    statistic: Callable[[Tensor], Tensor], pooled: Tensor, permutations: int, rng: Seed, unit: float = 1
) -> Result:
    """`statistic` maps orders of the pooled rows, (count, rows), to its values times `unit`."""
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
    """The first n rows of an order stand for x, so the groups keep their sizes."""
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
    """For a one-sample test. `statistic` maps samples of N(0, 1) values, (count, *shape), to its values."""
    samples = (rng.normal(size=(n, *shape)) for n in _counts(draws, max(cells_each, int(np.prod(shape)))))
    return pvalue_among([statistic(torch.from_numpy(some).to(observed.device)) for some in samples], observed)


def pvalue_among(null: list[Tensor], observed: Tensor) -> float | None:
    """(1 + #{null >= observed}) / (1 + #null), or None for an empty null. Ties count against rejection."""
    if not null:
        return None
    values = torch.cat(null)
    as_large = values >= observed
    if values.is_floating_point():
        as_large |= torch.isclose(
            values, observed, rtol=_ROUNDING, atol=_ROUNDING * float(values.nan_to_num(posinf=0).abs().mean())
        )
    return (1 + int(as_large.sum())) / (1 + len(values))


def check_count(name: str, value: int, least: int = 1) -> None:
    if not isinstance(value, int | np.integer) or value < least:
        raise BadInput(f"{name} must be a whole number, {least} or more, not {value!r}")


def _counts(total: int, cells_each: int) -> Iterator[int]:
    check_count("permutations", total, 0)
    step = max(1, CHUNK_CELLS // 16 // cells_each)
    return (min(step, total - done) for done in range(0, total, step))
