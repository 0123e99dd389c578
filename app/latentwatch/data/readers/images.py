"""Read a folder of images."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from latentwatch.core.errors import BadInput
from latentwatch.data.readers.byte_source import files_in
from latentwatch.data.readers.options import ChunkReader, ReadOptions
from latentwatch.data.schema.columns import MAX_WIDTH
from latentwatch.data.schema.photo_cells import PHOTO_FORMATS, PHOTO_SUFFIXES
from latentwatch.data.schema.shapes import THUMBNAIL, to_shape
from latentwatch.data.schema.tables import column_of

_FILES_AT_ONCE = 1024  # Chosen by hand. A chunk of files holds only their paths.
_DATED = re.compile(r"(?<!\d)(19|20)\d\d(\D|[01]\d|$)")


def read_images(folder: Path, options: ReadOptions) -> ChunkReader:
    """Read the images below `folder`: as files for an encoder, or as pixels in the monitor's or their own shape."""
    paths, notes = _list(folder)
    names, only = [str(path.relative_to(folder)) for path in paths], options.schema and options.schema.only_content
    if options.as_photos or (only and only.kind == "image"):
        starts = range(0, len(paths), _FILES_AT_ONCE)
        files = (column_of(paths[start : start + _FILES_AT_ONCE]) for start in starts)
        return ChunkReader(list(files).__iter__, dict.fromkeys(notes), names=names)
    if options.schema is None:
        shape, resized = _common_shape(paths)
    elif options.schema.image:
        shape, resized = options.schema.image, options.schema.resized
    else:
        raise BadInput("it holds images, and the monitor was not fitted on images alone")

    def pixels(path: Path) -> np.ndarray:
        with _open(path) as image:
            try:
                upright = ImageOps.exif_transpose(image)
            except OSError as error:
                raise BadInput(f"{path.name}: {error}") from None
            if not resized and upright.size[::-1] != shape[:2]:
                raise BadInput(f"{path.name} is {upright.height} × {upright.width}, not {shape[0]} × {shape[1]}")
            return to_shape(upright, shape)

    def chunks() -> Iterator[np.ndarray]:
        step = max(1, options.chunk_bytes // math.prod(shape))
        for start in range(0, len(paths), step):
            yield np.stack([pixels(path) for path in paths[start : start + step]])

    return ChunkReader(chunks, dict.fromkeys(notes), resized=resized, names=names)


def _list(folder: Path) -> tuple[list[Path], list[str]]:
    if not (paths := files_in(folder, PHOTO_SUFFIXES)):
        raise BadInput("it is a folder without images or Parquet files")
    subfolders, notes = {str(path.parent.relative_to(folder)) for path in paths}, []
    # Images are often stored in one folder for each class, but they do not arrive in that order.
    if len(subfolders) > 1 and not all(map(_DATED.search, subfolders)):
        paths = [paths[position] for position in np.random.default_rng(0).permutation(len(paths))]
        notes.append(f"Mixed the images of {len(subfolders):,} subfolders.")
    return paths, notes


def _common_shape(paths: list[Path]) -> tuple[tuple[int, ...], bool]:
    sizes, colour = set(), False
    for path in paths:
        with _open(path) as image:
            turned = image.format == "JPEG" and image.getexif().get(0x0112, 1) > 4  # This is the EXIF orientation.
            sizes.add(image.size if turned else image.size[::-1])
            colour |= Image.getmodebase(image.mode) != "L"
    channels = (3,) if colour else ()
    shape = *min(sizes), *channels
    return (shape, False) if len(sizes) == 1 and math.prod(shape) <= MAX_WIDTH else ((*THUMBNAIL, *channels), True)


def _open(path: Path) -> Image.Image:
    try:
        return Image.open(path, formats=PHOTO_FORMATS)
    except (OSError, Image.DecompressionBombError) as error:
        raise BadInput(f"{path.name}: {error}") from None
