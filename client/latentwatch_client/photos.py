"""Hold the caller's photos in the queue, and write them as JSON in the sender's thread. Pillow is optional."""

import base64
import io
import math
from typing import Any

# These are the service's own numbers, and the name under which it looks for a photo's size before scaling.
_LONGEST_CATEGORY = 1000
_WIDEST_ROW = 8192  # An array with more values than this can only be a photo.
_KEPT_SIDE = 448
_GIVEN_SIZE = "latentwatch size"
PHOTO_STARTS = b"\xff\xd8\xff", b"\x89PNG", b"GIF8", b"RIFF", b"II*\0", b"MM\0*"


class File:
    """The bytes of a file, or of a long text."""

    def __init__(self, contents: bytes) -> None:
        self._contents = contents

    def to_bytes(self) -> bytes:
        """Return what is sent."""
        return self._contents


class Picture(File):
    """A copy of a Pillow image. A large one is scaled down as the service would do it, so that it is quick to send."""

    def __init__(self, image: Any) -> None:
        self._size = image.size
        if image.mode.startswith("I"):  # `convert` would clip these 16-bit values.
            image = image.convert("I").point(lambda value: value / 256).convert("L")
        if image.mode not in ("L", "RGB"):
            image = (image.convert("RGBA") if image.mode == "P" else image).convert("RGB")
        self._image = image.reduce(max(1, min(image.size) // _KEPT_SIDE))

    def to_bytes(self) -> bytes:
        """Return the image as a PNG file."""
        from PIL import ImageOps, PngImagePlugin

        notes, file = PngImagePlugin.PngInfo(), io.BytesIO()
        notes.add_text(_GIVEN_SIZE, "{}x{}".format(*self._size))
        ImageOps.exif_transpose(self._image).save(file, "PNG", compress_level=1, pnginfo=notes)
        return file.getvalue()


def is_pillow_type(kind: type) -> bool:
    """Tell whether this is a type of Pillow image, without importing Pillow."""
    return hasattr(kind, "getexif")


def from_bytes(contents: bytes) -> File | str:
    """Return a cell of bytes as a file if it is a photo or is too long for a category, and otherwise as text."""
    is_file = contents.startswith(PHOTO_STARTS) or len(contents) > _LONGEST_CATEGORY
    return File(bytes(contents)) if is_file else contents.decode(errors="backslashreplace")


def from_image(image: Any) -> File:
    """Return a Pillow image as a file. One that cannot be decoded is still sent, so that the service counts it."""
    try:
        return Picture(image)
    except OSError:
        return File(b"\0")


def is_pixels(value: Any) -> bool:
    """Tell whether the value is one image: a uint8 array of H×W, H×W×1, H×W×3, H×W×4 or 3×H×W."""
    shape = tuple(getattr(value, "shape", ()))
    if len(shape) < 2 or shape[0] < 2 or not (hasattr(type(value), "dtype") and str(value.dtype).endswith("uint8")):
        return False
    # A few rows of shape (n, 4) would look like an image in RGBA, but no image has so short a side.
    is_rgba = shape[2:] == (4,) and min(shape[:2]) > 4
    return is_rgba or shape[2:] in ((), (1,), (3,)) or (len(shape) == 3 and shape[0] == 3)


def from_pixels(array: Any) -> File | None:
    """Return a large image as a file. Return None for any other array, which is then sent as lists of numbers."""
    if not is_pixels(array) or math.prod(array.shape) <= _WIDEST_ROW:
        return None
    array = array.cpu().numpy() if hasattr(array, "cpu") else array
    if array.ndim == 3:
        array = array.transpose(1, 2, 0) if array.shape[2] > 4 else array
        array = array[..., 0] if array.shape[2] == 1 else array[..., :3]
    try:
        from PIL import Image
    except ImportError:  # PPM needs no library: it is a line of text, followed by the pixels.
        head = b"P%d %d %d 255\n" % (6 if array.ndim == 3 else 5, array.shape[1], array.shape[0])
        return File(head + array.tobytes())
    return Picture(Image.frombytes("RGB" if array.ndim == 3 else "L", array.shape[1::-1], array.tobytes()))


def as_json(value: Any) -> dict[str, str]:
    """Return a file in the form that the service reads. `json` calls this for any value that it cannot write."""
    if not isinstance(value, File):
        raise TypeError(f"a value of type {type(value).__name__} cannot be written as JSON")
    return {"b64": base64.b64encode(value.to_bytes()).decode()}
