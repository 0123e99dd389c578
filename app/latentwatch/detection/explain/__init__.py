"""Find the columns and rows that are behind a verdict, as findings and as charts."""
