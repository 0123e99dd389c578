"""Offer the baselines of Jiang et al.: TyTest (Nalisnick et al., 2019) and KLOD (Zhang et al., 2020)."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from latentwatch.core.errors import BadInput
from latentwatch.stats.pvalues import Result, gaussian_pvalue, permutation_test, smaller_group
from latentwatch.stats.samples import Sample, Seed, as_matrix, pool

_LARGEST = 1e100  # The squares of values up to this size can be summed.


def tytest(x: Sample, y: Sample, *, permutations: int = 199, rng: Seed = None) -> Result:
    """Compare the mean log-likelihoods of two samples. This is the typicality test of Nalisnick et al. (2019).

    Args:
        x: The log-likelihood of each row of the reference.
        y: The log-likelihood of each row of the sample to test.
        permutations: The number of random permutations for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The absolute difference of the means, and its p-value.
    """
    pooled, n = pool(x, y)
    if pooled.shape[1] != 1:
        raise BadInput(f"tytest takes one log-likelihood for each row, not {pooled.shape[1]} columns")
    centred, total = _moderate(pooled)[:, 0] - pooled.mean(), len(pooled)
    unit = n * (total - n) / total
    return permutation_test(
        lambda orders: centred[smaller_group(orders, n)].sum(1).abs(), pooled, permutations, rng, unit
    )


def klod(z: Sample, *, permutations: int = 199, rng: Seed = None) -> Result:
    """Compute KL(N(μ, Σ) ‖ N(0, I)) for the latents' mean and covariance. This is KLOD of Zhang et al. (2020).

    Args:
        z: The latents, with shape (m, d). There must be more rows than columns.
        permutations: The number of simulated samples of N(0, I) for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The divergence in nats, and its p-value.
    """
    latents = as_matrix(z, "z")
    if len(latents) <= latents.shape[1]:
        raise BadInput(
            f"klod is infinite unless there are more rows than columns, and z is {len(latents)} × {latents.shape[1]}; "
            "klod_mean takes any number"
        )
    return _against_gaussian(gaussian_divergence, latents, permutations, rng)


def klod_mean(z: Sample, *, permutations: int = 199, rng: Seed = None) -> Result:
    """Compute ½‖μ‖², the part of KLOD that comes from the mean. The figures of Jiang et al. (2022) use this part.

    Args:
        z: The latents, with shape (m, d) and any number of rows.
        permutations: The number of simulated samples of N(0, I) for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The divergence in nats, and its p-value.
    """
    return _against_gaussian(mean_divergence, as_matrix(z, "z"), permutations, rng)


def mean_divergence(latents: Tensor) -> Tensor:
    """Return ½‖μ‖² for each sample, given latents of shape (..., m, d)."""
    return latents.mean(-2).square().sum(-1) / 2


def gaussian_divergence(latents: Tensor, ridge: float = 0) -> Tensor:
    """Return KLOD for each sample of shape (..., m, d). With no `ridge`, a singular covariance gives infinity."""
    centred = latents - latents.mean(-2, keepdim=True)
    covariance = centred.mT @ centred / (latents.shape[-2] - 1)
    variances = covariance.diagonal(dim1=-2, dim2=-1)
    variances += ridge * (1 + variances)
    factor, failure = torch.linalg.cholesky_ex(covariance)
    log_det = torch.where(failure == 0, 2 * factor.diagonal(dim1=-2, dim2=-1).log().sum(-1), -torch.inf)
    return mean_divergence(latents) + ((variances - 1).sum(-1) - log_det) / 2


def _against_gaussian(statistic: Callable[[Tensor], Tensor], latents: Tensor, draws: int, rng: Seed) -> Result:
    observed = statistic(_moderate(latents))
    pvalue = gaussian_pvalue(statistic, observed, latents.shape, draws, np.random.default_rng(rng))
    return Result(statistic=float(observed), pvalue=pvalue, permutations=draws)


def _moderate(values: Tensor) -> Tensor:
    if values.abs().max() > _LARGEST:
        raise BadInput(f"values beyond {_LARGEST:g} would overflow; rescale them")
    return values
