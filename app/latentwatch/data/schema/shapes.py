"""Handle rows with several axes: images, which are held as bytes with their channels last, and other tensors.

The thresholds that tell images from other tensors were chosen by hand.
"""

import math
from typing import Any

import numpy as np

from latentwatch.core.errors import BadInput
from latentwatch.data.schema.columns import MAX_WIDTH
from latentwatch.data.schema.photo_cells import PHOTO_STARTS, as_photo, decode_photo, in_colour, photo_bytes
from latentwatch.data.schema.schema import Schema
from latentwatch.data.schema.unreadable import unreadable_row

THUMBNAIL = 32, 32  # Larger images are scaled to this size, at which a colour image fits in MAX_WIDTH.

_LEAST_SIDE = 16  # An axis shorter than this probably is not the side of an image, so it is not scaled.
_PIECE_VALUES = 1 << 20  # Converting this many values at a time bounds the memory.


def image_schema(rows: np.ndarray) -> Schema | None:
    """Return the schema for these images, or None if the rows are not images."""
    image = _channels_last(rows).shape[1:]
    if not _is_image(image) or (pixel_max := _find_pixel_max(rows)) is None:
        return None
    resized = math.prod(image) > MAX_WIDTH
    if resized and not _is_scalable(image):
        return None
    image = (*THUMBNAIL, *image[2:]) if resized else image
    return Schema(columns=(), shape=rows.shape[1:], image=image, pixel_max=pixel_max, resized=resized, dtype="uint8")


def has_channels(rows: np.ndarray) -> bool:
    """Tell whether the rows have the shape of images with an axis for the channels."""
    return rows.ndim == 4 and _is_image(_channels_last(rows).shape[1:])


def is_one_row(schema: Schema, values: np.ndarray) -> bool:
    """Tell whether a tensor with several axes is a single row, which has no axis for the rows."""
    if schema.only_content:
        return values.dtype.kind in "iuf" and _is_image(_channels_last(_without_alpha(values[None])).shape[1:])
    if not schema.image:
        return values.shape == schema.shape
    image = _channels_last(_without_alpha(values[None])).shape[1:]
    if image == schema.image or not (schema.resized and _is_scalable(image)):
        return image == schema.image
    if values.ndim == 2:
        return image[1] not in (schema.width, math.prod(schema.shape))  # Otherwise these are flat rows.
    return len(values) > 3 or len(image) == len(schema.image)  # Three grey images are not one colour image.


def as_flat(tensors: np.ndarray, schema: Schema, row: int | None = None) -> np.ndarray:
    """Reshape (rows, ...) to (rows, values). Refuse a shape unlike the reference's, which would mix up values."""
    ours, theirs = ([size for size in shape if size != 1] for shape in (schema.shape, tensors.shape[1:]))
    if len(ours) > 1 and len(theirs) > 1 and ours != theirs:
        raise BadInput(f"expected rows of shape {schema.shape}, got {tensors.shape[1:]}", row=row)
    return tensors.reshape(len(tensors), math.prod(theirs))


def as_pixels(images: np.ndarray, schema: Schema, first: int = 0) -> np.ndarray:
    """Convert images to uint8 of shape (rows, values). A flat row must have the pixel order of the reference.

    `first` is the number that an error gives to the first row.
    """
    assert schema.image
    given, images = images.shape[1:], _without_alpha(images)
    if schema.shape and given == (math.prod(schema.shape),):
        images = images.reshape(len(images), *schema.shape)
    shape = _channels_last(images).shape[1:]
    fits = shape in (schema.image, (schema.width,))
    if not (fits or (schema.resized and _is_scalable(shape))):
        raise BadInput(f"expected images of shape {schema.shape or schema.image}, got {given}", row=first)
    if images.dtype != np.uint8:
        images = np.concatenate([_as_bytes(some, schema.pixel_max, first + start) for start, some in _pieces(images)])
    images = _channels_last(images)
    if not fits:
        images = np.stack([to_shape(image, schema.image) for image in images])
    return images.reshape(len(images), schema.width)


