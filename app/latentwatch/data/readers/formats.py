"""Choose the reader for a file from its first bytes, because a name can mislead and standard input has none."""

import csv
import logging
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
from numpy.lib.format import MAGIC_PREFIX
from python_calamine import CalamineError

from latentwatch.core.errors import BadInput, option
from latentwatch.data.readers.binary import read_archive, read_array, read_parquet
from latentwatch.data.readers.byte_source import ByteSource, TextSource, files_in
from latentwatch.data.readers.csv.reader import read_delimited
from latentwatch.data.readers.images import read_images
from latentwatch.data.readers.jsonl import looks_like_json, read_json
from latentwatch.data.readers.lines import has_lines_of_text, read_lines
from latentwatch.data.readers.options import ChunkReader, ReadOptions
from latentwatch.data.readers.sheets import read_workbook

log = logging.getLogger(__name__)

_BINARY_SUFFIXES = ".parquet", ".pq", ".npy", ".npz", ".xlsx"
_DAMAGE = ValueError, EOFError, csv.Error, zipfile.BadZipFile, zlib.error, pa.ArrowException, CalamineError


@contextmanager
def open_file(name: str, options: ReadOptions) -> Iterator[ChunkReader]:
    """Open a file or a folder for reading in chunks, and log the notes on how it was read when it closes.

    The name "-" means standard input, and "data.npz:x" means the array x of an archive.
    """
    if member := re.fullmatch(r"(.+\.npz):([^/]+)", name, re.IGNORECASE):
        name, options = member[1], replace(options, sheet=member[2])
    with ExitStack() as cleanup:
        with _naming(name):
            source = _choose_reader(name, options, cleanup)

        def chunks() -> Iterator[Any]:
            with _naming(name):
                yield from (chunk for chunk in source.chunks() if len(chunk))

        try:
            yield replace(source, chunks=chunks)
        finally:
            for note in source.notes if options.warns else ():
                log.warning(note)  # Passed as it is, so that a formatter can spell its options.


def _choose_reader(name: str, options: ReadOptions, cleanup: ExitStack) -> ChunkReader:
    if name not in ("", "-") and Path(name).is_dir():
        if Path(name, "_delta_log").is_dir():
            raise BadInput("it is a Delta table, whose files hold deleted rows too; export it as Parquet")
        parts = files_in(Path(name), (".parquet",))
        return read_parquet(parts, options, Path(name)) if parts else read_images(Path(name), options)
    stored = ByteSource(name, cleanup)
    with stored.open() as file:
        magic = file.read(8)
    if magic.startswith(b"PAR1\x15"):
        return read_parquet([stored.plain_path()], options)
    if magic.startswith(MAGIC_PREFIX):
        return read_array(stored.plain_path(), options)
    if magic.startswith(b"\xd0\xcf\x11\xe0"):  # .xls
        return read_workbook(stored.plain_path(), options)
    if magic.startswith(b"PK\x03\x04"):
        with zipfile.ZipFile(path := stored.plain_path()) as archive:
            if {"[Content_Types].xml", "content.xml"}.isdisjoint(archive.namelist()):
                return read_archive(stored, archive, options)
        return read_workbook(path, options)
    if name.lower().endswith(_BINARY_SUFFIXES):
        raise BadInput(f"it is not a {Path(name).suffix} file, or is damaged")
    text = TextSource(stored.open, options.encoding)
    is_json = not re.search(r"(?i)\.[ct]sv(\.gz)?$", name) and looks_like_json(text)
    read = read_json if is_json else read_lines if has_lines_of_text(name, text, options) else read_delimited
    source = read(text, options)
    if not options.encoding and not text.encoding.startswith(("ascii", "utf")):
        note = f"Read the text as {text.encoding}, which is a guess (" + option("encoding") + " overrides this)."
        source.notes[note] = None
    return source


@contextmanager
def _naming(name: str) -> Iterator[None]:
    """Turn any error from reading a file into a `BadInput` that names the file."""
    failure = f"cannot read {'standard input' if name == '-' else name}"
    try:
        yield
    except UnicodeDecodeError as error:
        around = error.object[max(0, error.start - 12) : error.end + 12]
        raise BadInput(
            f"{failure}: {around!r} is not {error.encoding}; give the file's " + option("encoding")
        ) from None
    except OSError as error:
        raise BadInput(f"{failure}: {error.strerror or error}") from None
    except BadInput as error:
        raise BadInput(f"{failure}: " + error.message) from None
    except _DAMAGE as error:
        raise BadInput(f"{failure}: {' '.join(str(error).split())}") from None
