"""Decode the Open Inference Protocol in protobuf, as Seldon Core v2 writes it to its topics.

A request and a response have their id and their tensors under the same field numbers. So one message type reads both,
and the result goes through the decoder of the protocol's JSON form.
"""

import struct
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from latentwatch.core.errors import BadInput
from latentwatch.service.ingest import open_inference
from latentwatch.service.ingest.payload import Payload
from latentwatch.service.ingest.request import parse_json

# Each field has a name, a number and a type. A type in brackets is repeated.
_MESSAGES = {
    "Parameter": [("text", 3, "string")],
    "Entry": [("key", 1, "string"), ("value", 2, "Parameter")],
    "Contents": [
        (kind, number, f"[{kind}]")
        for number, kind in enumerate(("bool", "int32", "int64", "uint32", "uint64", "float", "double", "bytes"), 1)
    ],
    "Tensor": [
        ("name", 1, "string"),
        ("datatype", 2, "string"),
        ("shape", 3, "[int64]"),
        ("parameters", 4, "[Entry]"),
        ("contents", 5, "Contents"),
    ],
    "Inference": [
        ("id", 3, "string"),
        ("parameters", 4, "[Entry]"),
        ("tensors", 5, "[Tensor]"),
        ("raw_outputs", 6, "[bytes]"),  # In a request, this field lists the outputs that are asked for.
        ("raw_inputs", 7, "[bytes]"),
    ],
}


def _message_class() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="inference.proto", syntax="proto3")
    for name, fields in _MESSAGES.items():
        message: Any = file.message_type.add(name=name)
        for field, number, written in fields:
            kind, label = written.strip("[]"), "LABEL_REPEATED" if "[" in written else "LABEL_OPTIONAL"
            typed = {"type_name": f".{kind}"} if kind in _MESSAGES else {"type": f"TYPE_{kind.upper()}"}
            message.field.add(name=field, number=number, label=label, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Inference"))


_Inference = _message_class()


def decode(value: bytes) -> Payload:
    """Decode a request or a response. As in Seldon, a value that is not protobuf is JSON."""
    try:
        message = _Inference.FromString(value)
    except DecodeError:
        document = parse_json(value)
        if isinstance(document, dict) and "inputs" not in document:
            document["inputs"] = document.get("outputs")
        return open_inference.from_document(document)
    contents = [[values for _, values in tensor.contents.ListFields()] for tensor in message.tensors]
    raw = message.raw_inputs or ([] if any(contents) else message.raw_outputs)
    if raw and len(raw) != len(contents):
        raise BadInput(f"there are {len(contents)} tensors, and raw contents for {len(raw)}")
    inputs, binary = [], []
    for index, (tensor, lists) in enumerate(zip(message.tensors, contents, strict=True)):
        parameters = _parameters(tensor)
        one = {"name": tensor.name, "datatype": tensor.datatype, "shape": tensor.shape[:], "parameters": parameters}
        if raw or tensor.datatype == "BYTES":
            cells = tensor.contents.bytes
            binary.append(raw[index] if raw else b"".join(struct.pack("<I", len(cell)) + cell for cell in cells))
            parameters["binary_data_size"] = len(binary[-1])
        else:
            one["data"] = lists[0][:] if lists else []
        inputs.append(one)
    document = {"id": message.id or None, "parameters": _parameters(message), "inputs": inputs}
    return open_inference.from_document(document, memoryview(b"".join(binary)))


def _parameters(owner: Any) -> dict[str, Any]:
    return {entry.key: entry.value.text for entry in owner.parameters if entry.key == "content_type"}
