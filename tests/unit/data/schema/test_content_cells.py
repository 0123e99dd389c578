"""Text and photo cells are read from every form that they arrive in, and stored as they came."""

import base64
import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from latentwatch.core.errors import BadInput, spell
from latentwatch.data.chunked import read_timed_batches
from latentwatch.data.schema import Batch, Column, Schema, photo_cells
from latentwatch.data.schema.from_numpy import as_rows, batch_from_array, batch_from_columns
from latentwatch.data.schema.from_records import batch_from_rows
from latentwatch.data.schema.photo_cells import MAX_PHOTO_BYTES, as_photo, decode_photo
from latentwatch.data.schema.text_cells import MAX_TEXT_LENGTH
from latentwatch.data.sources import batch_from
from support.contents import embeddings, photo_file, pixels, prompts
from support.fitting import read_reference

CHAT = Schema(columns=(Column("prompt", "text"), Column("latency", "number")))
PHOTOS = Schema(columns=(Column("image", "image"),), named=False)
TILES = Schema(columns=(), shape=(48, 64, 3), image=(48, 64, 3), dtype="uint8")
PIXELS = pixels(0)
PNG = photo_file(PIXELS)
BASE64 = base64.b64encode(PNG).decode()
RGBA = np.dstack([PIXELS, np.full(PIXELS.shape[:2], 255, np.uint8)])
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "first"},
    {"role": "user", "content": [{"type": "image_url", "image_url": {}}, {"type": "text", "text": "last"}]},
    {"role": "assistant", "content": "reply"},
]


def stored(schema, rows):
    return Batch.unpack(batch_from_rows(schema, rows)[0].pack())


@given(st.lists(st.none() | st.text(), min_size=1, max_size=5))
def test_text_is_stored_as_it_came(texts):
    assert stored(CHAT, [{"prompt": text, "latency": 1} for text in texts]).contents[:, 0].tolist() == texts


@pytest.mark.parametrize(
    ("row", "text"),
    [
        ({"prompt": "x" * 1500}, "x" * 1500),
        ({"prompt": "NA"}, "NA"),
        ({"prompt": "a\ud800b"}, "a?b"),
        ({"prompt": MESSAGES}, "last"),
        ({"prompt": {"messages": MESSAGES}}, "last"),
        ({"messages": MESSAGES}, "last"),
        ({"messages": MESSAGES[:1]}, None),
    ],
)
def test_the_text_of_a_row(row, text):
    batch, unknown = batch_from_rows(CHAT, [row | {"latency": 1}])
    assert (Batch.unpack(batch.pack()).contents[0, 0], unknown) == (text, [])


