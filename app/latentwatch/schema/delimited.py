from latentwatch.schema.files.delimited import rows_from_text

__all__ = ["rows_from_text"]
