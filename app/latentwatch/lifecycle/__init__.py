"""Versions in the models folder, and changes of reference while the service runs. Only `worker` needs torch."""
