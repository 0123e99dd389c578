"""Hold a request's bytes, and do the steps that formats share: inflate them, convert text, and parse JSON."""

import codecs
import email.message
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from pydantic_core import from_json

from latentwatch.core.errors import MalformedBody
from latentwatch.service.ingest import limits

SHORT_BYTES = 4 << 10  # Chosen by hand. The quick ways to read long JSON cost more than they save below this.

# The first bytes of gzip and zlib. They are needed because the KServe logger drops Content-Encoding.
_COMPRESSED = b"\x1f\x8b", b"\x78\x01", b"\x78\x9c", b"\x78\xda"
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32
_PIECE_BYTES = 16 << 10
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_ROW_DEPTHS = range(2, 6)
_USUAL_DEPTH = 6  # This takes in every format, with a photo in each row.
# Python has codecs under these names, but they are not character sets, and some take quadratic time.
_NOT_CHARSETS = "idna", "punycode", "unicode-escape", "raw-unicode-escape", "undefined"


@dataclass(slots=True)
class RawRequest:
    """A body and its headers, as a transport received them."""

    body: bytes
    headers: dict[str, str]  # The names are in lower case.
    media_type: str = field(init=False)

    def __post_init__(self) -> None:
        self.media_type = self.headers.get("content-type", "").partition(";")[0].strip().lower()

    def utf8(self) -> bytes:
        """Return a text body as UTF-8. It is in the charset that Content-Type declares, and otherwise in UTF-8."""
        charset = _charset(self.headers.get("content-type", ""))
        if charset == "utf-8":
            return self.body  # The parser validates it.
        try:
            return self.body.decode(charset).encode()
        except UnicodeError as error:
            raise MalformedBody(f"the body is not in its declared charset, {charset}: {error}") from None

    @property
    def is_compressed(self) -> bool:
        """Return whether the body is gzip or deflate. Raise `UnsupportedMedia` for any other encoding."""
        encoding = self.headers.get("content-encoding", "").strip().lower()
        if encoding in ("", "identity"):
            return self.body.startswith(_COMPRESSED)
        if encoding not in ("gzip", "x-gzip", "deflate"):
            raise limits.UnsupportedMedia(f"Content-Encoding {encoding[:40]!r} is not supported; use gzip or deflate")
        return bool(self.body)

    def inflated(self) -> "RawRequest":
        """Return the request without compression, or raise `TooLarge`."""
        plain = self._inflated_up_to(limits.MAX_BODY_BYTES + 1) if self.is_compressed else self
        limits.check(len(plain.body), limits.MAX_BODY_BYTES, "bytes once inflated")
        return plain

    def inflated_if_small(self) -> "RawRequest":
        """Return the request without compression if it is small both ways, and otherwise unchanged."""
        if not self.is_compressed or len(self.body) > limits.SMALL_BYTES:
            return self
        plain = self._inflated_up_to(limits.SMALL_BYTES + 1)
        return plain if len(plain.body) <= limits.SMALL_BYTES else self

    def _inflated_up_to(self, limit: int) -> "RawRequest":
        headers = {name: value for name, value in self.headers.items() if name != "content-encoding"}
        try:
            return RawRequest(_inflate(self.body, limit), headers)
        except zlib.error as error:
            raise MalformedBody(f"the body is not valid gzip or deflate: {error}") from None


@lru_cache(maxsize=32)
def _charset(content_type: str) -> str:
    """Return Python's name for the charset that a Content-Type declares."""
    header = email.message.Message()
    header["content-type"] = content_type[: limits.MAX_NAME_LENGTH]
    declared = header.get_content_charset() or "utf-8"
    try:
        "".encode(declared)  # This refuses codecs that do not give text, such as zlib.
        if (name := codecs.lookup(declared).name) not in _NOT_CHARSETS:
            return name
    except (LookupError, ValueError):
        pass
    raise limits.UnsupportedMedia(f"the charset {declared[:40]!r} is not supported; use UTF-8")


def _inflate(body: bytes, limit: int) -> bytes:
    """Inflate up to `limit` bytes. Feed zlib in pieces, because it copies all unread input after each gzip member."""
    inflated, inflater, members = [], zlib.decompressobj(_GZIP_OR_ZLIB), 1
    for start in range(0, len(body), _PIECE_BYTES):
        piece = body[start : start + _PIECE_BYTES]
        while piece:
            if inflater.eof:
                limits.check(members := members + 1, limits.MAX_GZIP_MEMBERS, "gzip members")
                inflater = zlib.decompressobj(_GZIP_OR_ZLIB)
            inflated.append(inflater.decompress(piece, limit))
            if not (limit := limit - len(inflated[-1])):
                return b"".join(inflated)
            piece = inflater.unused_data
    if not inflater.eof:
        raise zlib.error("it is cut short")
    return b"".join(inflated)


def check_json_size(text: bytes) -> None:
    """Check the limits before parsing, by counting brackets and commas. Those inside strings count too."""
    if len(text) > 3 * limits.MAX_ROWS:  # A shorter text is within every limit, because the shortest row is "[],".
        containers = count_containers(text)
        limits.check_containers(containers)
        limits.check_sent_values(text.count(b","))
        if containers > limits.MAX_ROWS:
            limits.check(_most_siblings(text.translate(None, _NOT_BRACKETS)[: 2 * containers]), limits.MAX_ROWS, "rows")


def count_containers(text: bytes) -> int:
    """Return the number of opening brackets and braces, including those inside strings."""
    if len(text) < SHORT_BYTES:
        return text.count(b"[") + text.count(b"{")
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) | 0x20 == ord("{")))  # The two differ in only this bit.


def _most_siblings(brackets: bytes) -> int:
    """Return the most lists and objects that share a parent, at the depths where a format keeps its rows."""
    opens = np.isin(np.frombuffer(brackets, np.uint8), list(b"[{"))
    depths = np.cumsum(np.where(opens, 1, -1))[opens]
    parents = (np.cumsum(depths == depth - 1)[depths == depth] for depth in _ROW_DEPTHS)
    return max(int(np.bincount(some, minlength=1).max()) for some in parents)


def json_type(depth: int) -> Any:
    """Return the type of any JSON value that is nested at most this deeply."""
    scalar = int | float | str | bool | None
    inner = json_type(depth - 1) if depth else None
    return scalar | list[inner] | dict[str, inner] if inner else scalar  # type: ignore[valid-type]


_parse_usual = msgspec.json.Decoder(json_type(_USUAL_DEPTH)).decode


def parse_json(text: bytes, row: int | None = None) -> Any:
    """Parse a body, or line number `row` of one. Accept NaN and Infinity, and refuse nesting deeper than 200."""
    check_json_size(text)
    with suppress(ValueError, msgspec.DecodeError):  # msgspec is the faster parser, but it has no NaN.
        return _parse_usual(text)
    try:
        return from_json(text.removeprefix(codecs.BOM_UTF8))
    except ValueError as error:
        raise MalformedBody(f"the {'body' if row is None else 'line'} is not valid JSON: {error}", row=row) from None
