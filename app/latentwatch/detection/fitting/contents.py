"""Fit the content columns of a reference: choose and fetch their encoders, encode the rows, and describe them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import fields, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from latentwatch.core.errors import BadInput, BadReference, option
from latentwatch.data.encoder_cache import ENGLISH_ENCODER, IMAGE_ENCODER, MULTILINGUAL_ENCODER
from latentwatch.data.encoder_files import EncoderFile, read_encoder
from latentwatch.data.manifest import read_manifest
from latentwatch.data.schema import Batch, Column, Schema
from latentwatch.data.schema.infer import find_column
from latentwatch.detection.calibration.autocorrelation import Order, find_order
from latentwatch.detection.content.cells import Cells, State
from latentwatch.detection.content.column import ContentColumn, Source
from latentwatch.detection.content.encoder import shared_encoder
from latentwatch.detection.content.hub import pack_encoder
from latentwatch.detection.content.kind import DescribedBatch
from latentwatch.detection.content.shares import with_usual_shares
from latentwatch.detection.content.words import are_english
from latentwatch.detection.fitting.dataset import Dataset, OrderSoFar
from latentwatch.detection.reference.content_symptoms import ContentSymptoms
from latentwatch.detection.reference.contents import Contents
from latentwatch.detection.symptoms.nulls import FEWEST_ROWS
from latentwatch.fit_options import ALL_COLUMNS, FitOptions

# Both were chosen by hand. Embeddings are at least this long, and tables without names are seldom this wide.
LONG_VECTOR, WIDE_ARRAY = 32, 64
ARRAY_NAME = "x"  # The elements of an array without names are x0, x1 and so on.
_SAMPLED_TEXTS = 1000
_ORDER_DIRECTIONS = 16

_folders: ContextVar[Callable[[], Iterable[Path]] | None] = ContextVar("folders", default=None)


@contextmanager
def without_downloads(folders: Callable[[], Iterable[Path]]) -> Iterator[None]:
    """Make fits take their encoders from the references in these folders, or from the hub's local cache."""
    token = _folders.set(folders)
    try:
        yield
    finally:
        _folders.reset(token)


def is_wide_array(schema: Schema) -> bool:
    """Tell whether the rows are plain numbers without names, and so many that they count as one vector."""
    return not schema.named and len(schema.scalars) == schema.width >= WIDE_ARRAY


def fit_contents(
    rows: Dataset, options: FitOptions, device: torch.device, progress: Callable[[str, float], None], *, vectors: bool
) -> tuple[Dataset, Contents | None]:
    """Fit the text and image columns and, if `vectors` is set, the long vectors.

    The dataset that is returned has the encoders in its schema, and the descriptions in its batch.
    """
    schema, batch, order = rows
    names = _encoder_names(schema, batch, options)
    sources = [Source(one.name, "text" if one.kind == "text" else "image", j) for j, one in enumerate(schema.contents)]
    sources += _long_vectors(schema, batch, options) if vectors and options.segment == 1 else []
    if not sources:
        return rows, None
    if schema.contents and options.segment > 1:
        raise BadInput(option("segment") + " cuts a signal of numbers, not text or photos")
    fetched: dict[tuple[str, str], EncoderFile] = {}
    files = {}
    for column in schema.contents:
        if name := names[column.name]:
            files[column.name] = fetched.get((name, column.kind)) or _fetch(name, column, progress)
            fetched[name, column.kind] = files[column.name]
    encoders = {name: shared_encoder(file, device) for name, file in files.items()}
    cells = [one.read(batch, encoders.get(one.name), partial(progress, f"Encoding {one.name}")) for one in sources]
    if isinstance(order, OrderSoFar) and order.kind == "shuffle":
        order = _order_of(cells[: len(schema.contents)], order)
    ordered, seed = order.kind == "time", int(options.seed)
    fitted = [
        ContentColumn.fit(source, encoders.get(source.name), batch, read, ordered=ordered, seed=seed)
        for source, read in zip(sources, cells, strict=True)
    ]
    columns, descriptions = [with_usual_shares(*pair) for pair in fitted], tuple(one for _, one in fitted)
    symptoms = None
    if options.detector == "auto" and options.window_size >= FEWEST_ROWS:
        symptoms = ContentSymptoms.fit(columns, descriptions, int(options.window_size), seed, ordered)
    schema = schema.replace(columns=tuple(_with_encoder(one, files.get(one.name)) for one in schema.columns))
    described = DescribedBatch(*(getattr(batch, one.name) for one in fields(Batch)), descriptions=descriptions)  # type: ignore[misc]
    return Dataset(schema, described, order), Contents(columns, list(fetched.values()), symptoms)


