"""Read one cell of an image column, and decode it later.

A cell holds the bytes of an image file, as they came. Reading a cell never decodes it, so the API can store it. The
limits were chosen by hand, to take any phone's photo and to keep one decoded photo near 200 MB.
"""

import base64
import io
import math
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from latentwatch.data.schema.coerce import is_null

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PHOTO_BYTES = 20 << 20
MAX_PHOTO_PIXELS = 52_000_000
PHOTO_FORMATS = "PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM"
PHOTO_STARTS = b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF", b"II*\0", b"MM\0*"  # JPEG, PNG, GIF, WebP and TIFF.
PHOTO_SUFFIXES = ".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"

_DECODED_SIDE = 224  # A decoded photo's short side is at most this long, which is what most encoders take.
_KEPT_SIDE = 2 * _DECODED_SIDE  # The quick, rough ways to scale a photo down stop at this short side.
_SMALL_FILE_BYTES = 256 << 10  # The decoded pixels of a photo in 16:9 take about this much.
_GIVEN_SIZE = "latentwatch size"  # Pixels that were scaled down for storage carry their given size under this key.
# TensorFlow Serving, the chat APIs and Hugging Face's data sets wrap a photo in an object, under one of these keys.
_WRAPPER_KEYS = "b64", "bytes", "image_url", "url", "path"
_DATA_URL = re.compile(r"data:[^,]{0,100};base64,")
_URL_SAFE = str.maketrans("-_", "+/", " \r\n")


class Photo(NamedTuple):
    """A decoded photo in RGB, upright and perhaps scaled down, with its width and height before that scaling."""

    image: "Image"
    width: int
    height: int


def as_photo(cell: Any, folder: Path | None = None) -> bytes | Path | None:
    """Return the cell as the bytes or the path of an image file, or None if it is missing.

    Args:
        cell: Bytes, base64, a data URL, a `Path`, a Pillow image, or pixels as an array or nested lists.
        folder: If it is given, text may also be a path, relative to this folder. Requests never give it.

    Raises:
        ValueError: The cell has none of these forms, or is too large.
    """
    while isinstance(cell, dict) and (inner := [cell[key] for key in _WRAPPER_KEYS if key in cell]):
        cell = next((one for one in inner if one is not None), None)
    if is_null(cell) or (isinstance(cell, float) and math.isnan(cell)) or (isinstance(cell, str) and not cell.strip()):
        return None
    if isinstance(cell, os.PathLike):
        return Path(cell)
    if isinstance(cell, str):
        if folder is not None and (is_photo_path(cell) or os.path.isfile(folder / cell[:4096])):
            return folder / cell
        cell = _from_base64(cell)
    if not isinstance(cell, bytes | bytearray | memoryview):
        return _packed(cell if is_pillow_image(cell) else _from_pixels(cell))
    if len(cell) > MAX_PHOTO_BYTES:
        raise ValueError(f"a photo may have {MAX_PHOTO_BYTES:,} bytes, and this has {len(cell):,}")
    return bytes(cell)


def is_photo_path(cell: object) -> bool:
    """Tell whether the cell is text that ends as the name of an image file does."""
    return isinstance(cell, str) and cell[-5:].lower().endswith(PHOTO_SUFFIXES) and "://" not in cell


def is_pillow_image(cell: object) -> bool:
    """Tell whether the cell is a Pillow image, without importing Pillow."""
    return hasattr(cell, "getexif")


def is_image_file(cell: object) -> bool:
    """Tell whether the cell stands for a whole image file, and not for a row of values."""
    return isinstance(cell, bytes | bytearray | memoryview | str | os.PathLike) or is_pillow_image(cell)


def photo_bytes(cell: bytes | Path) -> bytes:
    """Return the contents of a photo. A file that is absent or too large has none, so it counts as unreadable."""
    if isinstance(cell, bytes):
        return cell
    try:
        return cell.read_bytes() if cell.is_file() and cell.stat().st_size <= MAX_PHOTO_BYTES else b""
    except (OSError, ValueError):
        return b""


