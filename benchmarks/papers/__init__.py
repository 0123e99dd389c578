"""The experiments behind docs/papers.md. `reproduce.py` runs them."""
