"""A monitor with no reference yet. Its rows take the usual path, each as one cell of JSON."""

import math
from collections import Counter
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from latentwatch.alarms import FalseAlarmBudget
from latentwatch.core.errors import BadInput, BadReference
from latentwatch.core.results import MIN_ALPHA, MIN_WINDOW, usual_window
from latentwatch.data.manifest import Manifest
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.columns import MAX_WIDTH
from latentwatch.data.schema.from_records import batch_from_rows, read_ids
from latentwatch.service.store.deployments import LEARNING

WARMUP_FILE = "learn.json"
MOST_ROWS = 1_000_000

_USUAL_ROWS = 5000
_USUAL_WINDOWS = 20
_FEWEST_WINDOWS = 4
_FEWEST_SEGMENTS = 100
_STRAY_SHARE = 0.01


class WarmupOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """How many rows to learn from, and options of `fit`."""

    rows: Annotated[int, msgspec.Meta(ge=1, le=MOST_ROWS)] | None = None
    window: Annotated[int, msgspec.Meta(ge=MIN_WINDOW, le=MOST_ROWS)] | None = None
    segment: Annotated[int, msgspec.Meta(ge=1, le=MAX_WIDTH)] = 1
    alpha: Annotated[float, msgspec.Meta(ge=MIN_ALPHA, lt=1)] = 0.01
    order: Literal["auto", "time", "shuffle"] = "auto"
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    false_alarm_every: str | None = None

    def __post_init__(self) -> None:
        FalseAlarmBudget.parse(self.false_alarm_every)
        fewest, manifest = (
            self.segment * max(_FEWEST_SEGMENTS, _FEWEST_WINDOWS * self._window),
            self.placeholder_manifest(),
        )
        if not fewest <= manifest.rows <= 2 * MOST_ROWS:
            raise BadInput(f"with windows of {manifest.window_rows:,} rows, `rows` must be {fewest:,} to {MOST_ROWS:,}")

    @property
    def _window(self) -> int:
        return self.window or usual_window(self.segment)

    def placeholder_manifest(self) -> Manifest:
        """What is served meanwhile. Its rows are rounded up to whole windows."""
        size = self._window * self.segment
        return Manifest(
            version=LEARNING,
            schema=Schema(columns=()),
            vocabularies=(),
            window=self._window,
            segment=self.segment,
            alpha=self.alpha,
            false_alarm_every=self.false_alarm_every,
            detector="auto",
            flow="auto",
            projections=0,
            flow_losses={},
            order="shuffle",
            order_reason="not known yet",
            rows=math.ceil((self.rows or max(_USUAL_ROWS, _USUAL_WINDOWS * size)) / size) * size,
            bank_rows=0,
            seed=0,
        )


def read_warmup_options(folder: Path) -> WarmupOptions:
    try:
        return msgspec.json.decode((folder / WARMUP_FILE).read_bytes(), type=WarmupOptions)
    except (OSError, msgspec.DecodeError) as error:
        raise BadReference(f"cannot read {folder / WARMUP_FILE}: {error}") from None


def encode_raw_rows(records: list[Any], ids: Any) -> Batch:
    cells = np.empty((len(records), 1), object)
    for row, record in enumerate(records):
        if not isinstance(record, dict | list | tuple | np.ndarray) or not len(record):
            raise BadInput("expected an object or a list, with at least one value", row=row)
        try:
            cells[row, 0] = msgspec.json.encode(record, enc_hook=lambda array: array.tolist()).decode()
        except (AttributeError, TypeError, ValueError, OverflowError, RecursionError):
            raise BadInput("holds a value that JSON cannot", row=row) from None
    return Batch(np.empty((len(records), 0)), cells, read_ids(ids, len(records)))


def decode_raw_rows(untyped: Batch, schema: Schema) -> Batch | None:
    """None if some row does not suit the schema."""
    try:
        return batch_from_rows(schema, _records(untyped), None if untyped.ids is None else untyped.ids.tolist())[0]
    except BadInput:
        return None


def training_rows(untyped: Batch) -> Any:
    """The rows of the commonest shape, so that a stray request does not decide the columns."""
    records = _records(untyped)
    shapes = [dict if isinstance(record, dict) else len(record) for record in records]
    ((usual, _),) = Counter(shapes).most_common(1)
    records = [record for record, shape in zip(records, shapes, strict=True) if shape == usual]
    records = _drop_rare_keys(records) if usual is dict else records
    if 2 * len(records) < len(untyped):
        raise BadInput(
            f"the rows differ in their columns: only {len(records):,} of {len(untyped):,} have the usual ones"
        )
    if isinstance(records[0], dict) or not isinstance(records[0][0], list):
        return records
    try:
        array = np.array(records, np.float64)
    except (TypeError, ValueError):
        return records
    return array.astype(np.uint8) if (array == array.clip(0, 255).round()).all() else array  # images, or other tensors


def _drop_rare_keys(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A feed may leave out its nulls, so a row need not have every column: only one that most rows have."""
    counts = Counter(name for record in records for name in record)
    columns = {name for name, count in counts.items() if count > _STRAY_SHARE * len(records)}
    usual = {name for name in columns if 2 * counts[name] > len(records)} or columns
    return [
        {name: value for name, value in record.items() if name in columns}
        for record in records
        if not usual.isdisjoint(record)
    ]


def _records(untyped: Batch) -> list[Any]:
    return [msgspec.json.decode(text) for text in untyped.categories[:, 0]]
