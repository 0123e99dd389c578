"""Read a plain text file that has one text on each line."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import pandas as pd

from latentwatch.data.readers.byte_source import TextSource
from latentwatch.data.readers.options import ChunkReader, ReadOptions
from latentwatch.data.schema.tables import column_of

# These were chosen by hand, to tell sentences from the lines of a table.
_SAMPLED_LINES = 200
_TABLE_SHARE = 0.9  # In a table, at least this share of the lines has the same number of some separator.
_SENTENCE = re.compile(
    r"([^\W\d_]+\S* +){2}[^\W\d_]|[^\W\d_\x00-\u0dff]{6}"
)  # Three words, or a script without spaces.


def has_lines_of_text(name: str, text: TextSource, options: ReadOptions) -> bool:
    """Tell whether a .txt file holds sentences and not a table. Such a file's commas are not separators."""
    only = options.schema.only_content if options.schema else None
    is_for_text = only is not None and only.kind == "text"
    if not re.search(r"(?i)\.txt(\.gz)?$", name) or options.header or (options.schema and not is_for_text):
        return False
    with text.open() as file:
        lines = list(islice(filter(str.strip, file), _SAMPLED_LINES))
    if not lines or (only and options.schema and options.schema.own_name(lines[0].strip())):  # That is a header.
        return False
    for separator in ",;\t|":
        ((count, usual),) = Counter(line.count(separator) for line in lines).most_common(1)
        if count and usual >= max(3, _TABLE_SHARE * len(lines)):
            return False
    has_columns = len({len(line.split()) for line in lines}) == 1 or 2 * sum("  " in one for one in lines) > len(lines)
    return is_for_text or (not has_columns and 2 * sum(bool(_SENTENCE.match(line)) for line in lines) > len(lines))


def read_lines(text: TextSource, options: ReadOptions) -> ChunkReader:
    """Read each line as a row with one cell. An empty line is an empty text."""

    def chunks() -> Iterator[pd.DataFrame]:
        with text.open() as file:
            while lines := file.readlines(options.chunk_bytes):
                yield column_of([line.removesuffix("\n") for line in lines])

    return ChunkReader(chunks, {"Read each line as one text.": None})
