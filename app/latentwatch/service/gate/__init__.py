"""The gate, which gives single rows their p-values at once. Its process has torch, so that the API needs none."""
