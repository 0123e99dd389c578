"""Hold the statistics that the default detector combines."""
