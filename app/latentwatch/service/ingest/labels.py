"""Decode labels: those of latentwatch's own route, and Seldon's feedback, on its own route or in a CloudEvent."""

from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

import numpy as np

from latentwatch.core.errors import BadInput, Conflict
from latentwatch.data.label_ids import LABEL, pack_labels
from latentwatch.data.schema.coerce import is_null
from latentwatch.data.schema.from_records import read_ids
from latentwatch.data.task import Task
from latentwatch.service.ingest import limits, native, seldon
from latentwatch.service.ingest.json_schema import TABLE, TEXT, list_of, object_of
from latentwatch.service.ingest.payload import array_of, id_of, ids_of_request, names_of
from latentwatch.service.ingest.request import RawRequest, parse_json
from latentwatch.service.ingest.wire_format import Envelope, LabelDecoder, WireFormat

_REQUEST_HEADERS = "seldon-puid", "x-request-id"


def decode(request: RawRequest, task: Task | None) -> np.ndarray:
    """Decode `{"ids": [...], "labels": [...]}`."""
    return from_lists(_document(request), _required(task))


def decode_feedback(request: RawRequest, task: Task | None) -> np.ndarray:
    """Decode Seldon's feedback message."""
    return _from_feedback(_document(request), request, _required(task))


def decode_event(request: RawRequest, task: Task | None) -> np.ndarray:
    """Decode an event in either form. A logger sends all feedback, so a monitor that takes no labels ignores it."""
    if task is None:
        return np.zeros(0, LABEL)
    document = _document(request)
    return from_lists(document, task) if "labels" in document else _from_feedback(document, request, task)


def _required(task: Task | None) -> Task:
    if task is None:
        raise Conflict("this monitor takes no labels; fit its reference with --prediction and --label")
    return task


def _document(request: RawRequest) -> dict[str, Any]:
    if not isinstance(document := parse_json(request.inflated().utf8()), dict):
        raise BadInput("the body must be a JSON object")
    return document


def from_lists(document: dict[str, Any], task: Task) -> np.ndarray:
    """Read a parsed `{"ids": [...], "labels": [...]}`."""
    ids, cells = document.get("ids"), document.get("labels")
    if not isinstance(ids, list) or not isinstance(cells, list):
        raise BadInput('expected {"ids": [...], "labels": [...]}')
    if len(ids) != len(cells):
        raise BadInput(f"there are {len(ids):,} ids and {len(cells):,} labels; give one label for each id")
    limits.check(len(ids), limits.MAX_ROWS, "labels")
    for row, (one, cell) in enumerate(zip(ids, cells, strict=True)):
        if is_null(one) or one == "":
            raise BadInput("a label needs the id of its row", row=row)
        if isinstance(cell, list | dict):
            raise BadInput("a label must be text, a number, true, false or null", row=row, column=task.label.name)
    named = read_ids(ids, len(ids))
    return pack_labels([] if named is None else named.tolist(), task.read_labels(cells))


def _from_feedback(feedback: dict[str, Any], request: RawRequest, task: Task) -> np.ndarray:
    """Read `truth`. Its rows have the ids that the rows of the request with the same puid got."""
    if not (truth := feedback.get("truth")):
        if feedback.keys().isdisjoint(("request", "response", "reward")):
            raise BadInput('expected {"response": {"meta": {"puid": ...}}, "truth": {"data": {"ndarray": [...]}}}')
        return np.zeros(0, LABEL)  # This feedback has only a reward.
    messages = (feedback.get(part) for part in ("response", "request", "truth"))
    puids = [id_of(_member(_member(message, "meta"), "puid")) for message in messages]
    puids += *map(request.headers.get, _REQUEST_HEADERS), unquote(request.headers.get("ce-requestid", ""))
    if (puid := next(filter(None, puids), None)) is None:
        raise BadInput("the feedback names no request; give its id in response.meta.puid or in the header Seldon-Puid")
    cells = _truths(_member(truth, "data"), task)
    return from_lists({"ids": ids_of_request(puid, len(cells)), "labels": cells}, task)


def _truths(data: Any, task: Task) -> list[Any]:
    """Return one label for each row. A row is a label, a list of one label, or a one-hot list."""
    rows, tensor = _member(data, "ndarray"), _member(data, "tensor")
    if isinstance(values := _member(tensor, "values"), list):
        rows = array_of(values, tensor.get("shape") or [len(values)]).tolist()
    if not isinstance(rows, list):
        raise BadInput('expected "truth": {"data": {"ndarray": [...]}} or {"data": {"tensor": {...}}}')
    names = names_of(data.get("names"))
    classes = names if sorted(names) == sorted(task.classes) else task.classes
    cells = []
    for index, row in enumerate(rows):
        if not isinstance(row, list) or len(row) == 1:
            cells.append(row[0] if isinstance(row, list) else row)
        elif len(row) == len(classes) and row.count(1) == 1 and row.count(0) == len(row) - 1:
            cells.append(classes[row.index(1)])
        else:
            raise BadInput("a row of `truth` must be one label, or be one-hot with a place for each class", row=index)
    return cells


def _member(value: Any, name: str) -> Any:
    return value.get(name) if isinstance(value, dict) else None


@dataclass(frozen=True)
class _Labels(Envelope):
    """The hook of a format whose requests all have labels."""

    decoder: LabelDecoder

    def label_decoder(self, headers: dict[str, str]) -> LabelDecoder:
        return self.decoder


_LISTS = {"ids": ["string", "number"], "labels": ["string", "number", "boolean", "null"]}
_BODY = object_of(
    *_LISTS, **{name: list_of({"type": kinds}, maxItems=limits.MAX_ROWS) for name, kinds in _LISTS.items()}
)
_FEEDBACK = object_of(response=object_of(meta=object_of(puid=TEXT)), truth=object_of(data=object_of(ndarray=TABLE)))

# Each answers as the format does that takes the same sender's rows.
FORMAT: WireFormat = replace(
    native.FORMAT,
    summary="Labels for earlier rows",
    paths=("/v1/monitors/{name}/labels",),
    bodies={"application/json": _BODY},
    example={"ids": ["a41", "a42"], "labels": [1, 0]},
    envelope=_Labels(decode),
    headers={},
)
FEEDBACK_FORMAT: WireFormat = replace(
    seldon.FORMAT,
    summary="Labels as Seldon Core v1's feedback",
    paths=("/v1/monitors/{name}/api/v1.0/feedback",),
    bodies={"application/json": _FEEDBACK},
    example={"response": {"meta": {"puid": "a41"}}, "truth": {"data": {"ndarray": [[1]]}}},
    envelope=_Labels(decode_feedback),
    headers={"Seldon-Puid": "The id of the request that the feedback is for, if the body has none."},
)
