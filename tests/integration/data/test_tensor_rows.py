"""Images and other tensors read the same in every order of axes, at every scale and from every source."""

import io
import json

import numpy as np
import pytest
import torch
from PIL import Image

from latentwatch.cli.send import _typed_bodies
from latentwatch.core.errors import BadInput
from latentwatch.data.chunked import read_timed_batches
from latentwatch.data.sources import batch_from
from latentwatch.service.ingest import native, open_inference
from latentwatch.service.ingest.request import RawRequest
from latentwatch_client.rows import is_table
from support.fitting import read_reference

RNG = np.random.default_rng(0)
COLOUR = RNG.integers(0, 256, (40, 5, 7, 3), np.uint8)
GREY = COLOUR[..., 0]
LAYOUTS = {
    "colour": (COLOUR, COLOUR),
    "colour first": (COLOUR, COLOUR.transpose(0, 3, 1, 2)),
    "grey": (GREY, GREY),
    "grey first": (GREY, GREY[:, None]),
    "grey last": (GREY, GREY[..., None]),
}


def fitted(rows):
    return read_reference(rows, time=None, order="shuffle", ignore=(), keep=())[:2]


def every_way(rows, folder):
    """Functions from a schema to the batch that it makes of the rows."""

    def requested(body, decoder=native):
        return lambda schema: decoder.decode(RawRequest(body, {})).batch(schema)[0]

    def sent(schema):
        (body,) = _typed_bodies(schema, folder / "rows.npy", {})
        return requested(body.content)(schema)

    np.save(folder / "rows.npy", rows)
    (folder / "rows.jsonl").write_text("\n".join(map(json.dumps, rows.tolist())))
    tensor = {"name": "x", "shape": rows.shape, "datatype": "FP64", "data": rows.ravel().tolist()}
    return [
        *(lambda schema, given=given: batch_from(schema, given) for given in (rows, torch.tensor(rows), rows.tolist())),
        *(lambda schema, name=name: next(read_timed_batches(schema, folder / name, 99)).batch for name in FILES),
        requested((folder / "rows.npy").read_bytes()),
        requested(json.dumps(rows.tolist()).encode()),
        requested(json.dumps({"inputs": [tensor]}).encode(), open_inference),
        sent,
    ]


FILES = "rows.npy", "rows.jsonl"


@pytest.mark.parametrize("scale", [lambda x: x, lambda x: x / np.float32(255), lambda x: x.astype(float)])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_and_scale_gives_the_same_pixels(tmp_path, layout, scale):
    images, given = LAYOUTS[layout]
    schema, batch = fitted(scale(given))
    pixels = images.reshape(40, -1).tolist()
    assert (schema.image, batch.numbers.tolist()) == (images.shape[1:], pixels)
    for rows in given.reshape(40, -1), *(other for same, other in LAYOUTS.values() if same is images):
        for read in every_way(scale(rows[:2]), tmp_path):
            assert read(schema).numbers.tolist() == pixels[:2]
        assert batch_from(schema, scale(rows[0])).numbers.tolist() == pixels[:1]
    assert batch_from(schema, images).numbers.tolist() == pixels


def test_lists_of_images_are_images():
    for rows in COLOUR.tolist(), list(map(Image.fromarray, COLOUR)):
        assert fitted(rows)[1].numbers.tolist() == COLOUR.reshape(40, -1).tolist()


@pytest.mark.parametrize(
    ("reference", "traffic", "message"),
    [
        (COLOUR, COLOUR / 255, "row 0: .*whole number from 0 to 255"),
        (COLOUR / 255, COLOUR * 1.0, "row 0: .*from 0 to 1"),
        (COLOUR, COLOUR.transpose(0, 2, 1, 3), r"shape \(5, 7, 3\), got \(7, 5, 3\)"),
        (COLOUR / 99 - 1, COLOUR.transpose(0, 3, 1, 2) / 99 - 1, r"shape \(5, 7, 3\), got \(3, 5, 7\)"),
    ],
)
def test_another_scale_or_order_of_axes_is_refused(tmp_path, reference, traffic, message):
    schema, _ = fitted(reference)
    for read in every_way(traffic[:2], tmp_path):
        with pytest.raises(BadInput, match=message):
            read(schema)


def test_a_bad_pixel_is_placed_in_the_whole_file(tmp_path):
    np.save(tmp_path / "a.npy", np.where(np.arange(40)[:, None, None] == 33, 300.0, GREY))
    with pytest.raises(BadInput, match="row 33: pixel 0 is 300"):
        list(read_timed_batches(fitted(GREY)[0], tmp_path / "a.npy", 99, chunk_bytes=1000))


@pytest.mark.parametrize(
    "rows",
    [RNG.normal(size=(40, 3, 4, 5)), RNG.random((40, 6, 4)), RNG.integers(0, 5, (40, 6, 4)) / 5, GREY // 2 * 1.0],
)
def test_other_tensors_are_numbers_whether_flat_or_nested(tmp_path, rows):
    schema, _ = fitted(rows)
    assert (schema.image, "uint8" in "".join(schema.notes)) == (None, rows.ndim == 4)
    flat = rows.reshape(40, -1)
    for read in every_way(rows[:2], tmp_path):
        assert read(schema).numbers.tolist() == flat[:2].tolist()
    for one in rows[0], flat[0], flat[:1]:
        assert batch_from(schema, one).numbers.tolist() == flat[:1].tolist()


def test_large_images_are_scaled_as_a_folder_of_them_is(tmp_path):
    images = RNG.integers(0, 256, (40, 60, 50, 3), np.uint8)
    for number, image in enumerate(images):
        Image.fromarray(image).save(tmp_path / f"{number}.bmp")
    (schema, batch), (of_files, expected) = fitted(images.transpose(0, 3, 1, 2)), fitted(tmp_path)
    assert (schema.image, schema.notes) == (of_files.image, of_files.notes)
    np.testing.assert_array_equal(batch.numbers, expected.numbers)
    for shape in (20, 1100, 3), (3, 20, 1100), (20, 20):
        np.save(body := io.BytesIO(), np.full(shape, 5, np.uint8))
        assert native.from_npy(body.getvalue()).batch(of_files)[0].numbers.tolist() == [[5] * 3072]


def test_the_client_takes_three_channels_for_one_image():
    assert [is_table(torch.zeros(shape, dtype=torch.uint8)) for shape in [(3, 8, 8), (3, 3, 8, 8)]] == [False, True]
