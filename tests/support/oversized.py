"""Run as a module: decodes a body past each limit under a memory cap, and prints what became of it."""

import gzip
import io
import json
import resource
import zlib
from pathlib import Path

import numpy as np

from latentwatch.core.errors import BadInput
from latentwatch.data.schema import Column, Schema
from latentwatch.service.ingest import cloudevents, kserve_v1, native, open_inference, seldon
from latentwatch.service.ingest.request import RawRequest

ROOM = 160 << 20  # beyond the imports, for making a body and for refusing it
SCHEMA = Schema(columns=(Column("e", "vector", length=4000), Column("plan", "category")))
CSV, LINES = {"content-type": "text/csv"}, {"content-type": "application/x-ndjson"}


def rows(row, count):
    return b'{"rows": [' + (row + b",") * (count - 1) + row + b"]}"


def bomb():
    """A gigabyte of zeros."""
    packer = zlib.compressobj(wbits=31)
    first, again = (packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    return first + again * 1023


def npy(shape, dtype="<f8"):
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(stream, {"descr": dtype, "fortran_order": False, "shape": shape})
    return stream.getvalue()


def v2(shape, count=1):
    inputs = [{"name": f"x{i}", "shape": shape, "datatype": "BYTES", "data": []} for i in range(count)]
    return json.dumps({"inputs": inputs}).encode()


def sparse_labels():
    return json.dumps({"inputs": {f"c{i}": {str(i): 1} for i in range(10_000)}}).encode()


# The words that the refusal must have, the decoder, the body, and any headers.
CASES = [
    ("33,554,432 bytes once inflated", cloudevents, bomb),
    ("1,000 gzip members", native, lambda: gzip.compress(b"") * 1_500_000),
    ("1,000,000 JSON lists and objects", native, lambda: rows(b"[1]", 8_000_000)),
    ("1,000,000 JSON lists and objects", native, lambda: b"[" * 30_000_000),
    ("recursion limit", native, lambda: b"[" * 900_000),
    ("200,000 rows", native, lambda: rows(b"[1]", 200_001)),
    ("200,000 rows", native, lambda: rows(b'{"a": "bc", "d": 1.5}', 999_000)),
    ("200,000 rows", native, lambda: b"[]\n" * 10_000_000, LINES),
    ("200,000 rows", native, lambda: b"1\r" * 16_000_000, CSV),
    ("200,000 rows", native, lambda: npy((10**12, 0))),
    ("200,000 rows", kserve_v1, lambda: b'{"inputs": {"a": [' + b"1," * 3_000_000 + b"1]}}"),
    ("4,000,000 values", native, lambda: rows(b"0.5", 8_000_000)),
    ("4,000,000 values", native, lambda: rows(b'[null, "a"]', 200_000)),
    ("4,000,000 values", native, lambda: (b"1," * 99 + b"1\n") * 160_000, CSV),
    ("4,000,000 values", native, lambda: npy((1000, 10**9))),
    ("4,000,000 values", open_inference, lambda: v2([0, 10**18])),
    ("4,000,000 values", open_inference, lambda: v2([200_000, 1], 1000)),
    ("4,000,000 values", seldon, lambda: b'{"data": {"tensor": {"shape": [9, 1000000000], "values": []}}}'),
    ("4,000,000 values", kserve_v1, sparse_labels),
    ("20,000 columns", native, lambda: b"1;" * 3_000_000, CSV),
    ("20,000 columns", native, lambda: json.dumps({"rows": [dict.fromkeys(range(20_001), 1)]}).encode()),
    ("20,000 columns", open_inference, lambda: v2([1], 20_001)),
    ("8 axes", open_inference, lambda: v2([1] * 100)),
    ("1,000 characters", native, lambda: rows(b'[null, "' + b"x" * 30_000_000 + b'"]', 1)),
    ("1,000 characters", seldon, lambda: b'{"data": {"ndarray": [], "names": ["' + b"x" * 30_000_000 + b'"]}}'),
    ("bytes, and there are 0", native, lambda: npy((1000, 2), "<U100000000")),
]


def outcome(decoder, make, headers=None):
    try:
        decoder.decode(RawRequest(make(), headers or {}).inflated()).batch(SCHEMA)
    except (BadInput, MemoryError) as error:
        return repr(error)
    return "accepted"


class Unguarded:
    """Shows that the cap bites."""

    @staticmethod
    def decode(message):
        return json.loads(message.body)


if __name__ == "__main__":
    resource.setrlimit(
        resource.RLIMIT_AS, (int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + ROOM,) * 2
    )
    print(json.dumps([*(outcome(*case[1:]) for case in CASES), outcome(Unguarded, lambda: rows(b"[1]", 8_000_000))]))
