"""Read a whole file, to look at what its reader gives."""

from latentwatch.data.readers.options import ReadOptions
from latentwatch.data.schema.tables import join_tables
from latentwatch.data.sources import open_rows


def load_table(rows, options=None):
    with open_rows(rows, options or ReadOptions()) as source:
        return join_tables(list(source.chunks()))
