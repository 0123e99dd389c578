"""The join of labels and predictions, step by step, on a real Redis."""

import asyncio
import json
import math
from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pytest

from latentwatch.alarms.performance import PerformanceState
from latentwatch.backtest import replay
from latentwatch.core.errors import BacklogFull
from latentwatch.data.label_ids import hash_ids
from latentwatch.service.scorer import labels as joiner
from latentwatch.service.scorer import prediction_table, predictions
from latentwatch.service.scorer.monitor import Scorer
from latentwatch.service.scorer.prediction_table import ENTRY, Retention, TableLayout, bucket_of, ranks_of
from latentwatch.service.store import Store, label_work, labels
from latentwatch.service.store.connection import key
from latentwatch.service.store.deployments import Deployment
from latentwatch.service.store.label_work import LabelQueue, OutOfDate
from latentwatch.service.store.labels import read_quality_history
from latentwatch.service.store.monitor import Position, PositionMoved
from latentwatch.service.store.work import WorkQueue
from support.labels import BUDGET, WINDOW, Stepped, loan_reference, loans
from support.servers import plain_redis
from support.serving import cheap_reference


@pytest.fixture(scope="module")
def reference():
    return loan_reference()


@pytest.fixture
def run(redis_url, reference, tmp_path):
    async def with_monitor(scenario, url, reference, settings):
        store = Store(url)
        try:
            await scenario(Stepped(store, url, tmp_path, reference, **settings))
        finally:
            await store.close()

    return lambda scenario, url=redis_url, reference=reference, **settings: asyncio.run(
        with_monitor(scenario, url, reference, settings)
    )


@pytest.fixture
def clock(monkeypatch):
    """Its one item is added to the time that the join reads from Redis."""
    read, ahead = LabelQueue.read, [0.0]

    async def later(self):
        return replace(step := await read(self), time=step.time + ahead[0])

    monkeypatch.setattr(LabelQueue, "read", later)
    return ahead


async def table_of(one):
    fields = await one.store.redis.hgetall(key(one.name, "predictions"))
    entries = np.frombuffer(b"".join(value for name, value in fields.items() if name.isdigit()), ENTRY)
    rule = msgspec.msgpack.decode(fields[b"rule"], type=PerformanceState)
    return entries, rule.rows


async def serve(one, reference):
    await one.monitor.submit(deployment := Deployment(kind="publish"))
    assert await one.monitor.activate(reference.manifest, deployment)
    one.reference = reference


@pytest.mark.parametrize("seed", range(2))
def test_any_order_of_requests_and_steps_gives_what_a_dictionary_gives(run, monkeypatch, seed):
    """Ids are used again, so a label that is applied too early or too late goes to the wrong row."""
    for module in labels, label_work, predictions:
        monkeypatch.setattr(module, "CHUNK_ROWS", 16)
    monkeypatch.setattr(prediction_table, "_BUCKETS_AT_ONCE", 3)
    rng, latest, truth, early, count = np.random.default_rng(seed), {}, {}, {}, Counter()

    async def send_rows(one, size):
        frame = loans(size, int(rng.integers(1 << 30))).assign(loan_id=rng.integers(300, size=size).astype(str))
        await one.rows(frame)
        for name in frame["loan_id"]:
            latest[name] = count["rows"]
            if name in early:
                truth[count["rows"]] = early.pop(name)
            count["rows"] += 1

    async def scenario(one):
        await send_rows(one, 1)
        for action in rng.choice(["rows", "labels", "score", "step"], 120):
            size = int(rng.integers(1, 60))
            if action == "rows":
                await send_rows(one, size)
            elif action == "labels":
                frame = pd.DataFrame({"loan_id": rng.integers(320, size=size).astype(str)})
                await one.labels(frame := frame.assign(late=rng.choice(["no", "yes"], size)))
                for name, late in frame.to_numpy():
                    known, place = (truth, latest[name]) if name in latest else (early, name)
                    count["repeated"] += known.get(place) == late
                    count["corrected"] += known.get(place, late) != late
                    known[place] = late
            elif action == "score":
                await one.scorer.run_time_slice(one.reference.manifest.version, 10)
            else:
                await one.joiner.step(one.reference, BUDGET)
        await send_rows(one, WINDOW - count["rows"] % WINDOW)
        status = await one.settle()
        entries, labelled = await table_of(one)
        assert sorted(zip(labelled["row"].tolist(), labelled["label"].tolist(), strict=True)) == sorted(
            (row, late == "yes") for row, late in truth.items()
        )
        assert (status.matched, status.unmatched, status.queued) == (len(truth), len(early), 0)
        assert (status.repeated, status.corrected) == (count["repeated"], count["corrected"])
        assert (status.kept_predictions, len(entries)) == (len(latest), len(latest) + len(early))
        assert min(len(truth), len(early), count["repeated"], count["corrected"]) > 0

    run(scenario)


