from latentwatch.api.ingest.limits import MAX_BODY_BYTES

__all__ = ["MAX_BODY_BYTES"]
