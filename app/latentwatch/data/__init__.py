"""Read users' files, frames and records into typed batches, and describe a saved reference."""