def test_a_drop_opens_the_incident_that_check_opens_though_no_row_follows_the_labels(run, reference):
    frame = pd.concat([loans(1000, 1), loans(1500, 2, wrong=0.4), loans(3000, 3)], ignore_index=True)
    (expected,) = [one for one in replay(reference, frame).incidents if one.kind == "performance"]

    async def scenario(one):
        await one.rows(frame)
        await one.settle()
        await one.labels(frame[:2500])
        await one.join()
        state = await one.monitor.snapshot()
        (incident,) = state.open_incidents
        fields = "kind", "severity", "summary", "began_window", "rows", "performance"
        assert [getattr(incident, name) for name in fields] == [getattr(expected, name) for name in fields]
        assert ([event.id for event in state.open_events(one.name)], state.events) == ([incident.id], 1)
        assert state.labels.measured.performance["accuracy"].estimate == pytest.approx(
            ((frame["score"] >= 0.5) == (frame["late"] == "yes"))[:2500].mean()
        )
        await one.rows(loans(WINDOW, 4))
        await one.score()
        assert json.loads((await one.monitor.windows(1))[0])["alarm"]

        await one.labels(frame[2500:])
        await one.join()
        (stored,) = map(json.loads, await one.monitor.incidents(9))
        assert (stored["id"], stored["ending"], expected.ending) == (incident.id, "recovered", "recovered")
        state = await one.monitor.snapshot()
        assert (state.open_incidents, state.incidents, state.events) == ([], 1, 2)
        newer, older = map(json.loads, await read_quality_history(one.store, one.name, 9))
        assert (older["last_window"], newer["last_window"]) == (24, 54)

    run(scenario)


def test_a_step_counts_once_if_two_scorers_take_it_or_one_dies_before_its_commit(run, monkeypatch):
    async def scenario(one):
        await one.rows(frame := loans(300, 1))
        await one.settle()
        for _ in range(2):
            await one.labels(frame, request_key="once")
        commit, unsent = LabelQueue.commit, []

        async def pause(*call):
            unsent.append(call)

        with monkeypatch.context() as paused:
            paused.setattr(LabelQueue, "commit", pause)
            await one.joiner.step(one.reference, BUDGET)
        assert (await one.join()).matched == 300
        await one.labels(frame[:7])
        with pytest.raises(OutOfDate):
            await commit(*unsent[0])
        status = await one.join()
        assert (status.received, status.matched, status.repeated, len((await table_of(one))[1])) == (307, 300, 7, 300)

    run(scenario)


def test_rows_that_another_scorer_tested_get_their_labels(run):
    async def scenario(one):
        await one.rows(frame := loans(3 * WINDOW, 1))
        slow = WorkQueue(one.store, one.name, one.config.queue)
        lease = await slow.claim(1)
        await Scorer(one.store, one.name, one.config).run_time_slice(one.reference.manifest.version, 10)
        await slow.release(lease)
        await one.labels(frame)
        assert (await one.settle()).matched == len(frame)

    run(scenario)


