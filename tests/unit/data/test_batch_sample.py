"""A batch's sample depends on its rows alone, and keeps their shares."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings

from latentwatch.core.errors import BadInput
from latentwatch.data import batch_sample
from latentwatch.data.batch_sample import digest_of, sample_batch
from latentwatch.data.schema import Batch
from latentwatch.data.sorted_columns import OrderCheck
from latentwatch.data.sources import batch_from
from support.samples import customers, draw, kinds, seeds


def in_chunks(rows, size):
    return (rows[start : start + size] for start in range(0, len(rows), size))


@pytest.fixture(autouse=True, scope="module")
def small_samples():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(batch_sample, "SAMPLE_ROWS", 200)
        yield


@given(seeds, kinds)
@settings(max_examples=25)
def test_the_sample_is_the_same_in_any_order_and_when_it_is_sampled_again(seed, kind):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 2000))
    numbers = np.where(rng.random((count, 2)) < 0.1, np.nan, draw(rng, kind, (count, 2)))
    rows = Batch(numbers, rng.choice(np.array(["a", "é", None], object), (count, 1)))
    sample = sample_batch([rows])
    assert sample.total == count
    assert len(set(sample.positions)) == (count if count <= 250 else 200)
    assert sample.rows.pack() == rows[sample.positions].pack()
    shuffled = sample_batch(in_chunks(rows[rng.permutation(count)], int(rng.integers(20, 300))))
    assert digest_of(shuffled) == digest_of(sample) != digest_of(sample_batch([Batch.join([rows, rows[:1]])]))
    for other in shuffled, sample_batch([sample.rows]):
        np.testing.assert_array_equal(other.rows.numbers, sample.rows.numbers)
        assert other.rows.categories.tolist() == sample.rows.categories.tolist()


def test_missing_cells_and_repeated_rows_keep_their_shares_to_one_row():
    numbers = np.random.default_rng(0).normal(size=(20_000, 2))
    numbers[3000:4000, 0], numbers[10_000:16_000] = np.nan, 7
    sample = sample_batch(in_chunks(Batch.of_numbers(numbers), 999)).rows.numbers
    assert np.isnan(sample[:, 0]).sum() == pytest.approx(10, abs=1)
    assert (sample[:, 1] == 7).sum() == pytest.approx(60, abs=1)


def test_long_cells_make_the_sample_smaller(monkeypatch):
    monkeypatch.setattr(batch_sample, "SAMPLE_BYTES", 50_000)
    rows = Batch(np.empty((500, 0)), np.array([[f"{row:1000}"] for row in range(500)], object))
    assert 45 <= len(sample_batch([rows]).rows) <= 50


def test_a_signal_is_sampled_in_whole_segments():
    sample = sample_batch(in_chunks(Batch.of_numbers(np.arange(8003.0)[:, None]), 800), segment=8)
    segments = sample.rows.numbers.reshape(200, 8)
    assert (segments == segments[:, :1] // 8 * 8 + np.arange(8)).all()
    with pytest.raises(BadInput, match="at least 8 rows"):
        sample_batch([Batch.of_numbers(np.zeros((5, 1)))], segment=8)


def test_memory_does_not_grow_with_the_batch(monkeypatch):
    monkeypatch.setattr(batch_sample, "_SPOOLED_BYTES", 1000)
    rng = np.random.default_rng(0)
    tracemalloc.start()
    sample_batch(Batch.of_numbers(rng.normal(size=(500, 10))) for _ in range(100))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6, "the rows alone take 4 MB"


@pytest.mark.parametrize(
    ("arrange", "column"),
    [
        (lambda f: f, None),
        (lambda f: pd.concat([f[:5000], f[5000:].assign(age=f.age * 12)]), None),
        (lambda f: f.sort_values("score", ascending=False), "score"),
        (lambda f: f.sort_values("plan"), "plan"),
        (lambda f: f.iloc[np.argsort(f.age + np.random.default_rng(0).normal(0, 15, len(f)))], "age"),
    ],
)
def test_a_sorted_file_is_noticed_and_a_fault_that_begins_midway_is_not(churn, arrange, column):
    check = OrderCheck(churn.manifest.schema)
    for chunk in in_chunks(batch_from(churn.manifest.schema, arrange(customers(10_000, seed=1))), 777):
        check.add(chunk)
    assert check.column() == column


def photos(folder, count, size):
    paths = [folder / f"{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(np.random.default_rng(number).bytes(size))
    return Batch(np.empty((count, 0)), np.empty((count, 0), object), contents=np.array(paths, object)[:, None])


def test_a_folder_of_photos_is_sampled_without_holding_its_files(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_sample, "_SPOOLED_BYTES", 1000)
    monkeypatch.setattr(batch_sample, "SAMPLE_BYTES", 500_000)
    rows = photos(tmp_path, 400, 10_000)
    tracemalloc.start()
    sample = sample_batch([rows])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e6, "the files alone take 4 MB"
    assert sample.rows.pack() == rows[sample.positions].pack()
    assert digest_of(sample) == digest_of(sample_batch([Batch.unpack(rows.pack())]))


def test_rows_that_are_too_large_for_a_useful_sample_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(batch_sample, "SAMPLE_BYTES", 50_000)
    rows = photos(tmp_path, 40, 10_000)
    with pytest.raises(BadInput, match="would hold only 3 of them"):
        sample_batch([rows])
    assert len(sample_batch([rows[:3]]).rows) == 3
