"""Lease waiting windows, test them as one batch, and commit the verdicts. This runs in a process of its own."""
