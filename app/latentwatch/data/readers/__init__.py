"""Files to chunks of rows, a reader for each format. Text stays text here: `values` says what a cell means."""
