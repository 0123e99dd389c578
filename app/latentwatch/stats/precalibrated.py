"""Significance without permutations at test time: the null is drawn once, from the reference."""

from collections.abc import Callable
from inspect import signature
from typing import Any

import numpy as np
import torch

from latentwatch.core.errors import BadInput
from latentwatch.stats.samples import Result, Sample, Seed, as_matrix, check_count, pvalue_among


def precalibrate(
    test: Callable[..., Result], x: Sample, size: int, *, permutations: int = 999, rng: Seed = None, **options: Any
) -> Callable[[Sample], Result]:
    """A function that tests samples of `size` rows against x, each for the cost of one statistic.

    `test` is a two-sample function of this package, and `options` go to it. The null is its statistic on
    `permutations` random splits of x into `size` rows and the rest. A sample is compared with one such rest,
    so its statistic has the same law as those.
    """
    if "y" not in signature(test).parameters:
        raise BadInput("precalibrate takes a two-sample test, such as ddks; a test against N(0, I) has no reference")
    reference, generator = as_matrix(x, "x"), np.random.default_rng(rng)
    check_count("size", size)
    check_count("permutations", permutations)
    if len(reference) < 2 * size:
        raise BadInput(f"to test samples of {size:,} rows, x needs {2 * size:,}, and it has {len(reference):,}")
    seed = int(generator.integers(1 << 62))  # so that random directions are the same every time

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
