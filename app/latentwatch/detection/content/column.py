"""Fit one content column, and describe its cells against the reference."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, astuple, dataclass, fields, replace
from functools import cached_property
from typing import NamedTuple, Self

import msgspec
import numpy as np

from latentwatch.core.errors import BadInput
from latentwatch.data.schema import Batch
from latentwatch.detection.content import words
from latentwatch.detection.content.cells import (
    MEASURES,
    Cells,
    ContentKind,
    State,
    preview,
    read_photos,
    read_texts,
    read_vectors,
)
from latentwatch.detection.content.encoder import Encoder
from latentwatch.detection.content.neighbours import Found, Neighbours

# These were chosen by hand, on Banking77, CIFAR-10 and TrashNet.
DIRECTIONS = 24  # The whole-row test sees an encoder's embedding along this many random directions.
_UNFAMILIAR = 0.003  # This share of the reference's own rows counts as unfamiliar.
_TAIL = 0.03  # A measure is unusually low or high in this share of them.
_LEAST_CHANGE = 0.02  # A limit lies at least this share away from the median, so that rounding does not cross it.
_FEWEST_USABLE = 20
# Encoding costs far more than searching. Given vectors are cheap to test, so they get fewer anchors.
_ANCHORS: dict[ContentKind, int] = {"text": 8192, "image": 4096, "vector": 2048}
_ROWS_AT_ONCE: dict[ContentKind, int] = {"text": 1024, "image": 128, "vector": 8192}


@dataclass(frozen=True)
class Source:
    """Where a content column lies in a batch. It is stored as JSON.

    Attributes:
        name: The column's name.
        kind: What it holds.
        start: Its position among the batch's contents or, for a vector, that of its first element among the numbers.
        length: The number of a vector's elements.
    """

    name: str
    kind: ContentKind
    start: int
    length: int = 0

    def read(self, batch: Batch, encoder: Encoder | None, progress: Callable[[float], None] | None = None) -> Cells:
        """Read the column's cells, some at a time."""
        if self.kind == "vector":
            return read_vectors(batch.numbers[:, self.start : self.start + self.length])
        cells, step, pieces = self.cells(batch), _ROWS_AT_ONCE[self.kind], []
        for start in range(0, max(1, len(batch)), step):
            if progress:
                progress(start / len(batch))
            pieces.append((read_texts if self.kind == "text" else read_photos)(cells[start : start + step], encoder))
        return pieces[0] if len(pieces) == 1 else Cells(*map(np.concatenate, zip(*map(astuple, pieces), strict=True)))

    def cells(self, batch: Batch) -> np.ndarray:
        """Return the column's texts or photos."""
        assert batch.contents is not None
        return batch.contents[:, self.start]


class Description(NamedTuple):
    """The cells of one content column, compared with the reference. Each array has the rows on its first axis.

    Attributes:
        states: Each cell's `State`.
        measures: The column's `MEASURES`, or NaN.
        scripts: The script of each text.
        keys: A checksum of each text.
        distances: How far each embedding lies from its neighbours, or NaN.
        nearest: The nearest anchor, or -1.
        groups: The group of a familiar row, or -1.
        projections: An encoder's embedding along `DIRECTIONS` directions, or NaN.
    """

    states: np.ndarray
    measures: np.ndarray
    scripts: np.ndarray
    keys: np.ndarray
    distances: np.ndarray
    nearest: np.ndarray
    groups: np.ndarray
    projections: np.ndarray

    def take(self, rows: np.ndarray | slice | tuple[np.ndarray, ...]) -> "Description":
        """Return the description of some rows. `rows` may have the shape (windows, rows)."""
        return Description(*(array[rows] for array in self))

    @classmethod
    def stack(cls, windows: Sequence["Description"]) -> "Description":
        """Return the descriptions of equal windows as one, with arrays of shape (windows, rows, ...)."""
        return cls._make(map(np.array, zip(*windows, strict=True)))


@dataclass(frozen=True)
class Learned:
    """What the reference shows about a content column. The fields are stored under their names.

    Attributes:
        limits: The usual low end, the median and the usual high end of each measure, with shape (3, measures).
        distances: The sorted distances of the reference's rows.
        known_words: The checksums of the words that several of its texts have.
        directions: The random directions, with shape (width, `DIRECTIONS`).
        previews: The preview of each anchor, in MessagePack.
        state_counts: How many of the reference's cells are missing, blank or usable, at the positions of those states.
        usual_shares: The share of its rows that show each symptom, in the order of `measure_shares`.
    """

    limits: np.ndarray
    distances: np.ndarray
    known_words: np.ndarray
    directions: np.ndarray
    previews: np.ndarray
    state_counts: np.ndarray
    usual_shares: np.ndarray


