"""Offer statistical tests that are called like scipy's. They run on the device that their tensors are on.

A sample is an array, a frame, a tensor or a list, with one row for each observation and only finite numbers. Input that
cannot be used raises `BadInput`. The p-value of a two-sample test is valid if the rows are exchangeable under the null.

The sources are Jiang, Sun and Yu, "Revisiting flow generative models for out-of-distribution detection" (ICLR 2022),
and Hagen et al. (a 2020 poster, and arXiv 2106.13706). The private size limits were chosen by hand to bound memory.
"""

from latentwatch.stats.accelerations import rdks, subspace_ddks, vdks
from latentwatch.stats.autoencoder import autoencoder_ks
from latentwatch.stats.baselines import histogram_kl, ks_1d, ks_diag
from latentwatch.stats.likelihoods import klod, klod_mean, tytest
from latentwatch.stats.orthants import DdksResult, ddks
from latentwatch.stats.precalibrated import precalibrate
from latentwatch.stats.projections import GodResult, god1ks, god2ks
from latentwatch.stats.pvalues import Result
from latentwatch.stats.soft import soft_ddks

__all__ = [
    "DdksResult",
    "GodResult",
    "Result",
    "autoencoder_ks",
    "ddks",
    "god1ks",
    "god2ks",
    "histogram_kl",
    "klod",
    "klod_mean",
    "ks_1d",
    "ks_diag",
    "precalibrate",
    "rdks",
    "soft_ddks",
    "subspace_ddks",
    "tytest",
    "vdks",
]
