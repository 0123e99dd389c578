"""Decode the Open Inference Protocol (v2), with Triton's binary tensors and MLServer's content types."""

import base64
import math
import struct
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pydantic_core import from_json

from latentwatch.core.errors import BadInput, MalformedBody
from latentwatch.data.request_cells import cell_of_bytes
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.cell_rows import plain_floats
from latentwatch.service.ingest import limits
from latentwatch.service.ingest.json_numbers import parse_with_arrays
from latentwatch.service.ingest.json_schema import BYTES, CELLS, SHAPE, TEXT, list_of, object_of
from latentwatch.service.ingest.payload import (
    Array,
    Columns,
    NamedRows,
    Payload,
    array_of,
    check_names,
    check_shape,
    id_of,
)
from latentwatch.service.ingest.request import SHORT_BYTES, RawRequest, check_json_size, parse_json
from latentwatch.service.ingest.wire_format import Receipt, WireFormat

JSON_LENGTH = "inference-header-content-length"

DTYPES = {
    "BOOL": "u1",
    "BF16": "<u2",
    "BYTES": "O",
    **{f"UINT{8 * size}": f"<u{size}" for size in (1, 2, 4, 8)},
    **{f"INT{8 * size}": f"<i{size}" for size in (1, 2, 4, 8)},
    **{f"FP{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}
_LENGTH = struct.Struct("<I")

# MLServer's names for its codecs. Only `base64` and `pd_json` change how the data is written.
_REQUEST_CONTENT_TYPES = "np", "pd", "str", "dict", "hf"
_INPUT_CONTENT_TYPES = "np", "pd", "str", "datetime", "raw", "base64", "pd_json"


def decode(request: RawRequest) -> Payload:
    """Decode a JSON request, and any binary tensors that follow it."""
    body, declared = request.body, request.headers.get(JSON_LENGTH)
    if declared is None:
        text = request.utf8()
        return from_document((len(text) >= SHORT_BYTES and parse_with_arrays(text, _axes)) or parse_json(text))
    if not (declared.isdecimal() and len(declared) < 12 and int(declared) <= len(body)):
        raise MalformedBody(
            f"Inference-Header-Content-Length must be a number from 0 to the body's {len(body):,} bytes"
        )
    head = RawRequest(body[: int(declared)], request.headers)
    return from_document(parse_json(head.utf8()), memoryview(body)[int(declared) :])


def _axes(owner: Any, key: str) -> int:
    """Return 1 for the data of a tensor of floats, which is then parsed as a flat array."""
    return int(key == "data" and owner.get("datatype") in ("FP16", "FP32", "FP64"))


def is_request(inputs: Any) -> bool:
    """Recognise a list of tensors. KServe's V1 also has a list called `inputs`."""
    return (
        isinstance(inputs, list)
        and bool(inputs)
        and all(isinstance(one, dict) and one.keys() >= {"name", "shape", "datatype"} for one in inputs)
    )


def from_document(document: Any, binary: memoryview | None = None) -> Payload:
    """Decode a parsed request. `binary` holds the bytes that follow its JSON."""
    if not isinstance(document, dict) or not is_request(inputs := document.get("inputs", ())):
        raise BadInput('expected {"inputs": [{"name": ..., "shape": ..., "datatype": ..., "data": ...}]}')
    limits.check(len(inputs), limits.MAX_COLUMNS, "columns")
    names = [one["name"] for one in inputs]
    if not all(isinstance(name, str) for name in names):
        raise BadInput("an input's name must be text")
    check_names(names)
    limits.check_sent_values(sum(math.prod(check_shape(one["shape"])) for one in inputs))
    _content_type(document, _REQUEST_CONTENT_TYPES)
    tensors, json_columns, rest = {}, [], binary or memoryview(b"")
    for name, one in zip(names, inputs, strict=True):
        try:
            content_type = _content_type(one, _INPUT_CONTENT_TYPES)
            tensors[name], rest = _take_tensor(one, rest)
        except BadInput as error:
            raise BadInput(str(error), column=name) from None
        if content_type == "base64":
            tensors[name] = _decode_cells(tensors[name], partial(base64.b64decode, validate=True), name, content_type)
        elif content_type == "pd_json":
            json_columns.append(name)
    if len(rest):
        raise BadInput(f"{len(rest):,} bytes are left after the last tensor")
    return Tensors(tensors, json_columns, request_id=id_of(document.get("id")))


@dataclass(slots=True)
class Tensors(Payload):
    """A request's tensors by name. Only the schema can tell whether the bytes in one are text or photos."""

    tensors: dict[str, np.ndarray]
    json_columns: list[str]

    def _records(self) -> list[Any]:
        return self._rows(None).records()

    def _read(self, schema: Schema) -> tuple[Batch, list[str]]:
        return self._rows(schema).batch(schema)

    def _holds_only_pixels(self) -> bool:
        return all(tensor.dtype != object for tensor in self.tensors.values())

    def _rows(self, schema: Schema | None) -> Payload:
        names, tensors = list(self.tensors), self.tensors.copy()
        for name, tensor in self.tensors.items():
            if tensor.dtype == object and bytes in map(type, tensor.flat):
                tensors[name] = _decode_cells(tensor, partial(cell_of_bytes, name=name, schema=schema), name, "BYTES")
        if self.json_columns:
            return NamedRows(names, _rows_with_json(tensors, self.json_columns))
        if len(names) > 1:
            return Columns(names, list(tensors.values()))
        (tensor,) = tensors.values()
        is_content = tensor.ndim == 1 and tensor.size and isinstance(tensor[0], str | dict)
        # Without a schema, a flat tensor would be taken for one row.
        return Columns(names, [tensor]) if schema is None and is_content else Array(tensor, names[0])


def _content_type(owner: dict[str, Any], known: tuple[str, ...]) -> str | None:
    """Return the `content_type` parameter of a request or an input. Refuse an unknown one, which could be misread."""
    parameters = owner.get("parameters")
    content_type = parameters.get("content_type") if isinstance(parameters, dict) else None
    if content_type and content_type not in known:
        raise BadInput(f"the content_type {str(content_type)[:40]!r} is not supported; use one of {', '.join(known)}")
    return content_type


def _decode_cells(tensor: np.ndarray, decode: Callable[[Any], Any], name: str, content_type: str) -> np.ndarray:
    """Apply `decode` to each cell of a tensor. A null stays as it is."""
    cells = np.empty(tensor.size, object)
    for index, cell in enumerate(tensor.flat):
        try:
            cells[index] = None if cell is None else decode(cell)
        except (TypeError, ValueError):
            row = index // math.prod(tensor.shape[1:])
            raise BadInput(f"the value is not valid {content_type}", row=row, column=name) from None
    return cells.reshape(tensor.shape)


def _rows_with_json(tensors: dict[str, np.ndarray], json_columns: list[str]) -> list[Any]:
    """Parse the cells of the JSON columns, and return rows, because such a cell can be a list or an object."""
    check_json_size(",".join(str(cell) for name in json_columns for cell in tensors[name].flat).encode())
    parsed = {name: _decode_cells(tensors[name], from_json, name, "pd_json") for name in json_columns}
    return [list(row.values()) for row in Columns(list(tensors), list((tensors | parsed).values())).records()]


def _take_tensor(spec: dict[str, Any], binary: memoryview) -> tuple[np.ndarray, memoryview]:
    """Return one input's tensor, and the binary data that is left for the later inputs."""
    shape, datatype, parameters = spec["shape"], spec["datatype"], spec.get("parameters")
    if not isinstance(datatype, str) or datatype not in DTYPES:
        raise BadInput(f"the datatype must be one of {', '.join(DTYPES)}")
    parameters = parameters if isinstance(parameters, dict) else {}
    if "shared_memory_region" in parameters:
        raise BadInput("a tensor in shared memory cannot be read; send its data in the request")
    if (size := parameters.get("binary_data_size")) is None:
        if "data" not in spec:
            raise BadInput("the input has neither data nor a binary_data_size")
        return _from_cells(spec["data"], datatype, shape), binary
    if type(size) is not int or not 0 <= size <= len(binary):
        raise BadInput(f"binary_data_size must be a number of bytes, and {len(binary):,} follow the JSON")
    return _from_bytes(binary[:size], datatype, math.prod(shape)).reshape(shape), binary[size:]


def _from_cells(cells: Any, datatype: str, shape: Any) -> np.ndarray:
    if isinstance(cells, np.ndarray):
        return cells.reshape(shape) if cells.size == math.prod(shape) else array_of(cells.tolist(), shape)
    floats = plain_floats([cells], math.prod(shape)) if datatype.startswith("FP") else None
    return array_of(cells, shape) if floats is None else floats.reshape(shape)


def _from_bytes(data: memoryview, datatype: str, count: int) -> np.ndarray:
    if datatype == "BYTES":
        return np.fromiter(_strings(bytes(data), count), object, count)
    dtype = np.dtype(DTYPES[datatype])
    if len(data) != count * dtype.itemsize:
        raise BadInput(f"{count:,} values of {datatype} take {count * dtype.itemsize:,} bytes, not {len(data):,}")
    values = np.frombuffer(data, dtype)
    if datatype == "BF16":  # A BF16 is the upper half of a float32.
        return (values.astype(np.uint32) << 16).view(np.float32)
    return values != 0 if datatype == "BOOL" else values


def _strings(data: bytes, count: int) -> list[bytes]:
    """Return the `count` strings of a BYTES tensor. Each is written after its length."""
    strings: list[bytes] = []
    end = 0
    while len(strings) < count and end + _LENGTH.size <= len(data):
        start = end + _LENGTH.size
        end = start + _LENGTH.unpack_from(data, end)[0]
        strings.append(data[start:end])
    if len(strings) != count or end != len(data):
        raise BadInput(f"the input's bytes are not {count:,} strings, each after its length")
    return strings


def describe_inputs(schema: Schema) -> list[dict[str, Any]]:
    """Return the tensors that a client should send, as a model's metadata lists them."""
    if not (schema.columns or schema.image):  # The monitor is still learning.
        return []
    if schema.image:
        datatype = "FP32" if schema.pixel_max == 1 else "UINT8"
        return [{"name": "images", "datatype": datatype, "shape": [-1, *(schema.shape or schema.image)]}]
    if not (schema.named or schema.categorical or schema.contents):
        return [{"name": "rows", "datatype": "FP64", "shape": [-1, *(schema.shape or [schema.width])]}]
    return [
        {
            "name": column.name,
            "datatype": "FP64" if column.kind in ("number", "vector") else "BYTES",
            "shape": [-1, column.length or 1],
        }
        for column in schema.columns
        if column.monitored
    ]


def _reply(receipt: Receipt) -> dict[str, Any]:
    echo = {} if receipt.request_id is None else {"id": receipt.request_id}
    return {"model_name": receipt.monitor, **echo, "outputs": []}


_TENSOR = object_of("name", "shape", "datatype", name=TEXT, shape=SHAPE, datatype={"enum": list(DTYPES)}, data=CELLS)

FORMAT = WireFormat(
    summary="Open Inference Protocol",
    paths=("/v2/models/{name}/infer", "/v2/models/{name}/versions/{version}/infer"),
    bodies={
        "application/json": object_of("inputs", id=TEXT, inputs=list_of(_TENSOR, minItems=1)),
        "application/octet-stream": BYTES,
    },
    example={"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [41, 0.7]}]},
    decode=decode,
    reply=_reply,
)
