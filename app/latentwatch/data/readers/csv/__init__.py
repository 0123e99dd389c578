"""Read CSV and TSV: detect the dialect, the header and the number format. Workbooks use the same rules."""
