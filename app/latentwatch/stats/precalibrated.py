"""Offer p-values without permutations at test time, from a null that is drawn once from the reference."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
import torch

from latentwatch.core.errors import BadInput
from latentwatch.stats.pvalues import Result, pvalue_among
from latentwatch.stats.samples import Sample, Seed, as_matrix, check_count


def precalibrate(
    test: Callable[..., Result], x: Sample, size: int, *, permutations: int = 999, rng: Seed = None, **options: Any
) -> Callable[[Sample], Result]:
    """Draw the null of a two-sample test once, so that each later sample costs only one statistic.

    The null is the test's statistic on random splits of x into `size` rows and the rest. A later sample is compared
    with one such rest, so its statistic has the same distribution.

    Args:
        test: A two-sample test of this package, such as `ddks`.
        x: The reference, with at least twice `size` rows.
        size: The number of rows of each later sample.
        permutations: The number of random splits.
        rng: A seed or a NumPy generator.
        **options: Further arguments for `test`.

    Returns:
        A function that takes a sample of `size` rows, and returns its `Result`.
    """
    if "y" not in signature(test).parameters:
        raise BadInput("precalibrate takes a two-sample test, such as ddks; a test against N(0, I) has no reference")
    reference, generator = as_matrix(x, "x"), np.random.default_rng(rng)
    check_count("size", size)
    check_count("permutations", permutations)
    if len(reference) < 2 * size:
        raise BadInput(f"to test samples of {size:,} rows, x needs {2 * size:,}, and it has {len(reference):,}")
    seed = int(generator.integers(1 << 62))  # A fixed seed gives every call the same random directions.

    def statistic(rest: Sample, sample: Sample) -> float:
        return test(rest, sample, permutations=0, rng=seed, **options).statistic

    values = []
    for _ in range(permutations):
        order = generator.permutation(len(reference))
        values.append(statistic(rest := reference[order[size:]], reference[order[:size]]))
    null = [torch.tensor(values, dtype=torch.float64)]

    def calibrated(y: Sample) -> Result:
        sample = as_matrix(y, "y")
        if len(sample) != size:
            raise BadInput(f"this test was calibrated for {size:,} rows, and y has {len(sample):,}")
        observed = statistic(rest, sample)
        return Result(
            statistic=observed, pvalue=pvalue_among(null, null[0].new_tensor(observed)), permutations=permutations
        )

    return calibrated
