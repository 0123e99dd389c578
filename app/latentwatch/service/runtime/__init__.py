"""Read the settings, and start and supervise the service's processes, including the private Redis."""
