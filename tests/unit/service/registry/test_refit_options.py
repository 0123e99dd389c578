"""A refit that reads columns in another way must read the kept rows as it will read new ones."""

from dataclasses import replace

import numpy as np
import pytest

from latentwatch.core.errors import BadInput
from latentwatch.data.schema import Column, Schema
from latentwatch.data.schema.from_records import batch_from_rows
from latentwatch.service.registry.refit_options import plan_refit, revise_batch
from latentwatch.service.registry.warmup import WarmupOptions

KINDS = {"zip": "number", "heat": "number", "code": "category", "plan": "category", "label": "ignored", "at": "time"}
SCHEMA = Schema(columns=(*map(Column, KINDS, KINDS.values()), Column("emb", "vector", length=2)), time="at")
MANIFEST = replace(WarmupOptions(seed=3, slices=("plan",)).placeholder_manifest(), schema=SCHEMA)
ROWS = [
    {"zip": 10115, "heat": -200, "code": "7", "plan": "a", "emb": [1, -200]},
    {"zip": None, "heat": 1.5, "code": None, "plan": "unknown", "emb": [3, 4]},
]


@pytest.mark.parametrize(
    "given",
    [
        {"ignore": ["HEAT", "label"]},
        {"ignore": ["emb", "code", "plan"]},
        {"ignore": ["zip", "heat", "emb"]},
        {"types": {"zip": "category", "code": "number", "heat": "id"}},
        {"missing": [-200, "plan=unknown"]},
        {"missing": ["zip=10115"], "types": {"zip": "category"}},
    ],
    ids=str,
)
def test_kept_rows_are_read_as_new_rows_will_be(given):
    _, schema = plan_refit(MANIFEST, given)
    revised = revise_batch(batch_from_rows(SCHEMA, ROWS, None)[0], SCHEMA, schema)
    fresh = batch_from_rows(schema, ROWS, None)[0]
    assert schema != SCHEMA
    np.testing.assert_array_equal(revised.numbers, fresh.numbers, strict=True)
    assert revised.categories.tolist() == fresh.categories.tolist()


def test_other_options_stay_unless_their_column_is_left_out():
    kept, schema = plan_refit(MANIFEST, {"window": 64, "time": "at", "keep": ["zip"]})
    assert (kept.window, kept.seed, kept.slices, schema) == (64, 3, ("plan",), SCHEMA)
    assert plan_refit(MANIFEST, {"ignore": ["plan"]})[0].slices == ()
    assert plan_refit(MANIFEST, {"seed": 0})[0].seed == 0, "a default that is given counts too"


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"keep": ["label"]}, "kept rows lack its values"),
        ({"types": {"label": "number"}}, "kept rows lack its values"),
        ({"types": {"emb": "category"}}, "cannot change how"),
        ({"prediction": "heat", "label": "label"}, "have no labels"),
        ({"context": ["label"]}, "kept rows lack its values"),
        ({"time": "heat"}, "cannot change time="),
        ({"ignore": ["haet"]}, "the columns are: zip, heat"),
        ({"ignore": ["zip", "heat", "code", "plan", "emb"]}, "no column is left"),
    ],
    ids=str,
)
def test_what_the_kept_rows_cannot_give_is_refused(given, words):
    with pytest.raises(BadInput, match=words):
        plan_refit(MANIFEST, given)


def test_a_refit_can_name_the_models_output_but_not_change_it():
    assert plan_refit(MANIFEST, {"prediction": "heat"})[0].prediction == ("heat",)
    for given in {"prediction": ["zip"]}, {"types": {"heat": "category"}}, {"ignore": ["heat"]}:
        with pytest.raises(BadInput, match="on a file instead"):
            plan_refit(replace(MANIFEST, prediction=("heat",)), given)


def test_a_category_that_is_no_number_fails_without_quoting_a_row():
    _, schema = plan_refit(MANIFEST, {"types": {"plan": "number"}, "slices": []})
    with pytest.raises(BadInput, match=r"^column 'plan': some of its values are not numbers$"):
        revise_batch(batch_from_rows(SCHEMA, ROWS, None)[0], SCHEMA, schema)
