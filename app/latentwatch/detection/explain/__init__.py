"""Say which columns and rows are behind a verdict, in words and in charts."""
