"""A long vector is one column: its findings are about rows, groups and the norm, and not about elements."""

import re

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binom

import latentwatch
from latentwatch.backtest import replay
from support.contents import embeddings, mixed

WINDOW = 128
STRANGERS = embeddings(200, 1, groups=range(6, 12))


def frame(vectors, seed=1, slower=1.0):
    latency = np.random.default_rng(seed).lognormal(4, 0.2, len(vectors))
    return pd.DataFrame({"emb": list(vectors), "latency": slower * latency})


def healthy(windows, seed=2):
    return list(embeddings(windows * WINDOW, seed))


def opened(reference, rows):
    return [incident for incident in replay(reference, rows).changes if incident.is_open]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    folder = tmp_path_factory.mktemp("emb")
    latentwatch.fit(frame(embeddings(2000, 0), seed=0), window=WINDOW, flow="whiten").save(folder)
    return latentwatch.load(folder)


def test_healthy_vectors_open_nothing(reference):
    assert not opened(reference, frame(healthy(30)))


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (lambda rows: mixed(rows, STRANGERS, 0.1), r"emb: 1\d% of rows are unlike the reference"),
        (lambda rows: mixed(rows, [None], 0.1), r"emb: missing in 0% → 10% of rows"),
        (lambda rows: mixed(rows, [np.zeros(64)], 0.1), r"emb: 10% of rows are all zeros"),
        (lambda rows: [1.5 * row for row in rows], r"emb: .*unusually large norm \(1\.5, where 1 is usual\)"),
        (lambda rows: mixed(rows, embeddings(300, 3, [0]), 0.5), r"emb: group \d+ of similar rows has grown"),
    ],
    ids=["off topic", "null", "zero", "norm", "group"],
)
def test_a_sudden_change_is_one_critical_incident_in_plain_words(reference, fault, words):
    rows = fault(healthy(10))
    (incident,) = opened(reference, frame([*healthy(3, seed=4), *rows]))
    assert (incident.severity, [one.name for one in incident.features]) == ("critical", ["emb"])
    assert incident.opened_window < 3 + 3
    verdict = reference.test(frame(rows[:WINDOW]))
    assert re.match(words, incident.summary)
    assert re.search(words, verdict.summary)
    assert {one.name for one in verdict.features} == {"emb", "latency"}


def test_a_column_beside_the_vector_is_named_too_and_the_examples_show_the_finding(reference):
    verdict = reference.test(frame(mixed(healthy(1), STRANGERS, 0.1), slower=1.3))
    assert {one.name for one in verdict.features if one.change} == {"emb", "latency"}
    verdict = reference.test(frame(mixed(healthy(1), [np.zeros(64)], 0.1)))
    assert [one.row % 10 for one in verdict.unusual_rows] == [0] * 5


def test_a_second_cause_in_the_same_vector_opens_its_own_incident(reference):
    rows = mixed(healthy(16), STRANGERS, 0.1)
    rows[8 * WINDOW + 1 :: 5] = [None] * len(rows[8 * WINDOW + 1 :: 5])
    assert [one.findings[0].subject.symptom for one in opened(reference, frame(rows))] == ["unfamiliar", "missing"]


def test_a_wide_array_is_one_column_unless_one_element_alone_has_changed():
    reference = latentwatch.fit(embeddings(1000, 0), window=WINDOW, flow="whiten")
    verdict = reference.test(np.array(mixed(healthy(1), STRANGERS, 0.1)))
    assert [one.name for one in verdict.features] == ["x"]
    assert "unlike the reference" in verdict.summary
    rows = embeddings(WINDOW, 2)
    rows[:, 17] += 0.3
    assert reference.test(rows).features[0].name == "x17"


def test_a_short_vector_keeps_the_names_of_its_elements():
    reference = latentwatch.fit(frame(embeddings(500, 0, width=4)), window=32, flow="identity")
    assert reference.fitted.contents is None
    assert reference.test(frame(embeddings(32, 1, width=4) + np.eye(4)[2])).features[0].name == "emb[2]"


def test_novelty_is_calibrated_and_a_zero_vector_gets_the_smallest_p_value(reference):
    p_values, bank = reference.novelty(frame(healthy(16))), reference.manifest.bank_rows
    for level in 0.01, 0.1, 0.5:
        # The bank's own sampling error adds to that of the rows.
        error = binom.std(1, level) * (1 / len(p_values) + 1 / bank) ** 0.5
        assert np.mean(p_values <= level) == pytest.approx(level, abs=4 * error)
    assert np.mean(reference.novelty(frame(STRANGERS)) <= 0.01) >= 0.95
    assert reference.novelty({"emb": [0] * 64, "latency": 55}) == pytest.approx(1 / (bank + 1))


@pytest.mark.parametrize("size", [50, WINDOW, 300])
def test_a_window_of_vectors_has_the_same_symptoms_alone_and_in_a_batch(reference, size):
    faults = (STRANGERS, 0.1), ([None], 0.2), ([np.zeros(64)], 0.3)
    windows = [frame(mixed(list(embeddings(size, seed)), *fault), seed) for seed, fault in enumerate(faults, 5)]
    for window, together in zip(windows, reference.test_many(windows), strict=True):
        alone = reference.test(window).symptoms
        np.testing.assert_allclose(together.symptoms.values, alone.values, atol=1e-5)
        np.testing.assert_allclose(together.symptoms.observed, alone.observed, rtol=1e-5)
