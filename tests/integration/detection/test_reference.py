"""Fitting, testing, saving and loading."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from scipy.stats import binom, ks_2samp

import latentwatch
from latentwatch.core.errors import BadInput, BadReference
from latentwatch.detection.calibration import null_tables
from latentwatch.fit_options import DETECTOR_NAMES
from latentwatch.flows import FLOWS
from support.samples import DEVICES, WINDOW, broken_customers, customers, needs_cuda


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("detector", "flow", "width"),
    [
        *((detector, "whiten", 7) for detector in DETECTOR_NAMES),
        *((detector, "identity", 1) for detector in ("auto", "god2ks", "god1js", "klod", "tytest", "vdks", "rdks")),
        *(("auto" if flow == "realnvp" else "god2ks", flow, 3) for flow in FLOWS if FLOWS[flow].schedule),
    ],
)
def test_detector_contract(detector, flow, width, device, tmp_path, brief_training):
    rng = np.random.default_rng(11)
    reference = latentwatch.fit(
        rng.normal(size=(1500, width)), window=64, detector=detector, flow=flow, projections=20, device=device
    )
    windows = [rng.normal(mean, size=(rows, width)) for mean, rows in [(0, 64), (3, 64), (0, 9), (0, 64), (3, 3000)]]
    # Sizes between those that are calibrated, and beyond them. The bank is shared, so the windows are not independent.
    healthy = reference.test_many([rng.normal(size=(rows, width)) for rows in [24, 45, 180] * 40 + [5000] * 3])
    assert sum(verdict.drift for verdict in healthy) <= binom.ppf(0.9999, len(healthy), 0.02)
    verdicts = reference.test_many(windows)
    assert [verdict.rows for verdict in verdicts] == [64, 64, 9, 64, 3000]
    assert verdicts[1].drift
    assert verdicts[4].drift
    assert verdicts[1].score > verdicts[0].score
    assert all(v.drift == (v.p_value <= 0.01) and 0 < v.p_value <= 1 for v in verdicts)

    reference.save(tmp_path)
    reloaded = latentwatch.load(tmp_path, device)
    assert reloaded.test_many(windows) == verdicts
    # Alone or in a batch, only float32 rounding may differ, which can move a rank by one place.
    assert [reloaded.test(window).score for window in windows] == pytest.approx([v.score for v in verdicts], abs=0.02)


@needs_cuda
def test_a_reference_gives_the_same_scores_on_either_device(models):
    windows = [customers(WINDOW, seed=1), broken_customers(WINDOW, seed=2)]
    on_cpu, on_gpu = (
        [v.score for v in latentwatch.load(models / "churn", d).test_many(windows)] for d in ("cpu", "cuda")
    )
    assert on_gpu == pytest.approx(on_cpu, abs=0.05)


@pytest.mark.parametrize("detector", ["god2ks", "ddks"])
def test_plain_detectors_compute_their_statistic_exactly_under_ties(detector, monkeypatch):
    rng = np.random.default_rng(1)
    bank, windows = (rng.integers(0, 3, shape).astype(float) for shape in [(500, 3), (7, 37, 3)])
    reference = latentwatch.fit(bank, detector=detector, flow="identity", projections=20, device="cpu")
    assert reference.manifest.bank_rows == 500
    seen, judge = [], null_tables.Calibration.calibrate
    monkeypatch.setattr(
        null_tables.Calibration, "calibrate", lambda self, *args: seen.append(args[0]) or judge(self, *args)
    )
    reference.test_many(windows)
    statistics = (seen[0].values[:, 0] * np.sqrt(1 / 37 + 1 / 500) - 1 / (3 * 37)) / 2
    for statistic, window in zip(statistics, windows, strict=True):
        if detector == "ddks":
            expected = latentwatch.stats.ddks(bank, window, permutations=0).statistic
        else:
            axes = reference.fitted.tensors()["God2ks/directions"].numpy() / bank.std(0)
            expected = np.mean([ks_2samp((bank * w).sum(1), (window * w).sum(1)).statistic for w in axes])
        assert statistic == pytest.approx(expected, abs=1e-6)


def test_a_seed_fixes_the_reference():
    rows = customers(300, seed=1)
    first, again, other = (latentwatch.fit(rows, seed=seed, device="cpu").manifest.version for seed in (0, 0, 1))
    assert first == again != other


def test_the_score_keeps_growing_past_the_floor_of_the_p_value(churn):
    rows = customers(WINDOW, seed=1)
    verdicts = churn.test_many([rows.assign(score=rows.score + shift) for shift in (1e2, 1e4, 1e6)])
    assert len({verdict.p_value for verdict in verdicts}) == 1
    assert verdicts[0].score < verdicts[1].score < verdicts[2].score


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e308, -1e308, 5e-324])
def test_extreme_values_give_a_finite_verdict(churn, value):
    verdict = churn.test(customers(WINDOW, seed=1).assign(height=value))
    assert verdict.drift
    assert verdict.features[0].name == "height"
    assert np.isfinite([verdict.score, verdict.effect, verdict.evidence, *(f.score for f in verdict.features)]).all()


def test_one_row_is_too_small_to_judge_and_two_are_not(churn):
    one, two = churn.test_many([broken_customers(rows, seed=1) for rows in (1, 2)])
    assert (one.status, one.drift, two.status, two.drift) == ("too_small", False, "judged", True)


def test_no_nan_is_stored(tmp_path):
    rows = customers(200, seed=1)
    rows.loc[5, ["age", "plan"]] = None
    latentwatch.fit(rows).save(tmp_path)
    (tensors,) = tmp_path.glob("*.safetensors")
    unknown_is_nan = "Symptoms", "BatchNull"  # These mark what is unknown with NaN, and their readers expect that.
    arrays = [one for key, one in safetensors.numpy.load_file(tensors).items() if not key.startswith(unknown_is_nan)]
    assert all(np.isfinite(array).all() for array in arrays)


@pytest.mark.parametrize("shape", [(8, 8), (6, 6, 3)])
def test_images(shape, brief_training):
    rng = np.random.default_rng(2)
    reference = latentwatch.fit(rng.integers(0, 200, (600, *shape), np.uint8), window=32)
    brighter = rng.integers(40, 240, (32, *shape), np.uint8)
    assert reference.test(brighter).summary.startswith("brightness: median")
    with pytest.raises(BadInput, match="whole number from 0 to 255"):
        reference.test(brighter / 255)
    with pytest.raises(BadInput, match="shape"):
        reference.test(brighter[:, 1:])


def test_a_table_of_categories_alone():
    rng = np.random.default_rng(3)
    rows = pd.DataFrame({"a": rng.choice(["x", "y"], 1200), "b": rng.choice(["u", "v", "w"], 1200)})
    reference = latentwatch.fit(rows[:1000], window=200)
    assert reference.test(rows[1000:]).p_value > 1e-3
    assert reference.test(rows[1000:].assign(b="u")).features[0].name == "b"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 1}, "window"),
        ({"alpha": 0}, "alpha"),
        ({"detector": "mmd"}, "one of auto, ddks, "),
        ({"flow": "maf"}, "flow"),
        ({"device": "tpu"}, "device"),
        ({"ignore": ["nope"]}, "ignore= names 'nope'"),
        ({"time": "plan"}, "as a time"),
        ({"false_alarm_every": "often"}, "false_alarm_every="),
        ({"rows": np.zeros((10, 2))}, "at least 40 rows"),
        ({"rows": np.arange(100)}, "no column is left"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(BadInput, match=message):
        latentwatch.fit(**{"rows": customers(100, seed=1), **options})


def test_damaged_and_future_references_are_refused(models, tmp_path):
    folder = shutil.copytree(models / "churn", tmp_path / "churn")
    (tensors,) = folder.glob("*.safetensors")
    tensors.write_bytes(tensors.read_bytes()[:-1] + b"x")
    with pytest.raises(BadReference, match="checksum"):
        latentwatch.load(folder)
    (folder / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(BadReference, match="format version 99"):
        latentwatch.load(folder)


def test_saving_again_replaces_the_reference(models, tmp_path):
    folder = shutil.copytree(models / "churn", tmp_path / "churn")
    other = latentwatch.fit(np.random.default_rng(4).normal(size=(100, 2)), detector="god2ks")
    other.save(folder)
    assert replace(latentwatch.load(folder).manifest, tensors_file="", tensors_sha256="") == other.manifest
    assert len(list(folder.iterdir())) == 2
