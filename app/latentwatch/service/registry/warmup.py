"""Support a monitor that has no reference yet. Its rows take the usual path, each encoded as one cell of JSON."""

import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import numpy as np

from latentwatch.core.errors import BadInput, BadReference
from latentwatch.data.manifest import Manifest
from latentwatch.data.request_cells import readable_rows
from latentwatch.data.schema import Batch, Column, Schema
from latentwatch.data.schema.from_records import batch_from_rows, read_ids
from latentwatch.data.schema.names import normalize_name
from latentwatch.fit_options import FitOptions
from latentwatch.service.store.deployments import LEARNING

WARMUP_FILE = "learn.json"
WHOLE_PHOTOS = (
    "Photos must not be scaled to thumbnails."  # The schema of a monitor that is learning may have this note.
)
# These were chosen by hand. More rows give a better reference, but a longer wait without monitoring.
MOST_ROWS = 1_000_000
_DEFAULT_ROWS = 5000
_DEFAULT_WINDOWS = 20
_FEWEST_WINDOWS = 4
_FEWEST_SEGMENTS = 100
_RARE_KEY_SHARE = 0.01  # A key that at most this share of the rows have is taken for a mistake, and not a column.


class WarmupOptions(FitOptions, frozen=True, kw_only=True):
    """The number of rows to learn from, and the options of `fit`."""

    rows: Annotated[int, msgspec.Meta(ge=1, le=MOST_ROWS)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        manifest = self.placeholder_manifest()
        fewest = self.segment * max(_FEWEST_SEGMENTS, _FEWEST_WINDOWS * self.window_size)
        if not fewest <= manifest.rows <= 2 * MOST_ROWS:
            raise BadInput(f"with windows of {manifest.window_rows:,} rows, `rows` must be {fewest:,} to {MOST_ROWS:,}")

    def placeholder_manifest(self) -> Manifest:
        """Return the manifest that is served while the monitor learns. Its `rows` are rounded up to whole windows."""
        size = self.window_size * self.segment
        return Manifest(
            **self.manifest_fields(),
            version=LEARNING,
            schema=Schema(
                columns=tuple(Column(name, "ignored") for name in self._named_columns()),
                notes=(WHOLE_PHOTOS,) if self.encodes_images or "image" in self.types.values() else (),
            ),
            vocabularies=(),
            flow=self.flow,
            flow_losses={},
            bank_rows=0,
            order="shuffle",
            order_reason="not known yet",
            rows=math.ceil((self.rows or max(_DEFAULT_ROWS, _DEFAULT_WINDOWS * size)) / size) * size,
        )

    def _named_columns(self) -> list[str]:
        """Return the columns that the options ask for. A sender that has more than it should store picks these."""
        names = *self.types, *self.keep, *self.context, *self.slices, *self.prediction, self.time, self.label
        return [name for name in dict.fromkeys(names) if name]

    def keywords_for(self, rows: Any) -> dict[str, Any]:
        """Return the keywords of `fit` for these training rows.

        Options for a column that was never sent are dropped, because failing on them would waste the rows.
        """
        if not isinstance(rows[0], dict):
            return self.keywords()
        sent = set(map(normalize_name, {path for row in rows for path in _key_paths(row)}))

        def was_sent(name: str) -> bool:
            return normalize_name(name) in sent

        lists = "ignore", "keep", "context", "slices", "prediction"
        has_label = self.label and was_sent(self.label) and all(map(was_sent, self.prediction))
        return self.keywords() | {
            **{key: [name for name in getattr(self, key) if was_sent(name)] for key in lists},
            **({} if has_label else {"label": None, "threshold": None}),
            "types": {name: kind for name, kind in self.types.items() if was_sent(name)},
            "missing": [one for one in self.missing if not (name := str(one).rpartition("=")[0]) or was_sent(name)],
            "time": self.time if self.time and was_sent(self.time) else None,
        }


def read_warmup_options(folder: Path) -> WarmupOptions:
    """Read the options that are saved in the folder of a monitor that is learning."""
    try:
        return msgspec.json.decode((folder / WARMUP_FILE).read_bytes(), type=WarmupOptions)
    except (OSError, msgspec.DecodeError) as error:
        raise BadReference(f"cannot read {folder / WARMUP_FILE}: {error}") from None


def encode_raw_rows(records: list[Any], ids: Any) -> Batch:
    """Return a batch that holds each record as one cell of JSON, since there is no schema to read it with yet."""
    cells = np.empty((len(records), 1), object)
    for row, record in enumerate(records):
        if not isinstance(record, dict | list | tuple | np.ndarray | str) or not (
            isinstance(record, str) or len(record)
        ):
            raise BadInput("expected an object, a list with at least one value, or a text", row=row)
        try:
            cells[row, 0] = msgspec.json.encode(record, enc_hook=lambda array: array.tolist()).decode()
        except (AttributeError, TypeError, ValueError, OverflowError, RecursionError):
            raise BadInput("contains a value that cannot be encoded as JSON", row=row) from None
    return Batch(np.empty((len(records), 0)), cells, read_ids(ids, len(records)))


def decode_raw_rows(raw: Batch, schema: Schema) -> Batch | None:
    """Read the rows of `encode_raw_rows` with a schema. Return None if any row does not suit it."""
    try:
        return batch_from_rows(
            schema, readable_rows(schema, _records(raw)), None if raw.ids is None else raw.ids.tolist()
        )[0]
    except BadInput:
        return None


def training_rows(raw: Batch) -> Any:
    """Return the rows that have the commonest shape, so that one wrong request does not decide the columns."""
    records = _records(raw)
    shapes = [type(record) if isinstance(record, dict | str) else len(record) for record in records]
    ((usual, _),) = Counter(shapes).most_common(1)
    records = [record for record, shape in zip(records, shapes, strict=True) if shape == usual]
    records = _drop_rare_keys(records) if usual is dict else records
    if 2 * len(records) < len(raw):
        raise BadInput(f"the rows differ in their columns: only {len(records):,} of {len(raw):,} have the usual ones")
    if isinstance(records[0], dict | str) or not isinstance(records[0][0], list):
        return records
    try:
        array = np.array(records, np.float64)
    except (TypeError, ValueError):
        return records
    return array.astype(np.uint8) if (array == array.clip(0, 255).round()).all() else array  # Bytes may be images.


def _drop_rare_keys(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Drop the rare keys, and the rows that have none of the usual keys. A feed may leave out its nulls."""
    counts = Counter(name for record in records for name in record)
    columns = {name for name, count in counts.items() if count > _RARE_KEY_SHARE * len(records)}
    usual = {name for name in columns if 2 * counts[name] > len(records)} or columns
    return [
        {name: value for name, value in record.items() if name in columns}
        for record in records
        if not usual.isdisjoint(record)
    ]


def _key_paths(record: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield a record's keys, and those of the objects inside it as columns name them, such as "user.age"."""
    for key, value in record.items():
        yield prefix + key
        if isinstance(value, dict):
            yield from _key_paths(value, f"{prefix}{key}.")


def _records(raw: Batch) -> list[Any]:
    return [msgspec.json.decode(text) for text in raw.categories[:, 0]]
