"""Run the monitor as a service on Redis. The rest of latentwatch works without this package."""