def pixels_of_file(cell: Any, schema: Schema, row: int) -> np.ndarray:
    """Decode a photo, in any form that `as_photo` takes, to one flat row of pixels. A damaged file gets a mark."""
    assert schema.image
    try:
        contents = as_photo(cell)
    except ValueError as error:
        raise BadInput(str(error), row=row) from None
    if (photo := decode_photo(file := photo_bytes(contents or b""))) is None:
        if file.startswith(PHOTO_STARTS):  # A refusal would lose the other rows too.
            return unreadable_row(schema)
        raise BadInput("expected an image file, such as JPEG or PNG", row=row)
    if not schema.resized and (photo.height, photo.width) != schema.image[:2]:
        raise BadInput(f"expected images of shape {schema.image}, got {(photo.height, photo.width)}", row=row)
    return to_shape(photo.image, schema.image).ravel()


def to_shape(image: Any, shape: tuple[int, ...]) -> np.ndarray:
    """Return a Pillow image or an array as uint8 pixels of shape (H, W) or (H, W, 3)."""
    from PIL import Image  # Imported here because few monitors need it.

    image = in_colour(Image.fromarray(image) if isinstance(image, np.ndarray) else image)
    return np.asarray(image.convert("RGB" if len(shape) == 3 else "L").resize((shape[1], shape[0])))


def _without_alpha(images: np.ndarray) -> np.ndarray:
    """Drop the fourth channel of images in RGBA."""
    return images[..., :3] if images.ndim == 4 and images.shape[3] == 4 and images.shape[1] > 4 else images


def _channels_last(images: np.ndarray) -> np.ndarray:
    """Return a view with the channels last, or with no such axis if there is one channel.

    If both the first and the last axis could hold the channels, the last one is taken to hold them.
    """
    if images.ndim != 4:
        return images
    if images.shape[1] in (1, 3) and images.shape[3] not in (1, 3):
        images = images.transpose(0, 2, 3, 1)
    return images[..., 0] if images.shape[3] == 1 else images


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and shape[2:] in ((), (3,))


def _is_scalable(shape: tuple[int, ...]) -> bool:
    return _is_image(shape) and min(shape[:2]) >= _LEAST_SIDE


def _pieces(rows: np.ndarray) -> list[tuple[int, np.ndarray]]:
    step = max(1, _PIECE_VALUES // rows[0].size)
    return [(start, rows[start : start + step]) for start in range(0, len(rows), step)]


def _find_pixel_max(rows: np.ndarray) -> int | None:
    """Return the value of a white pixel, or None unless the values clearly are 256 grey levels."""
    if rows.dtype == np.uint8:
        return 255
    brightest = rows.max()
    if not (rows.min() >= 0 and (brightest <= 1 or 250 <= brightest <= 255)):
        return None
    pixel_max, seen = 1 if brightest <= 1 else 255, np.zeros(256, bool)
    for _, some in _pieces(rows):
        levels = some.astype(np.float32) * (255 // pixel_max)
        if np.abs(levels - levels.round()).max() > (0.1 if pixel_max == 1 else 0):  # float16 is off by up to 0.06.
            return None
        seen[levels.round().astype(np.uint8)] = True
    return pixel_max if seen.sum() > 16 else None  # Flags and ratings have few distinct values.


def _as_bytes(images: np.ndarray, pixel_max: int, first: int) -> np.ndarray:
    expected = "a number from 0 to 1" if pixel_max == 1 else "a whole number from 0 to 255"
    if images.dtype.kind not in "iuf":
        raise BadInput(f"each pixel must be {expected}")
    with np.errstate(over="ignore"):
        levels = (images * np.float32(255)).round() if pixel_max == 1 else images
    if (wrong := levels != levels.clip(0, 255).round()).any():
        row, pixel = divmod(int(wrong.argmax()), images[0].size)
        problem = f"pixel {pixel} is {images[row].flat[pixel]:g}, and the reference's were each {expected}"
        raise BadInput(problem, row=first + row)
    return levels.astype(np.uint8)
