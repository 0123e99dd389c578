"""A request's bytes, and the steps that every format shares: inflating them and parsing JSON."""

import codecs
import email.message
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from pydantic_core import from_json

from latentwatch.api.ingest import limits
from latentwatch.errors import BrokenJson

# Told by their first bytes, since the KServe logger drops Content-Encoding. No text starts like these.
_COMPRESSED = b"\x1f\x8b", b"\x78\x01", b"\x78\x9c", b"\x78\xda"
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_PIECE_BYTES = 16 << 10
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_ROW_DEPTHS = range(2, 6)
# Python has codecs under these names, but they are not character sets, and some take quadratic time.
_NOT_CHARSETS = "idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"


@dataclass(frozen=True, slots=True)
class Message:
    body: bytes
    headers: dict[str, str]  # by lower-case name

    @property
    def media_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    def utf8(self) -> bytes:
        """Return a text body as UTF-8. It is in the charset that Content-Type declares, and otherwise in UTF-8."""
        charset = _charset(self.headers.get("content-type", ""))
        if charset == "utf-8":
            return self.body  # its parser validates it
        try:
            return self.body.decode(charset).encode()
        except UnicodeError as error:
            raise BrokenJson(f"the body is not in its declared charset, {charset}: {error}") from None

    def inflated(self) -> "Message":
        plain = self.inflated_within(limits.MAX_BODY_BYTES)
        limits.check(len(plain.body), limits.MAX_BODY_BYTES, "bytes once inflated")
        return plain

    def inflated_within(self, most: int) -> "Message":
        """Stops at one byte more than `most`."""
        encoding = self.headers.get("content-encoding", "identity").strip().lower()
        if encoding not in ("identity", "", "gzip", "x-gzip", "deflate"):
            raise limits.UnsupportedMedia(f"Content-Encoding {encoding[:40]!r} is not supported; use gzip or deflate")
        if not self.body.startswith(_COMPRESSED) and (encoding in ("identity", "") or not self.body):
            return self
        headers = {name: value for name, value in self.headers.items() if name != "content-encoding"}
        try:
            return Message(_inflate(self.body, most + 1), headers)
        except zlib.error as error:
            raise BrokenJson(f"the body is not valid gzip or deflate: {error}") from None


@lru_cache(maxsize=32)
def _charset(content_type: str) -> str:
    """Return Python's name for the charset that a Content-Type declares."""
    header = email.message.Message()
    header["content-type"] = content_type[: limits.MAX_NAME_LENGTH]
    declared = header.get_content_charset() or "utf-8"
    try:
        "".encode(declared)  # refuses codecs that do not give text, such as zlib
        if (name := codecs.lookup(declared).name) not in _NOT_CHARSETS:
            return name
    except (LookupError, ValueError):
        pass
    raise limits.UnsupportedMedia(f"the charset {declared[:40]!r} is not supported; use UTF-8")


def _inflate(body: bytes, room: int) -> bytes:
    """In pieces: gzip allows many members, and after each one zlib copies all of the input that is left."""
    parts, inflater, members = [], zlib.decompressobj(_GZIP_OR_ZLIB), 1
    for start in range(0, len(body), _PIECE_BYTES):
        piece = body[start : start + _PIECE_BYTES]
        while piece:
            if inflater.eof:
                limits.check(members := members + 1, limits.MAX_GZIP_MEMBERS, "gzip members")
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            parts.append(inflater.decompress(piece, room))
            if not (room := room - len(parts[-1])):
                return b"".join(parts)
            piece = inflater.unused_data
    if not inflater.eof:
        raise zlib.error("it is cut short")
    return b"".join(parts)


def check_json_size(text: bytes) -> None:
    """By counting marks, before any parsing. Those inside strings count too, and the limits leave room for that."""
    if len(text) > 3 * limits.MAX_ROWS:  # a shorter one can pass no limit: the least row is "[],"
        containers = text.count(b"[") + text.count(b"{")
        limits.check(containers, limits.MAX_CONTAINERS, "JSON lists and objects")
        limits.check(text.count(b","), limits.MAX_VALUES, "values")
        if containers > limits.MAX_ROWS:
            limits.check(_most_siblings(text.translate(None, _NOT_BRACKETS)[: 2 * containers]), limits.MAX_ROWS, "rows")


def _most_siblings(brackets: bytes) -> int:
    """The most lists and objects that share a parent, at the depths where a format keeps its rows."""
    opens = np.isin(np.frombuffer(brackets, np.uint8), list(b"[{"))
    depths = np.cumsum(np.where(opens, 1, -1))[opens]
    parents = (np.cumsum(depths == depth - 1)[depths == depth] for depth in _ROW_DEPTHS)
    return max(int(np.bincount(some, minlength=1).max()) for some in parents)


def parse_json(text: bytes, row: int | None = None) -> Any:
    """The NaN and Infinity that Python writes are accepted. The parser refuses nesting beyond 200."""
    check_json_size(text)
    try:
        return from_json(text.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise BrokenJson(f"the {'body' if row is None else 'line'} is not valid JSON: {error}", row=row) from None
