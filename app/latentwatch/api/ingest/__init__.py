"""Wire formats: thin decoders in front of the one ingest path."""