def test_labels_and_a_position_are_stored_together(run, monkeypatch):
    async def scenario(one):
        frame = loans(5, 1)
        await one.labels(frame, position=Position("offset:0", "", "5"))
        with pytest.raises(PositionMoved):
            await one.labels(frame, position=Position("offset:0", "", "5"))
        monkeypatch.setattr(labels, "MOST_QUEUED", 5)
        with pytest.raises(BacklogFull):
            await one.labels(frame, position=Position("offset:0", "5", "10"))
        await one.join()
        await one.labels(frame, position=Position("offset:0", "5", "10"))
        assert (await one.join()).received == 10

    run(scenario)


def test_beyond_the_cap_the_sample_depends_only_on_the_ids(run):
    frame = loans(10_000, 1)

    async def scenario(one):
        for start in range(0, len(frame), 2000):
            await one.rows(frame[start : start + 2000])
            assert (await one.settle()).kept_predictions <= 2000
        await one.labels(frame)
        await one.labels(strangers := loans(500, 2))
        status, (entries, _) = await one.join(), await table_of(one)
        ids, share = hash_ids(frame["loan_id"]), status.sample_share
        assert set(entries["id"][entries["row"] >= 0]) == set(ids[ranks_of(ids) < share])
        assert status.matched == status.kept_predictions > 1400
        assert status.unmatched == (ranks_of(hash_ids(strangers["loan_id"])) < share).sum()
        assert status.sampled_out == 10_500 - status.matched - status.unmatched

    run(scenario, keep_predictions=2000)


def test_labels_without_rows_push_out_no_prediction(run):
    async def scenario(one):
        await one.rows(frame := loans(1000, 1))
        await one.labels(loans(5000, 2))
        await one.labels(frame)
        status, (entries, _) = await one.settle(), await table_of(one)
        assert (status.unmatched, status.matched, len(entries)) == (5000, 1000, 1250)

    run(scenario, keep_predictions=1000)


def test_the_labels_of_rows_outside_the_sample_of_a_batch_are_not_called_unmatched(run):
    async def scenario(one):
        await one.rows((frame := loans(900, 1))[:300], batch_rows=900)
        await one.labels(frame)
        status = await one.settle()
        assert (status.matched, status.sampled_out, status.unmatched) == (300, 600, 0)

    run(scenario)


def test_predictions_expire_after_the_retention_and_early_labels_after_a_day(run, clock):
    async def scenario(one):
        await one.rows(frame := loans(400, 1))
        await one.labels(loans(50, 2))
        await one.settle()
        clock[0] = 29.9 * 86_400
        await one.labels(frame[:100])
        assert ((await one.join()).matched, len((await table_of(one))[0])) == (100, 400)
        clock[0] = 30.1 * 86_400
        await one.labels(frame[100:200])
        status, (entries, _) = await one.join(), await table_of(one)
        assert (status.matched, status.unmatched, status.kept_predictions, len(entries)) == (100, 150, 0, 100)

    run(scenario)


def test_a_burst_is_thinned_and_the_days_around_it_are_not():
    layout, retention = TableLayout(), Retention(10_000, 100)
    for time, rows in enumerate([50, 50, 1_000_000, 50, 50]):
        period = layout.period_at(time, retention)
        period.rows = round(rows * period.share)
        layout.sweep(retention, time)
        period.rows = round(rows * period.share)
    assert [period.rows for period in layout.periods] == [50, 50, 7900, 0, round(50 * 0.0079 * 80)]
    assert layout.period_at(5, retention).share == 1


def test_one_more_bucket_takes_entries_from_one_other():
    ids = hash_ids(map(str, range(5000)))
    for buckets in range(1, 70):
        before, after = bucket_of(ids, buckets), bucket_of(ids, buckets + 1)
        assert (set(after[before != after]), len(set(before[before != after]))) == ({buckets}, 1)


def test_predictions_stay_within_the_share_of_memory_and_under_100_bytes_each(run, tmp_path):
    async def scenario(one):
        for seed in range(8):
            await one.rows(loans(4000, seed))
            status = await one.settle()
        size = await one.store.redis.memory_usage(key(one.name, "predictions"), samples=0)
        assert (status.sample_share < 1, status.kept_predictions > 5000) == (True, True)
        assert size < min(100 * status.kept_predictions, (6 << 20) / 4)

    with plain_redis(tmp_path / "redis", "--maxmemory", "6mb") as (port, _, _):
        run(scenario, f"redis://127.0.0.1:{port}")


