"""Fit a reference on the user's rows."""
