"""Run numerical work fast, on the CPU or on a GPU."""
