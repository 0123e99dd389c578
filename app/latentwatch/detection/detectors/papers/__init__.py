"""Hold the statistics of the two papers. Each is also a detector by itself."""
