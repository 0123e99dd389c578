"""Checks of the Helm chart. `make chart` runs them. CI does not, because their servers are slow to install."""
