"""Implement the loops of `portable` in numba, with the same results.

Indices are unsigned where speed matters, because numba checks every signed index for wrap-around.
"""

from latentwatch.compute.kernels.cpu_orthants import orthant_counts, orthant_gaps
from latentwatch.compute.kernels.cpu_ranks import Ranker, ks_gaps
from latentwatch.compute.kernels.cpu_rows import hash_rows, most_repeated, uniform_noise

__all__ = ["Ranker", "hash_rows", "ks_gaps", "most_repeated", "orthant_counts", "orthant_gaps", "uniform_noise"]