def test_a_short_lack_of_memory_erases_no_prediction():
    layout, wanted = TableLayout(), Retention(10**6, 100)
    layout.period_at(0, wanted).rows = 50_000
    assert layout.within_memory(wanted, (1 << 30, 1 << 32)).rows == 10**6
    assert layout.within_memory(wanted, (0, 1 << 32)).rows == 50_000


@pytest.mark.parametrize("ending", ["replaced", "no labels", "removed"])
def test_predictions_and_incidents_end_with_their_model(run, ending):
    async def scenario(one):
        await one.rows(frame := loans(1000, 1, wrong=0.8))
        await one.labels(frame[:900])
        await one.settle()
        assert (await one.monitor.snapshot()).performance_incidents
        await one.labels(frame[900:])
        if ending == "removed":
            await one.joiner.clean_up()
        else:
            await serve(one, loan_reference(9) if ending == "replaced" else cheap_reference(loans(300, 9)))
            await one.join()
        state, stored = await one.monitor.snapshot(), map(json.loads, await one.monitor.incidents(9))
        endings = [incident["ending"] for incident in stored if incident["kind"] == "performance"]
        assert (endings, state.performance_incidents) == (["removed" if ending == "removed" else "replaced"], ())
        expected = (1000, 0) if ending == "removed" else (0, 100)
        assert (state.labels.kept_predictions, state.labels.outcomes.unmatched) == expected
        assert (state.join_due == 0) == (ending == "no labels")
        await one.monitor.remove()
        assert await one.store.redis.keys(f"*{one.name}*") == []

    run(scenario)


def test_a_failing_join_holds_up_no_verdict(run, monkeypatch, caplog):
    async def scenario(one):
        monkeypatch.setattr(joiner, "join", lambda *_, **__: math.log(0))
        await one.rows(loans(WINDOW, 1))
        await one.score()
        assert not await one.scorer.join_labels(one.reference.manifest.version, 1)
        await one.rows(loans(WINDOW, 2))
        await one.score()
        assert ((await one.monitor.snapshot()).scored, "cannot join labels" in caplog.text) == (2, True)

    run(scenario)


def test_a_monitor_without_labels_stores_nothing_for_them(run):
    async def scenario(one):
        await one.rows(loans(300, 1))
        await one.score()
        state, redis = await one.monitor.snapshot(), one.store.redis
        assert (state.scored, state.join_due) == (15, 0)
        assert await redis.keys(f"*{one.name}*prediction*") == []

    run(scenario, reference=cheap_reference(loans(300, 0)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("kind", ["regression", "multiclass"])
def test_numbers_and_several_classes_are_measured_and_an_odd_label_breaks_no_status(run, kind):
    def rows(count, seed):
        frame, noise = loans(count, seed), np.random.default_rng(seed + 99).normal(size=count)
        if kind == "regression":
            return frame.assign(score=10 * frame["score"], late=10 * frame["score"] + noise)
        names, edges = np.array(["low", "mid", "high"]), [-0.5, 0.5]
        truth = names[np.digitize(frame["debt"] + noise / 4, edges)]
        return frame.assign(score=names[np.digitize(frame["debt"], edges)], late=truth)

    async def scenario(one):
        await one.rows(frame := rows(600, 1))
        await one.labels(frame[:500])
        await one.settle()
        score, late = frame["score"][:500], frame["late"][:500]
        metric, value = (
            ("mae", (score - late).abs().mean()) if kind == "regression" else ("accuracy", (score == late).mean())
        )
        assert (await one.monitor.snapshot()).labels.measured.performance[metric].estimate == pytest.approx(value)
        await one.labels(frame[500:].assign(late=1e308 if kind == "regression" else "new"))
        assert (await one.join()).matched == 600
        assert (await one.monitor.snapshot()).performance_incidents

    run(
        scenario,
        reference=cheap_reference(rows(1500, 0), window=WINDOW, prediction="score", label="late", device="cpu"),
    )
