"""A monitor of pixels counts damaged files, and judges the other rows as if they were alone."""

import numpy as np
import pytest

import latentwatch
from latentwatch import detection
from latentwatch.alarms import ScoredWindow
from latentwatch.backtest import join_backtests, replay, replay_batches
from latentwatch.data.schema import Batch
from latentwatch.data.sources import batch_from
from latentwatch.detection.charts import build_chart_data
from support.contents import mixed, photo_file, pixels

FILES = [photo_file(pixels(seed, 8, 8)) for seed in range(1000, 1200)]
DAMAGED = FILES[0][:50]


@pytest.fixture(scope="module")
def reference():
    images = np.stack([pixels(seed, 8, 8) for seed in range(400)])
    return latentwatch.fit(images, window=50, flow="identity", projections=8)


def test_a_stray_file_is_counted_and_changes_nothing_else(reference):
    files = [*FILES[:30], *[photo_file(np.full((8, 8, 3), level, np.uint8)) for level in range(19)]]
    stored = Batch.unpack(batch_from(reference.manifest.schema, [DAMAGED, *files]).pack())
    alone, verdict = reference.test(files), reference.test(stored)
    assert (verdict.rows, verdict.score, verdict.levels) == (50, alone.score, alone.levels)
    assert verdict.summary == f"{alone.summary}; photo: 2% of rows hold a file that cannot be read (usually 0%)"
    assert [one.row - 1 for one in verdict.unusual_rows] == [one.row for one in alone.unusual_rows] != []
    assert replay(reference, mixed(FILES, [DAMAGED], 0.02)).incidents == []


@pytest.mark.parametrize("share", [0.2, 1])
def test_many_damaged_files_page_as_unreadable(reference, share):
    files = mixed(FILES, [DAMAGED], share)
    for result in replay(reference, files), join_backtests(replay_batches(reference, [files])):
        (incident,) = result.incidents
        assert incident.severity == "critical"
        assert incident.summary.startswith(f"photo: {share:.0%} of rows hold a file that cannot be read")
    window = batch_from(reference.manifest.schema, files[:50])
    assert (
        build_chart_data(reference, window, ScoredWindow(window=0, time=0.0, verdict=reference.test(window))).rows == 50
    )


def test_a_damaged_file_fails_the_gate_and_is_left_out_of_a_refit(reference):
    assert (reference.novelty([DAMAGED, FILES[0]]) < 1e-6).tolist() == [True, False]
    rows = batch_from(reference.manifest.schema, [*FILES, *[DAMAGED] * 20])
    assert detection.refit(reference.manifest, rows).manifest.rows == len(FILES)
