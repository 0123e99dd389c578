"""Offer GOD2KS with an autoencoder in place of the projections."""

import numpy as np
import torch

from latentwatch.core.errors import BadInput
from latentwatch.flows.autoencoder import CODE_LENGTH, Autoencoder
from latentwatch.flows.training import Trainer, hold_out
from latentwatch.stats.projections import GodResult, god2ks
from latentwatch.stats.samples import Sample, Seed, check_count, pool

_FEWEST_ROWS = 20


@torch.no_grad()
def autoencoder_ks(
    x: Sample, y: Sample, *, code: int = CODE_LENGTH, permutations: int = 199, rng: Seed = None
) -> GodResult:
    """Compare two samples by the mean KS distance over the dimensions of an autoencoder's code (Jiang et al., 2022).

    The autoencoder is trained on half of x, and y is compared with the other half, which keeps the p-value valid.

    Args:
        x: The reference, with at least 20 rows. Its shape is (n, d), or (n, H, W) or (n, H, W, 3) for images.
        y: The sample to test, with rows of the same shape.
        code: The length of the code.
        permutations: The number of random permutations for the p-value. With 0, no p-value is computed.
        rng: A seed or a NumPy generator.

    Returns:
        The statistic, its p-value, and the distance in each dimension of the code.
    """
    check_count("code", code)
    pooled, n = pool(x, y)
    if n < _FEWEST_ROWS:
        raise BadInput(f"x needs {_FEWEST_ROWS} rows to train an autoencoder, and it has {n}")
    generator, shape = np.random.default_rng(rng), tuple(np.shape(x)[1:])
    training, rest = pooled[generator.permutation(n)].tensor_split(2)
    centre, scale = training.mean(), 4 * training.std().clamp_min(1e-100)
    training, rest, sample = (
        ((rows - centre) / scale).clamp(-1e6, 1e6).float() for rows in (training, rest, pooled[n:])
    )
    model = Autoencoder(shape if len(shape) in (2, 3) else pooled.shape[1], code).to(pooled.device)
    model.fit(*hold_out(training), Trainer(torch.Generator().manual_seed(int(generator.integers(1 << 62)))))
    latents = model.encode(torch.cat([rest, sample])).tensor_split([len(rest)])
    return god2ks(*latents, directions=torch.eye(code), permutations=permutations, rng=generator)
