"""Read files as chunks of rows, with one reader for each format. Text stays text until the schema converts it."""
