"""Two-sample statistics, called like scipy's. They run on the device that their tensors are on."""

from latentwatch.stats.orthants import DdksResult, ddks
from latentwatch.stats.projections import GodResult, god2ks

__all__ = ["DdksResult", "GodResult", "ddks", "god2ks"]
