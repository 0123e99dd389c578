"""A signal cut into segments, from a file and from a live stream."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import latentwatch
from latentwatch.backtest import replay
from latentwatch.core.errors import BadInput
from latentwatch.service.runtime.harness import LocalService
from support.samples import customers

SEGMENT, WINDOW = 32, 8
ROWS = SEGMENT * WINDOW


def hum(rows, seed, period=10.3):
    """A tone with a wandering phase, and a noisy echo. Another period leaves each column's distribution as it is."""
    rng = np.random.default_rng(seed)
    tone = np.sin(np.cumsum(rng.normal(2 * np.pi / period, 0.1, rows)))
    return pd.DataFrame({"motor": 50 + tone + rng.normal(0, 0.05, rows), "housing": rng.normal(tone / 2, 0.3)})


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    models = tmp_path_factory.mktemp("signals")
    hum(800 * SEGMENT + 5, seed=0).to_csv(models / "hum.csv", index=False)
    latentwatch.fit(models / "hum.csv", window=WINDOW, segment=SEGMENT, flow="whiten").save(models / "hum")
    return models / "hum"


def test_segments_see_a_change_of_pitch_and_leave_a_healthy_signal_alone(folder):
    reference = latentwatch.load(folder)
    healthy = reference.test_many(hum(200 * ROWS, seed=1).to_numpy().reshape(200, ROWS, 2))
    assert sum(verdict.drift for verdict in healthy) <= binom.ppf(0.9999, 200, 0.02)
    verdict = reference.test(hum(ROWS + 7, seed=2, period=8), ids=range(ROWS + 7))
    assert (verdict.drift, verdict.rows, verdict.features[0].name) == (True, ROWS + 7, "motor roughness")
    assert all(one.row % SEGMENT == 0 and one.id == str(one.row) for one in verdict.unusual_rows)
    assert reference.test(hum(2 * SEGMENT - 1, seed=3)).status == "too_small"


def test_gaps_are_named_and_a_click_is_found(folder):
    reference, signal = latentwatch.load(folder), hum(ROWS, seed=4)
    for kept in slice(0), slice(None, None, 2):
        verdict = reference.test(signal.assign(housing=signal.housing[kept]))
        assert verdict.drift
        assert "housing gaps" in verdict.summary
    signal.loc[3 * SEGMENT + 9, "motor"] += 1
    assert reference.novelty(signal).argmin() == 3


def test_a_live_stream_gives_the_verdicts_of_its_file(folder, tmp_path):
    signal = pd.concat([hum(2 * ROWS, seed=5), hum(4 * ROWS, seed=6, period=6)])
    with LocalService(folder.parent, tmp_path) as service:
        for start in range(0, len(signal), 77):  # requests that end anywhere in a segment
            rows = signal[start : start + 77].to_dict("records")
            service.http.post("/v1/monitors/hum/rows", json={"rows": rows}).raise_for_status()
        assert service.settled("hum")["state"] == "alarm"
        served = [window["score"] for window in reversed(service.get("hum", "/windows")["windows"])]
    reference = latentwatch.load(folder)
    assert served == pytest.approx([v.score for v in reference.test_many(np.split(signal.to_numpy(), 6))], abs=0.02)
    assert len(replay(reference, signal).incidents) == 1


@pytest.mark.parametrize(
    ("rows", "segment", "message"),
    [(hum(1000, 0), 100, "40 segments"), (hum(1000, 0), 5000, "8,192 values"), (customers(500, 0), 4, "'plan'")],
)
def test_what_cannot_be_cut_is_refused(rows, segment, message):
    with pytest.raises(BadInput, match=message):
        latentwatch.fit(rows, segment=segment)
