"""Turn the cells of a content column into embeddings and plain measures. None of this depends on a reference."""

import io
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Literal

import numpy as np

from latentwatch.compute.kernels.cpu_rows import summing
from latentwatch.data.schema.photo_cells import Photo, decode_photo, photo_bytes
from latentwatch.detection.content.encoder import Encoder
from latentwatch.detection.content.words import hash_of, script_of

ContentKind = Literal["text", "image", "vector"]

MEASURES: dict[ContentKind, tuple[str, ...]] = {
    "text": ("length",),
    "image": ("brightness", "contrast", "sharpness", "red", "blue", "size", "aspect"),
    "vector": ("norm",),
}
# These were chosen by hand.
PREVIEW_LENGTH = 200  # An example shows this many characters of a text.
_PREVIEW_SIDE = 64
_MEASURED_SIDE = 224  # A larger photo is scaled down to this before it is measured.
_LARGEST = np.float32(1e15)  # A vector's values are clipped to this, so that their squares fit in float32.


class State(IntEnum):
    """What a cell is. Each cell has one state, so that one fault gives one finding."""

    FAMILIAR = 0
    UNFAMILIAR = 1  # It is far from every row of the reference.
    FOREIGN = 2  # It is a text of mostly unknown words.
    MISSING = 3
    BLANK = 4  # It is an empty text, a vector of zeros, or a photo that cannot be decoded.


@dataclass(frozen=True)
class Cells:
    """What was read from the cells of one column. Each array has the rows on its first axis.

    Attributes:
        states: `State.MISSING`, `State.BLANK`, or `State.FAMILIAR` for every usable cell.
        measures: The column's `MEASURES`. They are NaN unless the cell is usable.
        embeddings: They are 0 unless the cell is usable. Without an encoder they have no values.
        scripts: The script of each text, and otherwise 0.
        keys: A checksum of each text, and otherwise 0.
    """

    states: np.ndarray
    measures: np.ndarray
    embeddings: np.ndarray
    scripts: np.ndarray
    keys: np.ndarray

    @property
    def usable(self) -> np.ndarray | slice:
        """Select the usable cells. If all of them are, this is a slice, which makes no copy."""
        return self.states == State.FAMILIAR if np.count_nonzero(self.states) else slice(None)

    @classmethod
    def blank(cls, rows: int, kind: ContentKind, width: int) -> "Cells":
        """Return the record of missing cells, to be filled in."""
        measures, embeddings = np.full((rows, len(MEASURES[kind])), np.nan), np.zeros((rows, width), np.float32)
        return cls(np.full(rows, State.MISSING, np.int8), measures, embeddings, *np.zeros((2, rows), np.int64))


def read_texts(texts: np.ndarray, encoder: Encoder | None) -> Cells:
    """Read texts. A missing text counts as empty, because CSV cannot tell the two apart."""
    cells = Cells.blank(len(texts), "text", encoder.width if encoder else 0)
    rows = [row for row, text in enumerate(texts) if text and not text.isspace()]
    present = texts[rows].tolist()
    cells.states[:], cells.states[rows] = State.BLANK, State.FAMILIAR
    cells.measures[rows, 0], cells.scripts[rows] = list(map(len, present)), list(map(script_of, present))
    cells.keys[rows] = list(map(hash_of, present))
    if encoder:
        cells.embeddings[rows] = encoder(present)
    return cells


def read_photos(files: np.ndarray, encoder: Encoder | None) -> Cells:
    """Decode and read photos, one at a time, so that only one is ever in memory at its full size."""
    cells, scaled = Cells.blank(len(files), "image", encoder.width if encoder else 0), []
    for row, file in enumerate(files):
        if file is None:
            continue
        photo = decode_photo(photo_bytes(file))
        cells.states[row] = State.FAMILIAR if photo else State.BLANK
        if photo:
            cells.measures[row] = _measure(photo)
            scaled += [np.array(photo.image.resize((encoder.settings.size,) * 2))] if encoder else []
    if encoder:
        cells.embeddings[cells.states == State.FAMILIAR] = encoder(scaled)
    return cells


def read_vectors(values: np.ndarray) -> Cells:
    """Read long vectors. One counts as missing if most of its values are, and other missing values stay NaN."""
    rows, values = len(values), np.ascontiguousarray(values, np.promote_types(values.dtype, np.float32))
    states, norms, embeddings = np.empty(rows, np.int8), np.empty((rows, 1)), np.empty(values.shape, np.float32)
    _read_vectors(values, states, norms, embeddings)
    return Cells(states, norms, embeddings, np.zeros(rows, np.int64), np.zeros(rows, np.int64))


@summing
def _read_vectors(values: np.ndarray, states: np.ndarray, norms: np.ndarray, embeddings: np.ndarray) -> None:
    for row in range(len(values)):
        known, square = np.int32(0), np.float32(0)
        for i in range(values.shape[1]):
            is_known, value = abs(values[row, i]) < np.float32(np.inf), np.float32(values[row, i])
            value = _LARGEST if value > _LARGEST else value
            value = -_LARGEST if value < -_LARGEST else value
            embeddings[row, i] = value if is_known else np.float32(np.nan)
            square += value * value if is_known else np.float32(0)
            known = np.int32(known + is_known)
        state = State.MISSING if 2 * known < values.shape[1] else State.FAMILIAR if square > 0 else State.BLANK
        states[row], norms[row, 0] = state.value, np.sqrt(square) if state == State.FAMILIAR else np.nan


def preview(cell: str | bytes | Path | None) -> str | bytes | None:
    """Return the start of a text or a small JPEG of a photo, to show as an example. A corrupt photo has none."""
    if cell is None or isinstance(cell, str):
        return cell and cell[:PREVIEW_LENGTH]
    if (photo := decode_photo(photo_bytes(cell))) is None:
        return None
    photo.image.thumbnail((_PREVIEW_SIDE, _PREVIEW_SIDE))
    photo.image.info.clear()  # A file's comment may be private.
    photo.image.save(small := io.BytesIO(), "JPEG", quality=70)
    return small.getvalue()


def _measure(photo: Photo) -> list[float]:
    """Return a photo's `MEASURES`. Sharpness compares fine detail with edges, so the subject hardly affects it."""
    scale = min(1.0, _MEASURED_SIDE / max(photo.image.size))
    image = photo.image.resize([max(3, round(side * scale)) for side in photo.image.size])
    (red, green, blue), grey = np.asarray(image).reshape(-1, 3).mean(0), np.asarray(image.convert("L"), np.float32)
    edges, detail = (sum(np.square(np.diff(grey, n, axis)).mean() for axis in (0, 1)) for n in (1, 2))
    shape = [(photo.width * photo.height) ** 0.5, photo.width / photo.height]
    return [grey.mean(), grey.std(), (detail / (edges + 1)) ** 0.5, red - green, blue - green, *shape]
