"""A DataFrame as each kind of sender would write it. Nothing here uses the decoders."""

import base64
import gzip
import io
import json
import struct
import zlib

import numpy as np

from support.samples import records

JSON = {"content-type": "application/json"}
LOGGED = {"ce-specversion": "1.0", "ce-id": "7d1c", "ce-type": "org.kubeflow.serving.inference.request"}
STRUCTURED = {"content-type": "application/cloudevents+json"}

ROWS, EVENTS = "/v1/monitors/{}/rows", "/v1/monitors/{}/events"
V1, V2 = "/v1/models/{}:predict", "/v2/models/{}/infer"
SELDON, MLFLOW = "/v1/monitors/{}/api/v1.0/predictions", "/v1/monitors/{}/invocations"


def dumps(document):
    return json.dumps(document).encode()


def npy(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def tensor(name, shape, datatype, data):
    return {"name": name, "shape": shape, "datatype": datatype, "data": data}


def binary(*tensors, **more):
    """Each tensor is a name, a shape, a datatype and bytes. Gives the body and its header."""
    inputs = [
        {"name": name, "shape": shape, "datatype": datatype, "parameters": {"binary_data_size": len(data)}}
        for name, shape, datatype, data in tensors
    ]
    head = dumps({"inputs": inputs, **more})
    return head + b"".join(one[3] for one in tensors), {"inference-header-content-length": str(len(head))}


def strings(cells):
    return b"".join(struct.pack("<I", len(cell)) + cell for cell in cells)


def structured(**data):
    return dumps({"specversion": "1.0", "id": "e1", "source": "test", "type": "com.example.row", **data})


def every_format(frame):
    """By name: the route, the body and the headers. Numeric columns may have NaN."""
    names, rows, count = list(frame.columns), frame.to_numpy(object).tolist(), len(frame)
    named, columns = frame.to_dict("records"), frame.to_dict("list")
    text = [name for name in names if frame[name].dtype.kind not in "iuf"]
    documents = {
        "objects": (ROWS, {"rows": named}),
        "bare list": (ROWS, named),
        "nulls": (ROWS, {"rows": records(frame)}),
        "lists": (ROWS, {"rows": rows}),
        "v1 lists": (V1, {"instances": rows}),
        "v1 objects": (V1, {"instances": named}),
        "v1 columns": (V1, {"instances": [frame[:7].to_dict("list"), frame[7:].to_dict("list")]}),
        "v1 records": (V1, {"instances": [named]}),
        "v1 labels": (V1, {"instances": "loses", "inputs": [frame.to_dict()]}),
        "v1 single keys": (V1, {"instances": [[{name: row[name]} for name in names] for row in named]}),
        "v2 columns": (
            V2,
            {"inputs": [tensor(n, [count, 1], "BYTES" if n in text else "FP64", columns[n]) for n in names[::-1]]},
        ),
        "v2 nested": (V2, {"inputs": [tensor("input-0", [count, len(names)], "BYTES", rows)]}),
        "seldon names": (SELDON, {"data": {"names": names[::-1], "ndarray": [row[::-1] for row in rows]}}),
        "seldon bare": (SELDON, {"data": {"names": [], "ndarray": rows}}),
        "mlflow split": (MLFLOW, {"dataframe_split": frame.to_dict("split"), "params": {"top": 3}}),
        "mlflow records": (MLFLOW, {"dataframe_records": named}),
        "mlflow inputs": (MLFLOW, {"inputs": columns}),
    }
    formats = {name: (route, dumps(document), JSON) for name, (route, document) in documents.items()}
    raw, length = binary(
        *(
            (name, [count], "BYTES", strings([cell.encode() for cell in columns[name]]))
            if name in text
            else (name, [count], "FP64", frame[name].to_numpy("<f8").tobytes())
            for name in names
        )
    )
    csv, plain = frame.to_csv(index=False).encode(), formats["v1 objects"][1]
    formats |= {
        "v2 binary": (V2, raw, length),
        "csv": (ROWS, csv, {"content-type": "text/csv"}),
        "mlflow csv": (MLFLOW, csv, {"content-type": "text/csv; charset=UTF-8"}),
        "lines": (ROWS, b"\r\n".join(map(dumps, named)) + b"\n\n", {"content-type": "application/x-ndjson"}),
        "npy": (ROWS, npy(frame.to_records(index=False, column_dtypes=dict.fromkeys(text, "U20"))), {}),
    }
    formats |= {
        f"logged {name}": (EVENTS, body, LOGGED | (headers if "csv" in name or name == "lines" else {}))
        for name, (_, body, headers) in formats.items()
    }
    metadata = json.dumps({"Inference-Header-Content-Length": list(length.values())})
    return formats | {
        "gzip": (ROWS, gzip.compress(formats["objects"][1]), {"content-encoding": "gzip"}),
        "gzip members": (V1, gzip.compress(plain[:99]) + gzip.compress(plain[99:]), {"content-encoding": "gzip"}),
        "deflate": (V2, zlib.compress(raw), length | {"content-encoding": "deflate"}),
        "logged gzip": (EVENTS, gzip.compress(plain), LOGGED | JSON),
        "logged deflate": (EVENTS, zlib.compress(raw), LOGGED),
        "logged metadata": (EVENTS, raw, LOGGED | {"ce-metadata": metadata}),
        "logged wrong type": (EVENTS, plain, LOGGED | {"content-type": "text/csv"}),
        "logged list": (EVENTS, dumps(named), LOGGED),
        "structured": (EVENTS, structured(data={"instances": named}), STRUCTURED),
        "structured base64": (EVENTS, structured(data_base64=base64.b64encode(raw).decode()), STRUCTURED),
        "structured csv": (EVENTS, structured(data=csv.decode(), datacontenttype="text/csv"), STRUCTURED),
        "large": (V1, plain + b" " * 300_000, JSON),
        "large once inflated": (ROWS, gzip.compress(formats["lists"][1] + b" " * 300_000), {}),
        "large structured": (EVENTS, structured(data={"instances": named}) + b" " * 300_000, STRUCTURED),
    }


def post(service, route, monitor, body, headers=JSON):
    return service.http.post(
        route.format(monitor), content=body if isinstance(body, bytes) else dumps(body), headers=headers
    )


def rows_total(service, monitor):
    return service.get(monitor)["rows_total"]
