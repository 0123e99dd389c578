"""Files that are too large to hold: `check` streams them, and `fit` samples them."""

import tracemalloc
from collections import deque

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from latentwatch import backtest
from latentwatch.backtest import replay
from latentwatch.core.errors import BadInput
from latentwatch.data import sampling
from latentwatch.data.chunked import OrderedBatch, read_timed_batches
from latentwatch.data.schema import Column, Schema
from support.fitting import read_reference
from support.samples import WINDOW, autoregressive, broken_customers, customers

TIMED = Schema(
    columns=(Column("at", "time"), Column("x", "number"), Column("tier", "category"), Column("who", "id")), time="at"
)


def ordered(rows):
    rng = np.random.default_rng(0)
    at = 1_700_000_000 + rng.integers(0, rows // 3, rows)
    return pd.DataFrame({"at": at, "x": np.arange(rows), "tier": rng.choice(["a", "b"], rows), "who": "someone"})


def reference_of(rows, **options):
    return read_reference(rows, **{"time": None, "order": "auto", "ignore": (), "keep": (), **options})


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_verdicts_do_not_depend_on_the_format_or_the_chunks(churn, tmp_path, monkeypatch, suffix):
    frame = pd.concat([customers(250, seed=1), broken_customers(500, seed=2)], ignore_index=True)
    path = tmp_path / f"rows.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True, double_precision=15)
    else:
        getattr(frame, f"to_{suffix}")(path, index=False)
    expected = churn.test_many([frame[start : start + WINDOW] for start in range(0, 750, WINDOW)])
    whole = replay(churn, path)
    assert replay(churn, path, chunk_bytes=3000).windows == whole.windows
    monkeypatch.setattr(backtest, "_CHUNK_WINDOWS", 1)
    in_parts = replay(churn, path)
    for result in whole, in_parts:
        assert [w.verdict.score for w in result.windows] == pytest.approx([v.score for v in expected], abs=0.02)
        (incident,) = result.incidents
        assert result.rows_of(incident.unusual_window).ids[0] == frame.request_id[incident.unusual_window * WINDOW]
    assert in_parts.alarms == whole.alarms


def test_an_unsorted_file_comes_in_order_of_time(tmp_path):
    frame = ordered(3000)
    frame.to_csv(tmp_path / "a.csv", index=False)
    stretches = list(read_timed_batches(TIMED, tmp_path / "a.csv", 700, chunk_bytes=5000))
    assert list(map(len, stretches)) == [700] * 4 + [200]
    read, expected = OrderedBatch.join(stretches), frame.sort_values("at", kind="stable")
    assert read.rows.tolist() == read.batch.numbers[:, 0].tolist() == expected.x.tolist()
    assert (read.batch.times.tolist(), read.batch.categories[:, 0].tolist()) == (
        list(expected["at"]),
        list(expected.tier),
    )
    assert set(read.batch.ids) == {"someone"}


def test_a_bad_cell_is_named_by_its_row_in_the_whole_file(tmp_path):
    frame = ordered(3000).astype(object)
    frame.loc[2345, "x"] = "three"
    frame.to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(BadInput, match="row 2345, column 'x'"):
        list(read_timed_batches(TIMED, tmp_path / "a.csv", 700, chunk_bytes=5000))


def test_memory_does_not_grow_with_the_file(tmp_path):
    def peak(rows):
        ordered(rows).to_csv(tmp_path / "a.csv", index=False)
        before, arrow = pa.total_allocated_bytes(), [0]
        tracemalloc.start()
        try:
            stretches = read_timed_batches(TIMED, tmp_path / "a.csv", 500, chunk_bytes=20_000, encoding="utf-8")
            deque((arrow.append(pa.total_allocated_bytes() - before) for _ in stretches), maxlen=0)
            return tracemalloc.get_traced_memory()[1] + max(arrow)
        finally:
            tracemalloc.stop()

    assert peak(60_000) < 1.3 * peak(20_000)


@pytest.fixture
def small_samples(monkeypatch):
    monkeypatch.setattr(sampling, "MAX_VALUES", 6400 * 3)


@pytest.mark.parametrize(("shuffled", "segment"), [(False, 1), (True, 1), (False, 7)])
def test_a_large_file_is_sampled_in_runs_from_all_over(tmp_path, small_samples, shuffled, segment):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame({"at": np.arange(30_000), "n": np.arange(30_000), "x": autoregressive(30_000, rng)[:, 0]})
    frame.iloc[rng.permutation(30_000) if shuffled else slice(None)].to_parquet(tmp_path / "a.parquet", index=False)
    schema, batch, order = reference_of(tmp_path / "a.parquet", time="at", keep="n", segment=segment, chunk_bytes=9999)
    runs = batch.numbers[:, 0].reshape(sampling.RUNS, -1)
    assert (np.diff(runs) == 1).all()
    assert (runs[:, 0] % segment == 0).all()
    assert runs.shape[1] == 100 // segment * segment
    assert np.abs(runs.mean(1) - np.linspace(234, 29_766, sampling.RUNS)).max() < 234
    assert order.kind == "time"
    assert schema.notes == (f"Sampled {runs.size:,} of 30,000 rows, in 64 contiguous runs spread over the whole file.",)


def test_the_sample_of_a_sorted_file_has_no_gaps(tmp_path, small_samples):
    values = np.random.default_rng(2).normal(size=(60_000, 3))
    np.save(tmp_path / "a.npy", values[values[:, 0].argsort()])
    _, batch, order = reference_of(tmp_path / "a.npy")
    assert order.kind == "shuffle"
    assert np.diff(np.searchsorted(np.sort(values[:, 0]), batch.numbers[:, 0])).max() < 2 * 60_000 / 6400 + 1
    assert len(reference_of(values)[1]) == 60_000, "rows that are in memory already are all used"


def test_the_options_of_fit_apply_to_a_later_file_only_if_it_is_ambiguous(tmp_path):
    def save(amount, days):
        (tmp_path / "a.csv").write_text("day;x\n" + "".join(f"{day:02}/03/2024;{amount}\n" for day in days))
        return tmp_path / "a.csv"

    schema, *_ = reference_of(save("1.234", [*range(1, 11)] * 4), time="day", decimal="comma", dates="day-first")
    (ambiguous,) = read_timed_batches(schema, save("2.500", [1, 2]), 9)
    assert (ambiguous.batch.numbers[0, 0], np.diff(ambiguous.batch.times)) == (2500, 86400)
    (plain,) = read_timed_batches(schema, save("2.5", [1, 2]), 9, dates="month-first")
    assert (plain.batch.numbers[0, 0], np.diff(plain.batch.times)) == (2.5, 31 * 86400)
