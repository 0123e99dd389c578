"""Test the kinds of input, and that a stored reference keeps the statistics that it was fitted with."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import latentwatch
from latentwatch.core.errors import BadReference
from latentwatch.data.reference_files import write_reference
from latentwatch.data.schema import Batch, Column, Schema
from latentwatch.detection.detectors.registry import STATISTICS
from latentwatch.detection.inputs import input_kind
from latentwatch.detection.inputs.registry import INPUT_KINDS
from support import ROOT

MODELS = ROOT / "tests/fixtures/format-1-inputs/models"
TWO_NUMBERS = Schema(columns=(Column("a", "number"), Column("b", "number")))
IMAGES = Schema(columns=(), image=(4, 6, 3), dtype="uint8")


@pytest.mark.parametrize("kind", INPUT_KINDS)
def test_the_default_statistics_are_registered(kind):
    assert set(kind.default_statistics) <= STATISTICS.keys()


@pytest.mark.parametrize(
    ("schema", "segment", "items", "flow_shape"),
    [(TWO_NUMBERS, 1, 9, 2), (TWO_NUMBERS, 4, 2, (1, 4, 2)), (IMAGES, 1, 9, (4, 6, 3))],
)
def test_a_kind_has_one_named_column_for_each_value_that_it_computes(schema, segment, items, flow_shape):
    kind = input_kind(schema, segment)
    batch = kind.to_items(Batch.of_numbers(np.random.default_rng(0).integers(0, 256, (9, schema.width), np.uint8)))
    columns = kind.numeric_columns(batch)
    assert (columns.shape, batch.numbers.shape[1]) == ((items, len(kind.column_names)), kind.width)
    assert np.array_equal(kind.encode(batch, torch.device("cpu"), None)[0], columns)
    assert (kind.flow_shape, kind.picture(batch, 0) is not None) == (flow_shape, schema is IMAGES)


def test_a_segment_is_summarised_with_its_gaps_filled():
    kind = input_kind(TWO_NUMBERS, 4)
    segment = kind.to_items(Batch.of_numbers(np.array([[1, 5], [np.nan, 5], [3, 5], [3, 5]])))
    found = dict(zip(kind.column_names, kind.numeric_columns(segment)[0], strict=True))
    assert [found[f"a {name}"] for name in ("level", "spread", "roughness", "gaps")] == [2, 1, 2 / 3, 0.25]


@pytest.mark.parametrize("name", ["parcels", "tiles", "pump"])
def test_other_default_statistics_do_not_change_a_reference_of_format_1(name, monkeypatch):
    before = latentwatch.load(MODELS / name, "cpu").fitted
    monkeypatch.setattr(type(before.preprocessor.kind), "default_statistics", ("Ddks",))
    after = latentwatch.load(MODELS / name, "cpu").fitted
    assert list(map(type, after.row_statistics)) == list(map(type, before.row_statistics))


def test_a_manifest_decides_the_statistics_and_an_unknown_one_is_named(tmp_path):
    reference = latentwatch.load(MODELS / "parcels", "cpu")
    write_reference(tmp_path, replace(reference.manifest, statistics=("Moments",)), reference.fitted.to_bytes())
    assert latentwatch.load(tmp_path, "cpu").fitted.ensemble.deciding == (STATISTICS["Moments"],)
    write_reference(tmp_path, replace(reference.manifest, statistics=("Later",)), reference.fitted.to_bytes())
    with pytest.raises(BadReference, match=r"'Later'.*upgrade"):
        latentwatch.load(tmp_path, "cpu")
