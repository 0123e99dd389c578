"""The scorer process: take the waiting windows, test them as one batch, and commit the result."""
