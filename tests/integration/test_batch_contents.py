"""Batches that have text and long vectors, with a model's prediction and label beside them."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import latentwatch
from latentwatch.backtest import join_backtests, replay_batches
from latentwatch.data.batch_sample import digest_of, sample_batch
from latentwatch.data.chunked import read_sample
from latentwatch.detection.content.cells import read_photos
from support.contents import GERMAN, embeddings, mixed, photo_file, pixels, prompts
from support.labels import loans


def requests(rows, seed):
    return loans(rows, seed).assign(prompt=prompts(rows, seed), emb=list(embeddings(rows, seed, width=32)))


HEALTHY = requests(2000, seed=1)


@pytest.fixture(scope="module", params=["shuffle", "time"])
def reference(request):
    options = {"types": {"prompt": "text"}, "encoder": "none", "prediction": "score", "label": "late"}
    return latentwatch.fit(requests(2000, 0), order=request.param, flow="whiten", projections=10, **options)


def told(reference, rows):
    return [(one.severity, one.summary) for one in join_backtests(replay_batches(reference, [rows])).incidents]


def test_a_healthy_batch_opens_nothing_even_with_one_empty_text(reference):
    assert told(reference, HEALTHY.assign(prompt=["", *HEALTHY.prompt[1:]])) == []


@pytest.mark.parametrize(
    ("column", "cell", "share", "words"),
    [
        ("prompt", "", 1, "prompt: 100% of rows are empty"),
        ("prompt", "", 0.2, "of rows are empty"),
        ("emb", np.zeros(32), 0.2, "of rows are all zeros"),
        ("emb", None, 0.2, "emb: missing in 0% → "),
    ],
)
def test_unusable_cells_open_one_critical_incident_that_says_so(reference, column, cell, share, words):
    ((severity, summary),) = told(reference, HEALTHY.assign(**{column: mixed(HEALTHY[column], [cell], share)}))
    assert (severity, words in summary) == ("critical", True), summary


@pytest.mark.parametrize("reference", ["shuffle"], indirect=True)
def test_a_few_zero_vectors_are_found_and_a_few_empty_texts_hide_no_other_change(reference):
    ((_, summary),) = told(reference, HEALTHY.assign(emb=mixed(HEALTHY.emb, [np.zeros(32)], 0.02)))
    assert summary.startswith("emb: 2% of rows are all zeros")
    both = told(reference, HEALTHY.assign(prompt=mixed(mixed(HEALTHY.prompt, GERMAN, 0.3), [""], 0.02)))
    assert [sum(words in summary for _, summary in both) for words in ("empty", "another language")] == [1, 1]


def test_a_folder_of_phone_photos_is_judged_with_the_measures_of_its_files(tmp_path):
    small = {"photo": [photo_file(pixels(seed)) for seed in range(200)]}
    options = {"types": {"photo": "image"}, "encoder": "none", "flow": "identity", "projections": 8, "window": 20}
    reference = latentwatch.fit(pd.DataFrame(small), **options)
    (turned := Image.Exif())[0x0112] = 6
    for number in range(20):
        file = photo_file(pixels(number, 240, 320), "JPEG", exif=turned) if number else b"\xff\xd8\xff"
        (tmp_path / f"{number:02}.jpg").write_bytes(file.ljust(3_000_000, b"\0"))  # Decoders ignore the padding.

    sample = read_sample(reference.manifest.schema, tmp_path)
    files = np.array(sorted(tmp_path.iterdir()), object)[sample.positions]
    streamed, batched = read_photos(files, None), read_photos(sample.rows.contents[:, 0], None)
    np.testing.assert_array_equal(batched.measures, streamed.measures)
    assert (len(files), batched.states.tolist()) == (20, streamed.states.tolist())
    assert np.nanmedian(batched.measures[:, -2:], axis=0) == pytest.approx([(240 * 320) ** 0.5, 240 / 320])
    assert digest_of(sample_batch([sample.rows])) == digest_of(sample), "the service samples what `send` has sampled"
    assert any("photo" in summary for _, summary in told(reference, tmp_path))
