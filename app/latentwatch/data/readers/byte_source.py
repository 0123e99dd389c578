"""Give access to the bytes or the text of a plain file, a gzipped file or a pipe."""

import gzip
import io
import re
import shutil
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from itertools import chain, filterfalse
from pathlib import Path
from typing import IO, Any, TextIO

import chardet

from latentwatch.core.errors import BadInput, option

_EXAMINED_BYTES = 1 << 20
# A few words among numbers cannot tell other code pages from Windows-1252, so the user must name those.
_ENCODINGS = "ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"


class ByteSource:
    """Bytes that can be opened many times. Any temporary copy is deleted when `cleanup` closes."""

    def __init__(self, name: str, cleanup: ExitStack) -> None:
        """Open a path, or standard input for "-". A pipe is copied, since it can be read only once."""
        self._path, self._cleanup = Path(name), cleanup
        if name == "-":
            self._path = self.copy(sys.stdin.buffer)
        elif not self._path.is_file():
            with open(name, "rb") as pipe:
                self._path = self.copy(pipe)
        with self._path.open("rb") as file:
            self._gzipped = file.read(2) == b"\x1f\x8b"

    def open(self) -> Any:
        """Open the bytes, and decompress them if they are gzipped."""
        return gzip.open(self._path) if self._gzipped else self._path.open("rb")

    def plain_path(self) -> Path:
        """Return the path of an uncompressed file, for a format that needs random access."""
        if not self._gzipped:
            return self._path
        with self.open() as file:
            return self.copy(file)

    def copy(self, file: IO[bytes]) -> Path:
        """Copy a stream to a temporary file, and return its path."""
        path = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="latentwatch-"))) / "rows"
        with path.open("wb") as copy:
            shutil.copyfileobj(file, copy)
        return path


class TextSource:
    """Bytes that can be opened as text many times. If no encoding is given, chardet detects it."""

    def __init__(self, open_bytes: Any, encoding: str | None) -> None:
        self._open_bytes = open_bytes
        if encoding is None:
            with open_bytes() as file:
                blocks = iter(partial(file.read, _EXAMINED_BYTES), b"")
                first = next(blocks, b"")
                # A large file may have its first accent anywhere.
                sample = next(filterfalse(bytes.isascii, chain([first], blocks)), first)
            found = chardet.detect(sample, max_bytes=_EXAMINED_BYTES, include_encodings=_ENCODINGS, compat_names=False)
            encoding = found["encoding"]
        if encoding is None:
            raise BadInput(
                "it is neither text nor Parquet, xlsx, .npy or .npz. If it is text, give its " + option("encoding")
            )
        self.encoding = encoding

    def open(self) -> TextIO:
        """Open the text after its byte order mark, if it has one."""
        file = io.TextIOWrapper(self._open_bytes(), self.encoding)
        if file.read(1) != "\N{BYTE ORDER MARK}":
            file.seek(0)
        return file


def files_in(folder: Path, suffixes: tuple[str, ...]) -> list[Path]:
    """List the files with these suffixes at any depth, except hidden ones. Sort them by name, with 2 before 10."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.suffix.lower() in suffixes)
    paths = [path for path in found if not any(part.startswith(".") for part in path.parts)]
    paths.sort(key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(24), str(path)), path))
    return [folder / path for path in paths if (folder / path).is_file()]
