"""Hold the statistics of Jiang et al. (2022) and Hagen et al. (2020). Each is also a detector by itself."""
