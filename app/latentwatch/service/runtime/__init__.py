"""Settings, the private Redis, and starting and supervising processes."""
