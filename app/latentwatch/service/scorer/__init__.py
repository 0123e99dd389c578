"""The scorer process: it leases waiting windows, tests them as one batch, and commits the verdicts."""
