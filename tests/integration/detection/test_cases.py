"""Inputs that have broken other drift monitors, where no test elsewhere has them."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import latentwatch
from latentwatch.core.errors import BadInput
from latentwatch.data.readers.csv.reader import rows_from_text
from latentwatch.data.schema.from_records import batch_from_rows
from latentwatch.data.sources import batch_from
from latentwatch.detection.preprocessing.category_codes import MAX_COMMON


def visits(rows, seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "score": rng.normal(size=rows),
            "calls": 3,
            "store": [f"{code:04}" for code in rng.integers(0, 800, rows)],
            "tier": rng.choice(["gold", "2", "1"], rows),
        }
    )


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    visits(2000, seed=0).to_csv(path := tmp_path_factory.mktemp("cases") / "visits.csv", index=False)
    return latentwatch.fit(path, window=200, flow="whiten")


def test_a_null_cell_does_not_hide_a_moved_column(reference):
    window = visits(200, seed=1)
    window["score"] += 2
    window.loc[17, "score"] = None
    verdict = reference.test(window)
    assert (verdict.drift, verdict.features[0].name) == (True, "score")


def test_hundreds_of_codes_stay_one_categorical_column(reference):
    manifest = reference.manifest
    vocabulary = manifest.vocabularies[manifest.schema.categorical.index("store")]
    assert len(vocabulary.common) == MAX_COMMON < len(vocabulary.rare)
    assert {len(code) for code in vocabulary.common + vocabulary.rare} == {4}
    healthy, renumbered = visits(200, seed=2), visits(200, seed=2).assign(store=lambda f: "9" + f.store)
    assert reference.test(healthy).p_value > 1e-3
    verdict = reference.test(renumbered)
    assert (verdict.drift, verdict.features[0].name) == (True, "store")
    assert {feature.name for feature in verdict.features} <= set(healthy), "each feature is a metric series"


def test_one_rule_of_equality_holds_in_every_format(reference, tmp_path):
    rows = [{"score": 0, "calls": 3, "store": "0042", "tier": tier} for tier in ("gold", 2, "2", 2.0, True)]
    frame, schema = pd.DataFrame(rows), reference.manifest.schema
    frame.to_csv(tmp_path / "a.csv", index=False)
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    frame.astype({"tier": str}).to_parquet(tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    for form in rows, frame, rows_from_text((tmp_path / "a.csv").read_bytes(), schema)[1], *tmp_path.iterdir():
        assert batch_from(schema, form).categories.tolist() == [["0042", t] for t in ("gold", "2", "2", "2", "1")]


def test_a_whole_number_may_come_as_a_float_but_not_as_a_word(reference):
    window = visits(200, seed=3)
    assert (
        reference.test(window.assign(calls=3.0)) == reference.test(window.assign(calls="3")) == reference.test(window)
    )
    with pytest.raises(BadInput, match="row 0, column 'calls': expected a number, got 'three'"):
        batch_from_rows(reference.manifest.schema, window.assign(calls="three").to_dict("records"))


def test_a_large_reference_and_window_work_in_bounded_memory():
    script = """
import resource, numpy as np, latentwatch
rng = np.random.default_rng(0)
reference = latentwatch.fit(rng.normal(size=(200_000, 32)), flow="whiten", projections=20, device="cpu")
healthy, moved = (reference.test(rng.normal(np.eye(32)[5] * shift, size=(50_000, 32))) for shift in (0, 0.1))
print(healthy.p_value, moved.p_value, moved.features[0].name, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""
    # Through a shell that forks, or the peak would start from this process's own.
    command = "sh", "-c", '"$@"; exit', "sh", sys.executable, "-c", script
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    healthy, moved, culprit, peak = output.split()
    assert float(moved) < 1e-3 < float(healthy)
    assert culprit == "x5"
    # The distances between all rows and the window's would take 40 GB.
    assert int(peak) * (1 if sys.platform == "darwin" else 1024) < 2.5e9
