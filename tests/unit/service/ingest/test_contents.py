"""Each protocol's own way to write a photo or a text gives the same cells."""

import base64
import io
import json
import struct

import httpx
import numpy as np
import pytest

from latentwatch.core.errors import BadInput, MalformedBody, TooLarge
from latentwatch.data.schema import Batch, Column, Schema
from latentwatch.data.schema.photo_cells import decode_photo
from latentwatch.data.schema.unreadable import unreadable_row
from latentwatch.service.ingest import cloudevents, kserve_v1, mlflow, native, open_inference, seldon
from latentwatch.service.ingest.executor import _read_batch
from latentwatch.service.ingest.request import RawRequest
from latentwatch.service.registry.learned_contents import as_source, with_contents
from latentwatch.service.registry.warmup import WarmupOptions, decode_raw_rows, encode_raw_rows, training_rows
from latentwatch.service.store.monitor import pack_chunks
from support.contents import photo_file, pixels, prompts
from support.tables import load_table

PHOTOS, TEXTS = Schema(columns=(Column("photo", "image"),)), Schema(columns=(Column("prompt", "text"),))
MIXED = Schema(columns=(Column("photo", "image"), Column("site", "category"), Column("age", "number")))
PIXELS = Schema(columns=(), shape=(8, 8, 3), image=(8, 8, 3), dtype="uint8")
PNG, TEXT = photo_file(pixels(0, 8, 8)), "où est ma carte?"
CHAT = [{"role": "system", "content": "be brief"}, {"role": "user", "content": TEXT}]


def b64(data):
    return base64.b64encode(data).decode()


def as_json(document, media_type="application/json"):
    return RawRequest(json.dumps(document).encode(), {"content-type": media_type})


def form(files, **data):
    request = httpx.Request("POST", "http://localhost", files=files, data=data)
    return RawRequest(request.read(), dict(request.headers))


def binary(**tensors):
    parts = {name: b"".join(struct.pack("<I", len(one)) + one for one in cells) for name, cells in tensors.items()}
    inputs = [
        {
            "name": name,
            "shape": [len(tensors[name])],
            "datatype": "BYTES",
            "parameters": {"binary_data_size": len(part)},
        }
        for name, part in parts.items()
    ]
    head = json.dumps({"inputs": inputs}).encode()
    return RawRequest(head + b"".join(parts.values()), {open_inference.JSON_LENGTH: str(len(head))})


def tensor(name, data, datatype="BYTES", shape=(1, 1), **parameters):
    return as_json(
        {"inputs": [{"name": name, "shape": shape, "datatype": datatype, "data": data, "parameters": parameters}]}
    )


def event(**attributes):
    document = {"specversion": "1.0", "id": "1", "source": "/", "type": "t", **attributes}
    return cloudevents.FORMAT.envelope.unwrap(as_json(document, "application/cloudevents+json"))


def read(module, request, schema):
    batch, extra, _ = _read_batch(module.decode, request, schema)
    assert extra == []
    return batch


def in_every_protocol(name, data):
    return [
        (native, as_json([{name: {"b64": b64(data)}}])),
        (native, form({name: data})),
        (open_inference, binary(**{name: [data]})),
        (open_inference, tensor(name, [b64(data)], content_type="base64")),
        (kserve_v1, as_json({"instances": [{"b64": b64(data)}]})),
        (kserve_v1, as_json({"instances": [{name: {"b64": b64(data)}}]})),
        (seldon, as_json({"binData": b64(data)})),
    ]


PHOTO_REQUESTS = [
    *in_every_protocol("photo", PNG),
    *in_every_protocol("input_0", PNG),
    (native, RawRequest(PNG, {"content-type": "image/png"})),
    (native, RawRequest(PNG, {"content-type": "application/x-www-form-urlencoded"})),
    (native, as_json([{"photo": "data:image/png;base64," + b64(PNG)}])),
    (open_inference, tensor("photo", [b64(PNG)])),
    (open_inference, binary(photo=[b64(PNG).encode()])),
    (mlflow, as_json({"dataframe_records": [{"photo": b64(PNG)}]})),
    (mlflow, as_json({"inputs": {"photo": [b64(PNG)]}})),
    (cloudevents, event(datacontenttype="image/png", data_base64=b64(PNG))),
]
TEXT_REQUESTS = [
    *in_every_protocol("prompt", TEXT.encode()),
    (native, RawRequest(TEXT.encode("latin-1"), {"content-type": "text/plain; charset=iso-8859-1"})),
    (native, as_json({"messages": CHAT, "temperature": 0.2})),
    (open_inference, tensor("text_input", [TEXT])),
    (kserve_v1, as_json({"instances": [TEXT]})),
    (kserve_v1, as_json({"instances": [{"messages": CHAT}]})),
    (kserve_v1, as_json({"inputs": TEXT})),
    (seldon, as_json({"strData": TEXT})),
    (mlflow, as_json({"messages": CHAT})),
    (mlflow, as_json({"inputs": {"messages": CHAT}})),
    (cloudevents, event(datacontenttype="text/plain", data=TEXT)),
]


@pytest.mark.parametrize(("module", "given"), PHOTO_REQUESTS)
def test_a_photo_is_one_row_in_its_protocol_and_in_an_event(module, given):
    for decoder in module, cloudevents:
        assert read(decoder, given, PHOTOS).contents.tolist() == [[PNG]]
    payload = module.decode(given)
    assert payload.may_convert_photos(PIXELS)
    assert payload.batch(PIXELS)[0].numbers.tolist() == [pixels(0, 8, 8).ravel().tolist()]