@pytest.mark.parametrize(
    ("schema", "cell", "problem"),
    [
        (CHAT, ["secret"], "expected text or a list of chat messages"),
        (CHAT, "secret" * (MAX_TEXT_LENGTH // 5), "may have 1,000,000 characters"),
        (PHOTOS, "/home/secret.png", "a path or a web address is not fetched"),
        (PHOTOS, "https://example.com/secret.png", "a path or a web address is not fetched"),
        (PHOTOS, bytes(MAX_PHOTO_BYTES + 1), "a photo may have"),
        (PHOTOS, [[-1.5, 2], [0, 1]], "before any normalising"),
        (PHOTOS, {"secret": 1}, "expected a photo"),
    ],
    ids=range(7),
)
def test_a_refusal_names_the_cell_and_never_quotes_it(schema, cell, problem):
    name = schema.contents[0].name
    with pytest.raises(BadInput, match=problem) as caught:
        batch_from_rows(schema, [{name: None, "latency": 1}, {name: cell, "latency": 1}])
    assert (caught.value.row, caught.value.column) == (1, name)
    assert "secret" not in str(caught.value)


FORMS = {
    "bytes": PNG,
    "base64": BASE64,
    "url-safe base64": base64.urlsafe_b64encode(PNG).decode().rstrip("="),
    "data URL": f"data:image/png;base64,{BASE64}",
    "TensorFlow": {"b64": BASE64},
    "record": {"image": BASE64},
    "Pillow": Image.fromarray(PIXELS),
    "array": PIXELS,
    "RGBA": RGBA,
    "channels first": PIXELS.transpose(2, 0, 1),
    "lists": PIXELS.tolist(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_photo_is_one_row_with_the_same_pixels(form):
    (cell,) = stored(PHOTOS, [FORMS[form]]).contents[:, 0]
    assert np.array_equal(decode_photo(cell).image, PIXELS)
    assert np.array_equal(stored(TILES, [FORMS[form]]).numbers, PIXELS.reshape(1, -1))


@pytest.mark.parametrize("schema", [PHOTOS, TILES])
@pytest.mark.parametrize(("array", "rows"), [(RGBA, 1), (PIXELS, 1), (np.stack([RGBA] * 2), 2)])
def test_an_array_is_photos_and_never_scan_lines(schema, array, rows):
    assert len(batch_from_array(schema, as_rows(schema, array))) == len(batch_from(schema, array)) == rows


def test_a_column_of_files_stays_bytes():
    batch, _ = batch_from_columns(PHOTOS, ["image"], [np.array([PNG, None], object)])
    assert batch.contents[:, 0].tolist() == [PNG, None]


def test_a_frame_of_1080p_is_stored_small_and_keeps_its_size():
    cell = as_photo(pixels(0, 1080, 1920))
    assert decode_photo(cell)[1:] == (1920, 1080)
    assert len(cell) < 1080 * 1920


def test_a_photo_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6  # The camera was on its side.
    file = photo_file(np.rot90(PIXELS).copy(), exif=exif)
    for cell in file, as_photo(Image.open(io.BytesIO(file))):
        photo = decode_photo(cell)
        assert (photo.width, photo.height) == (64, 48)
        assert np.array_equal(photo.image, PIXELS)


@pytest.mark.parametrize(("mode", "format"), [("L", "JPEG"), ("CMYK", "JPEG"), ("P", "GIF"), ("LA", "PNG")])
def test_any_mode_becomes_rgb(mode, format):
    image = decode_photo(photo_file(Image.fromarray(PIXELS).convert(mode), format)).image
    assert image.mode == "RGB"
    assert np.mean(image.convert("L")) == pytest.approx(np.mean(Image.fromarray(PIXELS).convert("L")), abs=3)


@given(st.integers(0, len(PNG) // 2), st.binary(max_size=8))
def test_a_corrupt_file_is_stored_and_does_not_decode(length, tail):
    (cell,) = stored(PHOTOS, [PNG[:length] + tail]).contents[:, 0]
    assert decode_photo(cell) is None


def test_too_many_pixels_are_never_decoded(monkeypatch):
    monkeypatch.setattr(photo_cells, "MAX_PHOTO_PIXELS", 48 * 64 - 1)
    assert decode_photo(PNG) is None
    with pytest.raises(ValueError, match="pixels"):
        as_photo(PIXELS)


def test_a_file_names_photos_by_paths_from_its_own_folder(tmp_path):
    (tmp_path / "a.png").write_bytes(PNG)
    schema = Schema(columns=(Column("photo", "image"), Column("at", "time")), time="at")
    rows = {"photo": ["gone.png", BASE64, "a.png"], "at": ["2024-01-03", "2024-01-02", "2024-01-01"]}
    pd.DataFrame(rows).to_csv(tmp_path / "rows.csv", index=False)
    (ordered,) = read_timed_batches(schema, tmp_path / "rows.csv", 10)
    assert Batch.unpack(ordered.batch.pack()).contents[:, 0].tolist() == [PNG, PNG, b""]


def test_embeddings_in_base64_are_vectors_and_keys_are_not():
    vectors, rng = embeddings(50, 0).astype("<f4"), np.random.default_rng(0)
    rows = [{"emb": base64.b64encode(one).decode(), "key": base64.b64encode(rng.bytes(64)).decode()} for one in vectors]
    schema, batch, _ = read_reference(rows)
    assert [column.kind for column in schema.columns] == ["vector", "id"]
    assert np.array_equal(batch.numbers, vectors)
    assert np.array_equal(stored(schema, rows).numbers, vectors)


def test_text_beside_other_columns_is_left_out_until_it_is_asked_for():
    rows = pd.DataFrame({"prompt": prompts(200, 0), "photo": [PNG] * 200, "latency": np.sin(np.arange(200) ** 2)})
    schema, batch, _ = read_reference(rows)
    assert batch.contents is None
    assert [spell(note, "cli") for note in schema.notes] == [
        "To monitor the text in 'prompt', give --type prompt=text.",
        "To monitor the photos in 'photo', give --type photo=image.",
    ]
    assert [one.name for one in read_reference(rows[["prompt"]]).schema.contents] == ["prompt"]
    chats = [{"messages": [{"role": "user", "content": text}]} for text in rows.prompt]
    assert read_reference(chats).batch.contents[:, 0].tolist() == rows.prompt.tolist()


def test_a_wrapped_photo_is_found_under_the_first_key_that_has_a_value(tmp_path):
    assert as_photo({"bytes": None, "path": "a.jpg"}, tmp_path) == tmp_path / "a.jpg"
    assert as_photo({"bytes": None, "path": None}) is None
    with pytest.raises(ValueError, match="is not fetched"):
        as_photo({"bytes": None, "path": "a.jpg"})
    cell = b"a file"
    for _ in range(5000):
        cell = {"url": cell}
    assert as_photo(cell) == b"a file"
