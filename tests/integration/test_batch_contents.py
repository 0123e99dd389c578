"""Batches that have text and long vectors, with a model's prediction and label beside them."""

import numpy as np
import pytest

import latentwatch
from latentwatch.backtest import join_backtests, replay_batches
from support.contents import GERMAN, embeddings, mixed, prompts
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
