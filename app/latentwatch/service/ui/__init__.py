"""Render the status page and the report of `check`. Both show the same view of a monitor, from plain records."""