def _long_vectors(schema: Schema, batch: Batch, options: FitOptions) -> list[Source]:
    """Return the vectors that count as one column. One that is nearly always missing cannot be described."""
    if is_wide_array(schema) and not options.context:
        sources = [Source(ARRAY_NAME, "vector", 0, schema.width)]
    else:
        starts = len(schema.scalars) + np.cumsum([0, *(column.length for column in schema.vectors)])
        vectors = zip(schema.vectors, starts.tolist(), strict=False)
        sources = [Source(one.name, "vector", start, one.length) for one, start in vectors if one.length >= LONG_VECTOR]
    return [one for one in sources if ContentColumn.can_fit(one.read(batch, None))]


def _encoder_names(schema: Schema, batch: Batch, options: FitOptions) -> dict[str, str | None]:
    """Return the name or the folder of each text or image column's encoder, or None if it has none."""
    asked, own = dict(options.encoders), [column.name for column in schema.contents]
    if asked and not own and set(asked.values()) != {"none"}:
        advice = (
            "name a column in " + option("types", {"COLUMN": "text"}) + " or " + option("types", {"COLUMN": "image"})
        )
        raise BadInput(option("encoder") + " needs text or photos: " + advice)
    default = asked.pop(ALL_COLUMNS, "auto")
    chosen = dict.fromkeys(own, default) | {find_column(key, own, "encoder"): one for key, one in asked.items() if own}
    names: dict[str, str | None] = {}
    for position, column in enumerate(schema.contents):
        assert batch.contents is not None
        name = chosen[column.name]
        if name == "auto" and column.kind == "text":
            texts = list(filter(None, batch.contents[:: -(-len(batch) // _SAMPLED_TEXTS), position]))
            name = ENGLISH_ENCODER if are_english(texts) else MULTILINGUAL_ENCODER
        names[column.name] = {"auto": IMAGE_ENCODER, "none": None}.get(name, name)
    return names


def _fetch(name: str, column: Column, progress: Callable[[str, float], None]) -> EncoderFile:
    """Return an encoder's file. A refit takes the very file that its column had, and other fits any of that name."""
    folders, own = _folders.get(), column.encoder if column.encoder and column.encoder.name == name else None
    for folder in folders() if folders else ():
        with suppress(BadReference):
            for other in read_manifest(folder).schema.contents:
                info = other.encoder
                if info and (info.name, other.kind) == (name, column.kind) and own in (None, info):
                    return read_encoder(info, folder)
    return pack_encoder(name, column.kind, partial(progress, f"Downloading {name}"), download=folders is None)


def _order_of(columns: list[Cells], so_far: OrderSoFar) -> Order:
    """Look for dependence between neighbouring texts or photos, such as the frames of one camera."""
    series = []
    for cells in columns:
        directions = np.random.default_rng(0).standard_normal((cells.embeddings.shape[1], _ORDER_DIRECTIONS))
        usable = (cells.states == State.FAMILIAR)[:, None]
        series += [*np.where(usable, cells.measures, 0).T, *(cells.embeddings @ directions).T]
    found = find_order({str(position): one for position, one in enumerate(series)}, {}, so_far.keys)
    return found if found.kind == "time" or found.sorted_by else so_far


def _with_encoder(column: Column, file: EncoderFile | None) -> Column:
    if column.kind not in ("text", "image"):
        return column
    plain = "length, emptiness and script" if column.kind == "text" else "size, brightness, sharpness and colour"
    note = f"encoded by {file.info.name}" if file else f"no encoder: only its {plain}"
    return replace(column, note=note, encoder=file.info if file else None)
