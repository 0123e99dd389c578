"""Each kind of fault is seen, blamed on its column, and put in words."""

import re

import msgspec
import numpy as np
import pytest

from latentwatch.alarms import AlarmState, FalseAlarmBudget, ScoredWindow, evaluate
from latentwatch.core.findings import Finding, Subject
from latentwatch.core.results import Verdict
from latentwatch.core.verdict_encoding import decode_verdicts, encode_verdicts
from latentwatch.core.wording import headline
from support.samples import WINDOW, customers

ROW = np.arange(WINDOW)


@pytest.mark.parametrize(
    ("fault", "summary"),
    [
        ({"age": lambda f: f.age * 60}, r"age: median 4\d → [23],\d\d\d"),
        ({"score": lambda f: f.score * 2.2}, r"score: middle 90% was"),
        ({"score": lambda f: f.score.mask(ROW < 30)}, r"score: missing in 0% → 30% of rows"),
        ({"score": lambda f: (f.score + 2).mask(ROW == 0)}, r"score: median"),
        (
            {"score": lambda f: f.score.mask(ROW < 4, 500)},
            r"score: 4 of 100 rows outside the usual .* as far as 500",
        ),
        ({"score": 0.25}, r"score: stuck at 0.25"),
        ({"plan": lambda f: f.plan.mask(ROW < 30, "c")}, r"plan: new value 'c' in 30% of rows"),
        ({"plan": lambda f: f.plan.replace("b", "B")}, r"plan: new value 'B'"),
        ({"plan": lambda f: f.plan.replace("b", "a")}, r"plan: 'b' has vanished"),
        ({"plan": lambda f: f.plan.mask(ROW < 20)}, r"plan: missing in 0% → 20% of rows"),
        ({"version": 4}, r"version: was always 3, now 4 in 100% of rows"),
        (
            {"weight": lambda f: f.weight.to_numpy()[::-1]},
            r"(weight and height|height and weight) no longer move together",
        ),
    ],
)
def test_faults_are_described(churn, fault, summary):
    verdict = churn.test(customers(WINDOW, seed=1).assign(**fault))
    assert verdict.drift
    assert re.match(summary, verdict.summary), verdict.summary
    assert verdict.features[0].change in verdict.summary


def test_a_missing_column_does_not_hide_a_moved_one(churn):
    verdict = churn.test(customers(WINDOW, seed=2).assign(age=None, score=lambda f: f.score + 2))
    changes = {feature.name: feature.change for feature in verdict.features[:2]}
    assert changes["age"] == "missing in 0% → 100% of rows"
    assert changes["score"].startswith("median")


def test_a_stuck_feed(churn):
    verdict = churn.test(customers(WINDOW, seed=3).iloc[[7] * WINDOW])
    assert verdict.summary.startswith("one row is repeated 100 times")


def test_unusual_rows_go_by_the_callers_ids(churn):
    rows = customers(WINDOW, seed=4)
    rows.loc[[5, 50, 77], "height"] = 1700
    assert {one.id for one in churn.test(rows).unusual_rows[:3]} == {"r4-5", "r4-50", "r4-77"}
    assert {(one.row, one.id) for one in churn.test(rows, ids=ROW + 1000).unusual_rows[:3]} == {
        (5, "1005"),
        (50, "1050"),
        (77, "1077"),
    }


def test_the_effect_of_a_shift_is_about_its_size(churn):
    rows = customers(2000, seed=5)
    assert churn.test(rows.assign(score=rows.score + 0.5)).effect == pytest.approx(0.5, abs=4 * np.sqrt(2 / 2000))


def test_a_finding_has_the_figures_that_its_words_show(churn):
    rows = customers(WINDOW, seed=1).assign(score=lambda f: (f.score + 2).mask(ROW < 30))
    verdict = churn.test(rows)
    shift, missing = verdict.findings
    assert (shift.subject, missing.subject) == (Subject("median_shift", "score"), Subject("missing", "score"))
    assert (shift.observed, missing.expected, missing.observed) == pytest.approx(
        (rows.score.quantile(0.5, "nearest"), 0, 0.3)
    )
    assert verdict.summary == headline(verdict.findings)
    assert decode_verdicts(encode_verdicts([verdict])) == [verdict]


def test_a_healthy_window_has_no_findings_and_users_see_none(churn):
    healthy, faulty = (churn.test(customers(WINDOW, seed=1).assign(**fault)) for fault in ({}, {"score": 0.25}))
    assert (healthy.findings, len(faulty.findings)) == ((), 1)
    run = evaluate(AlarmState(), [ScoredWindow(window=0, time=None, verdict=faulty)], FalseAlarmBudget())
    (document,) = run.window_documents()
    assert "findings" not in document
    assert msgspec.convert(document, Verdict).summary == faulty.summary


def test_a_share_of_two_percent_reads_alike_in_single_and_double_precision():
    finding = Finding(Subject("missing", "x"), float(np.float32(0.02)), 0.98)
    assert headline([finding]) == "x: missing in 2% → 98% of rows"