@pytest.mark.parametrize(("module", "given"), TEXT_REQUESTS)
def test_a_text_is_one_row_in_its_protocol_and_in_an_event(module, given):
    for decoder in module, cloudevents:
        assert read(decoder, given, TEXTS).contents.tolist() == [[TEXT]]


@pytest.mark.parametrize(
    ("module", "given", "schema", "cell"),
    [(*one, PHOTOS, PNG) for one in PHOTO_REQUESTS] + [(*one, TEXTS, TEXT) for one in TEXT_REQUESTS],
)
def test_a_learning_monitor_keeps_the_same_cell(module, given, schema, cell):
    (column,), raw = schema.columns, encode_raw_rows(module.decode(given).records(), None)
    (row,) = with_contents(training_rows(raw), WarmupOptions(types={column.name: column.kind}))
    assert row[column.name] == cell
    assert decode_raw_rows(raw, schema).contents.tolist() == [[cell]]


def test_bytes_are_a_photo_or_text_by_their_column_and_a_corrupt_file_stays():
    files = [PNG, b"<html>not found</html>"]
    for module, request in (
        (open_inference, binary(photo=files, site=[b"north"] * 2, age=[b"41"] * 2)),
        (native, form([("file", one) for one in files], site="north", age="41")),
    ):
        batch = read(module, request, MIXED)
        assert (batch.contents.ravel().tolist(), batch.numbers.tolist()) == (files, [[41]] * 2)
        assert batch.categories.tolist() == [["north"]] * 2


def test_an_array_of_pixels_is_one_photo():
    image = pixels(0, 8, 12)
    for module, request in (
        (open_inference, tensor("photo", image.ravel().tolist(), "UINT8", image.shape)),
        (kserve_v1, as_json({"instances": [{"photo": image.tolist()}]})),
        (seldon, as_json({"data": {"ndarray": [image.tolist()]}})),
    ):
        ((file,),) = read(module, request, PHOTOS).contents
        assert np.array_equal(decode_photo(file).image, image)


def test_only_a_monitor_of_photos_takes_the_values_of_a_1080p_frame():
    np.save(file := io.BytesIO(), np.zeros((1080, 1920, 3), np.uint8))
    request = RawRequest(file.getvalue(), {})
    assert decode_photo(read(native, request, PHOTOS).contents[0, 0])[1:] == (1920, 1080)
    with pytest.raises(TooLarge, match="4,000,000 values"):
        read(native, request, TEXTS)


@pytest.mark.parametrize(
    ("module", "given", "schema"),
    [
        (native, as_json([{"photo": None, "site": "a", "age": "swordfish is my password"}]), MIXED),
        (native, as_json([{"photo": None, "site": ["swordfish"], "age": 1}]), MIXED),
        (native, as_json([{"photo": "/home/swordfish.png"}]), PHOTOS),
        (native, as_json(["swordfish"]), MIXED),
        (native, RawRequest(b"swordfish", {"content-type": "multipart/form-data; boundary=b"}), TEXTS),
        (seldon, as_json({"strData": "swordfish"}), Schema(columns=(Column("age", "number"),))),
    ],
)
def test_a_refusal_does_not_repeat_the_text(module, given, schema):
    with pytest.raises(BadInput) as error:
        read(module, given, schema)
    assert "sword" not in str(error.value) + error.value.problem


def test_a_form_that_is_cut_short_is_refused():
    whole = form([("file", PNG), ("file", PNG)])
    with pytest.raises(MalformedBody, match="complete"):
        native.decode(RawRequest(whole.body[:-60], whole.headers))


def test_chunks_are_cut_by_their_bytes():
    cells = np.array([[b"a" * 600_000], [None], [b"b" * 600_000], [b"c" * 3_000_000], [b"d"]], object)
    chunks = pack_chunks(Batch(np.empty((5, 0)), np.empty((5, 0), object), contents=cells))
    assert [rows for rows, _ in chunks] == [3, 1, 1]
    assert Batch.join([Batch.unpack(packed) for _, packed in chunks]).contents.tolist() == cells.tolist()


def test_a_monitor_of_pixels_keeps_the_neighbours_of_a_damaged_file():
    batch = read(native, form([("file", PNG[:50]), ("file", PNG)]), PIXELS)
    assert batch.numbers.tolist() == [unreadable_row(PIXELS).tolist(), pixels(0, 8, 8).ravel().tolist()]


@pytest.mark.parametrize(
    ("lines", "shape"),
    [
        (prompts(50, 0), (50, 1)),
        (["note,age", *(f"{text.replace(',', '')},41" for text in prompts(50, 0))], (50, 2)),
        (["city", *["Paris", "New York", "Rome"] * 10], (30, 1)),
    ],
    ids=["sentences", "table", "categories"],
)
def test_a_txt_file_has_a_text_on_each_line_unless_it_is_a_table(tmp_path, lines, shape):
    (tmp_path / "rows.txt").write_text("\n".join(lines))
    assert load_table(tmp_path / "rows.txt").shape == shape


def test_photos_that_no_option_names_are_learned_as_pixels():
    raw = encode_raw_rows(native.decode(form([("file", one) for one in (PNG, PNG[:50], PNG)])).records(), None)
    with as_source(with_contents(training_rows(raw), WarmupOptions())) as source:
        assert load_table(source).tolist() == [pixels(0, 8, 8).tolist()] * 2