def decode_photo(contents: bytes) -> Photo | None:
    """Decode an image file and scale it down. Return None if it is corrupt, in another format, or too large."""
    from PIL import Image, ImageOps  # Imported here because few monitors need it.

    try:
        with Image.open(io.BytesIO(contents), formats=PHOTO_FORMATS) as opened:
            sides = opened.size
            if math.prod(sides) > MAX_PHOTO_PIXELS:
                return None
            opened.draft(None, (_KEPT_SIDE, _KEPT_SIDE))  # JPEG decodes a fraction of its size several times faster.
            ImageOps.exif_transpose(opened, in_place=True)  # Otherwise it copies even a photo that is upright.
            image = in_colour(opened)
    except Exception:  # Pillow's decoders raise errors of many types on a damaged file.
        return None
    width, height = sorted(sides, reverse=image.width > image.height)
    if given := re.fullmatch(r"([1-9]\d{0,7})x([1-9]\d{0,7})", str(opened.info.get(_GIVEN_SIZE))):
        width, height = int(given[1]), int(given[2])
    if (scale := _DECODED_SIDE / min(image.size)) < 1:
        image = image.resize((round(image.width * scale), round(image.height * scale)))
    return Photo(image, width, height)


def small_file(cell: bytes | Path) -> bytes:
    """Return a file that decodes to exactly the same photo as the cell does, and is smaller if the cell is large."""
    if 0 < len(contents := photo_bytes(cell)) <= _SMALL_FILE_BYTES:
        return contents
    if (photo := decode_photo(contents)) is None:
        return b"\0"  # In JSON, an empty file would count as missing.
    return min(contents, _as_png(photo), key=len)


def in_colour(image: "Image") -> "Image":
    """Return a Pillow image of any mode in RGB. Transparency is dropped, as the usual loaders of models drop it."""
    from PIL import Image

    if image.mode.startswith("I"):  # `convert` would clip these 16-bit values.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")


def _from_base64(text: str) -> bytes:
    start = url.end() if (url := _DATA_URL.match(text)) else 0
    try:
        digits = text[start:].translate(_URL_SAFE).rstrip("=")
        return base64.b64decode(digits + "=" * (-len(digits) % 4), validate=True)
    except ValueError:
        raise ValueError("expected a photo as base64 or a data URL; a path or a web address is not fetched") from None


def _from_pixels(cell: Any) -> "Image":
    """Return an array of shape (H, W), (H, W, C) or (C, H, W) as an image. Floats up to 1 are scaled to 255."""
    from PIL import Image

    try:
        pixels = cell if isinstance(cell, np.ndarray) and cell.dtype.kind in "iuf" else np.asarray(cell, np.float32)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"expected a photo, got a value of type {type(cell).__name__}") from None
    if pixels.ndim == 3 and pixels.shape[2] > 4:
        pixels = pixels.transpose(1, 2, 0)
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    if pixels.ndim < 2 or pixels.shape[2:] not in ((), (2,), (3,), (4,)) or not pixels.size:
        raise ValueError(f"expected a photo, got numbers of shape {np.shape(cell)}")
    _check_pixels(*pixels.shape[:2])
    if pixels.dtype not in (np.uint8, np.uint16):
        if not (pixels.min() >= 0 and (brightest := pixels.max()) <= 255):
            raise ValueError("a photo's pixels must be numbers from 0 to 1 or from 0 to 255, before any normalising")
        pixels = (pixels * (255.0 if brightest <= 1 else 1.0)).round().astype(np.uint8)
    elif pixels.dtype == np.uint16:
        pixels = (pixels // (256 if pixels.max() > 255 else 1)).astype(np.uint8)
    return Image.fromarray(pixels)


def _packed(image: "Image") -> bytes:
    """Return pixels as a PNG file. Large ones are scaled down, since a frame of 1080p would take 6 MB."""
    from PIL import ImageOps

    _check_pixels(*image.size)
    try:
        image = in_colour(ImageOps.exif_transpose(image))
    except OSError:  # Pillow reads a file's pixels only now, and this one is corrupt.
        return b""
    return _as_png(Photo(image.reduce(max(1, min(image.size) // _KEPT_SIDE)), *image.size))


def _as_png(photo: Photo) -> bytes:
    from PIL import PngImagePlugin

    notes, packed = PngImagePlugin.PngInfo(), io.BytesIO()
    notes.add_text(_GIVEN_SIZE, f"{photo.width}x{photo.height}")
    photo.image.save(packed, "PNG", compress_level=1, pnginfo=notes, icc_profile=None)
    return packed.getvalue()


def _check_pixels(width: int, height: int) -> None:
    if width * height > MAX_PHOTO_PIXELS:
        raise ValueError(f"a photo may have {MAX_PHOTO_PIXELS:,} pixels, and this has {width * height:,}")
