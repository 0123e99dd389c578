"""Statistical tests, called like scipy's. They run on the device that their tensors are on."""

from latentwatch.stats.accelerations import rdks, subspace_ddks, vdks
from latentwatch.stats.autoencoder import autoencoder_ks
from latentwatch.stats.baselines import histogram_kl, ks_1d, ks_diag
from latentwatch.stats.likelihoods import klod, klod_mean, tytest
from latentwatch.stats.orthants import DdksResult, ddks
from latentwatch.stats.precalibrated import precalibrate
from latentwatch.stats.projections import GodResult, god1ks, god2ks
from latentwatch.stats.samples import Result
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
