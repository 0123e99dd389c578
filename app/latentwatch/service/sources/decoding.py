"""Turn the messages of one partition into rows or labels. A message that cannot be used is skipped alone."""

from collections.abc import Sequence
from itertools import chain, groupby
from typing import Any

import numpy as np

from latentwatch.core.errors import BadInput, Conflict, MalformedBody, MissingColumn, TooLarge, Unavailable
from latentwatch.core.logs import describe_error
from latentwatch.data.manifest import Manifest
from latentwatch.data.schema import Batch
from latentwatch.service.ingest import labels, limits, native
from latentwatch.service.ingest.payload import Payload, RowList
from latentwatch.service.ingest.request import parse_json
from latentwatch.service.registry.warmup import encode_raw_rows
from latentwatch.service.sources import inference_protobuf
from latentwatch.service.sources.avro import AvroReader
from latentwatch.service.sources.merge import spread_ties
from latentwatch.service.sources.messages import HEADER, Messages
from latentwatch.service.sources.settings import KafkaSettings
from latentwatch.service.store.deployments import is_placeholder

_MESSAGE_BYTES = 64  # Even an empty message takes about this much memory while it waits.
_ONE_ROW = "one row"


class Decoder:
    """Decode the values of one source."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings, url = settings, settings.registry_url()
        self._parse = AvroReader(url).read if url else parse_json

    def check(self, manifest: Manifest) -> None:
        """Raise an error if no message could be used under this reference. The source then waits, and skips nothing."""
        if self._settings.carries == "labels" and manifest.task is None:
            raise Conflict("the monitor takes no labels; fit its reference with --prediction and --label")

    def decode(self, fetched: Sequence[Any], stop: int, before: Messages, manifest: Manifest) -> Messages:
        """Decode librdkafka's messages, which follow `before` and end at the offset `stop`."""
        if not fetched:
            return Messages(before.stop, stop)
        values, headers = [message.value() for message in fetched], np.zeros(len(fetched), HEADER)
        headers["offset"] = [message.offset() for message in fetched]
        headers["size"] = [len(value or b"") + _MESSAGE_BYTES for value in values]
        times = np.array([message.timestamp()[1] for message in fetched]) / 1000
        headers["time"] = spread_ties(times, before.headers["time"][-1] if len(before) else times[0])
        reading, parsed = _Reading(manifest, headers["rows"]), []
        for index, value in enumerate(values):
            try:
                if value is not None:  # A tombstone has no value.
                    parsed.append((index, self._parse_value(value, fetched[index], manifest)))
            except Unavailable:
                raise
            except Exception as error:  # Otherwise one message could stop its topic for ever.
                reading.faults[index] = _describe(error)
        for kind, group in groupby(parsed, _kind):
            for together in [list(group)] if kind else ([one] for one in group):
                reading.read(together)
        last_skipped = None
        if reading.faults:
            headers["skipped"][list(reading.faults)], last = True, max(reading.faults)
            place = f"partition {fetched[last].partition()}, offset {fetched[last].offset()}"
            last_skipped = f"{place}, {reading.faults[last]}"
        rows = Batch.join(reading.batches) if reading.batches else None
        return Messages(before.stop, stop, headers, rows, list(reading.extra_columns), last_skipped)

    def _parse_value(self, value: bytes, message: Any, manifest: Manifest) -> Any:
        """Return a `Payload`, a `Batch` of labels, or a plain row. The last is the commonest, and the cheapest."""
        if len(value) > limits.MAX_BODY_BYTES:
            limits.check(len(value), limits.MAX_BODY_BYTES, "bytes")
        if self._settings.format == "open-inference":
            payload = inference_protobuf.decode(value)
            # Seldon's pipelines pass the id on in this header.
            header = dict(message.headers() or ()).get("x-request-id")
            payload.request_id = payload.request_id or (header.decode(errors="replace") if header else None)
            return payload
        document = self._parse(value)
        if self._settings.carries == "labels":
            return _labels(document, manifest)
        if isinstance(document, dict):
            has_rows = isinstance(document.get("rows"), list)
        else:
            has_rows = isinstance(document, list) and (not document or isinstance(document[0], dict | list))
        return native.from_document(document) if has_rows else document


def _labels(document: Any, manifest: Manifest) -> Batch:
    """Return the labels of a message as rows of bytes, so that they are merged and passed on as rows are."""
    if not isinstance(document, dict) or manifest.task is None:
        raise BadInput("a message with labels must be an object")
    if document.keys() >= {"id", "label"}:
        document = {"ids": [document["id"]], "labels": [document["label"]]}
    packed = labels.from_lists(document, manifest.task)
    return Batch.of_numbers(packed.view(np.uint8).reshape(-1, packed.itemsize))


def _kind(parsed: tuple[int, Any]) -> str | None:
    """Return a name that is equal for messages whose rows can be read in one call, or None."""
    one = parsed[1]
    if type(one) is dict or not isinstance(one, Payload | Batch):
        return _ONE_ROW
    if type(one) is not RowList or one.request_id:
        return None
    return "rows" if one.ids is None else "ids" if type(one.ids) is list and len(one.ids) == len(one.rows) else None


class _Reading:
    """Collect the rows of parsed messages under one reference. Each message's number of rows goes into `counts`."""

    def __init__(self, manifest: Manifest, counts: np.ndarray) -> None:
        self._manifest, self._counts = manifest, counts
        self.batches: list[Batch] = []
        self.extra_columns: dict[str, None] = {}
        self.faults: dict[int, str] = {}

    def read(self, group: list[tuple[int, Any]]) -> None:
        """Read messages of one kind in one call. If that fails, read each half, until the bad ones stand alone."""
        try:
            batch, extra, counts = self._read_together(group)
        except Exception as error:
            if len(group) == 1:
                self.faults[group[0][0]] = _describe(error)
            else:
                self.read(group[: len(group) // 2])
                self.read(group[len(group) // 2 :])
            return
        self._counts[[index for index, _ in group]] = counts
        self.extra_columns |= dict.fromkeys(extra)
        if len(batch):
            self.batches.append(batch)

    def _read_together(self, group: list[tuple[int, Any]]) -> tuple[Batch, list[str], int | list[int]]:
        kind, parsed = _kind(group[0]), [one for _, one in group]
        if kind == _ONE_ROW:
            return *self._read(RowList(parsed)), 1
        if kind:
            rows = list(chain.from_iterable(one.rows for one in parsed))
            ids = list(chain.from_iterable(one.ids for one in parsed)) if kind == "ids" else None
            return *self._read(RowList(rows, ids=ids)), [len(one.rows) for one in parsed]
        batch, extra = (parsed[0], []) if isinstance(parsed[0], Batch) else self._read(parsed[0])
        return batch, extra, len(batch)

    def _read(self, payload: Payload) -> tuple[Batch, list[str]]:
        if is_placeholder(self._manifest.version):
            return encode_raw_rows(payload.records(), payload.ids), []
        return payload.batch(self._manifest.schema)


def _describe(error: Exception) -> str:
    """Say what is wrong with a message. The error's own text is left out, because it may quote a value."""
    if not isinstance(error, BadInput):
        return f"which could not be read ({describe_error(error)})"
    if error.column is not None:
        verb = "lacks" if isinstance(error, MissingColumn) else "has a wrong value in"
        return f"which {verb} the column {error.column[:200]!r}"
    if isinstance(error, MalformedBody):
        return "which is not in the source's `format`"
    return (
        "which is too large" if isinstance(error, TooLarge) else "which does not have the shape that the monitor takes"
    )