@dataclass(frozen=True)
class ContentColumn:
    """A fitted content column. It has no neighbours if it has no embeddings.

    `group_names` has the typical words of each group of texts, and otherwise a group's number.
    """

    source: Source
    encoder: Encoder | None
    neighbours: Neighbours | None
    learned: Learned
    group_names: tuple[str, ...]

    @staticmethod
    def can_fit(cells: Cells) -> bool:
        """Tell whether enough cells are usable."""
        return bool((cells.states == State.FAMILIAR).sum() >= _FEWEST_USABLE)

    @classmethod
    def fit(
        cls, source: Source, encoder: Encoder | None, batch: Batch, cells: Cells, *, ordered: bool, seed: int
    ) -> tuple[Self, Description]:
        """Fit the column to the cells that were read from `batch`, and describe them as if each were fresh."""
        rng, rows = np.random.default_rng(seed), np.flatnonzero(cells.states == State.FAMILIAR)
        if not cls.can_fit(cells):
            what = "photos that can be read" if source.kind == "image" else "cells that are not empty"
            raise BadInput(f"a reference needs {_FEWEST_USABLE} {what}, and this has {len(rows)}", column=source.name)
        neighbours, found, names, previews = None, None, [], []
        if cells.embeddings.size:
            most = _ANCHORS[source.kind]
            neighbours, found = Neighbours.fit(
                cells.embeddings[rows], rows, most, rng, ordered=ordered, local=source.kind == "image"
            )
            names = [""] * (neighbours.groups.max() + 1)
        if encoder and neighbours:
            anchors = source.cells(batch)[neighbours.rows].tolist()
            previews = list(map(preview, anchors))
            if source.kind == "text":
                names = words.typical_words(anchors, neighbours.groups, len(names), encoder.is_common_word)
        texts = set(source.cells(batch)[rows]) if source.kind == "text" else ()
        counts = Counter(words.hash_of(word) for text in texts for word in words.words_of(text))
        low, median, high = np.quantile(cells.measures[rows], [_TAIL, 0.5, 1 - _TAIL], axis=0)
        margin = _LEAST_CHANGE * np.abs(median)
        learned = Learned(
            np.stack([np.minimum(low, median - margin), median, np.maximum(high, median + margin)]),
            np.sort(found.distances) if found else np.empty(0, np.float32),
            np.array(sorted(word for word, count in counts.items() if count >= 2), np.int64),
            rng.standard_normal((cells.embeddings.shape[1], DIRECTIONS if encoder else 0), np.float32),
            np.frombuffer(msgspec.msgpack.encode(previews), np.uint8),
            np.bincount(cells.states, minlength=len(State)),
            np.empty(0),
        )
        column = cls(source, encoder, neighbours, learned, _distinct(names))
        # A text of the reference does not count towards its own words.
        return column, column._describe(batch, cells, found, lambda word: counts[word] >= 3)

    def describe(self, batch: Batch) -> Description:
        """Read the column's cells, and compare them with the reference."""
        cells = self.source.read(batch, self.encoder)
        found = self.neighbours.find(cells.embeddings[cells.usable]) if self.neighbours else None
        return self._describe(batch, cells, found, self._known_words.__contains__)

    def _describe(
        self, batch: Batch, cells: Cells, found: Found | None, is_known: Callable[[int], bool]
    ) -> Description:
        states, usable = cells.states.copy(), cells.usable
        distances, (nearest, groups) = np.full(len(states), np.nan), np.full((2, len(states)), -1)
        projections = np.full((len(states), self.learned.directions.shape[1]), np.nan)
        if self.neighbours and found:
            distances[usable], nearest[usable] = found
            groups[usable] = self.neighbours.groups[found.nearest]
            states[distances > self.distance_limit(_UNFAMILIAR)] = State.UNFAMILIAR
        if self.encoder:
            projections[usable] = cells.embeddings[usable] @ self.learned.directions
        if self.source.kind == "text":
            texts, rows = self.source.cells(batch), np.arange(len(states))[usable]
            foreign = [row for row in rows if words.is_foreign(words.words_of(texts[row]), is_known)]
            states[foreign] = State.FOREIGN
        groups[states != State.FAMILIAR] = -1
        return Description(states, cells.measures, cells.scripts, cells.keys, distances, nearest, groups, projections)

    def distance_limit(self, share: float) -> float:
        """Return the distance that this share of the reference's rows exceed."""
        return float(self.learned.distances[-1 - int(share * len(self.learned.distances))])

    @property
    def measures(self) -> tuple[str, ...]:
        """Return the names of the column's measures."""
        return MEASURES[self.source.kind]

    @cached_property
    def previews(self) -> list[str | bytes | None]:
        """Return the start of each anchor's text, or its thumbnail. A vector has none."""
        return msgspec.msgpack.decode(self.learned.previews.tobytes())

    @cached_property
    def _known_words(self) -> frozenset[int]:
        return frozenset(self.learned.known_words.tolist())

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the column as named arrays. The names are part of the stored format."""
        about = np.frombuffer(msgspec.json.encode((self.source, self.group_names)), np.uint8)
        return {"about": about} | asdict(self.learned) | (asdict(self.neighbours) if self.neighbours else {})

    @classmethod
    def from_arrays(cls, arrays: dict[str, np.ndarray], encoder_of: Callable[[str], Encoder | None]) -> Self:
        """Build the column from what `to_arrays` returned. `encoder_of` takes the column's name."""
        source, names = msgspec.json.decode(arrays["about"].tobytes(), type=tuple[Source, tuple[str, ...]])
        learned = Learned(*(arrays[one.name] for one in fields(Learned)))
        column = cls(source, encoder_of(source.name), None, learned, names)
        if "anchors" not in arrays:
            return column
        return replace(column, neighbours=Neighbours(*(arrays[one.name] for one in fields(Neighbours))))


def _distinct(names: list[str]) -> tuple[str, ...]:
    """Give a group its number as its name if it has no words, and add the number if another has the same words."""
    return tuple(
        f"{name} ({number})" if name and name in names[: number - 1] else name or str(number)
        for number, name in enumerate(names, 1)
    )
