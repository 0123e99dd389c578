"""Compare the metrics with their definitions, and their expectations with drawn labels."""

import numpy as np
import pytest
from scipy.stats import mannwhitneyu

from latentwatch.core import quality_metrics as metrics


def by_definition(labels, decisions, scores):
    classes = [1] if scores.shape[1] == 2 else range(scores.shape[1])
    areas, harmonic = [], []
    for own in classes:
        inside, outside = scores[labels == own, own], scores[labels != own, own]
        areas.append(mannwhitneyu(inside, outside, method="asymptotic").statistic / len(inside) / len(outside))
        precision, recall = (labels[decisions == own] == own).mean(), (decisions[labels == own] == own).mean()
        harmonic.append(2 * precision * recall / (precision + recall))
    return (labels == decisions).mean(), np.mean(areas), np.mean(harmonic)


def figures(chances, decisions, scores):
    own = metrics.Chances(chances[None])
    return *own.accuracy(decisions[None]), *own.roc_auc(scores[None]), *own.f1(decisions[None])


def draw_labels(chances, rng):
    return (rng.random((len(chances), 1)) > chances.cumsum(1)[:, :-1]).sum(1)


@pytest.mark.parametrize("classes", [2, 4])
def test_known_labels_give_the_metrics_by_their_definitions_even_with_ties(classes):
    rng = np.random.default_rng(classes)
    chances = rng.dirichlet(np.ones(classes), 300)
    scores, labels = chances.round(1), draw_labels(chances, rng)
    found = figures(metrics.one_hot(labels, classes), scores.argmax(1), scores)

    assert [one.value for one in found] == pytest.approx(by_definition(labels, scores.argmax(1), scores))
    assert [one.variance for one in found] == pytest.approx([0, 0, 0], abs=1e-12)


@pytest.mark.parametrize("classes", [2, 4])
def test_chances_give_the_mean_and_the_variance_over_drawn_labels(classes):
    rng, draws = np.random.default_rng(classes), 500
    chances = rng.dirichlet(np.ones(classes), 400)
    decisions = chances.argmax(1)
    drawn = [figures(metrics.one_hot(draw_labels(chances, rng), classes), decisions, chances) for _ in range(draws)]

    for expected, values in zip(figures(chances, decisions, chances), np.array(drawn)[..., 0].T, strict=True):
        assert expected.value == pytest.approx(values.mean(), abs=4 * values.std() / draws**0.5)
        assert expected.variance == pytest.approx(values.var(), rel=4 * (2 / draws) ** 0.5)


@pytest.mark.parametrize("classes", [2, 4])
def test_each_window_has_its_own_figures_and_none_for_a_metric_that_it_does_not_define(classes):
    rng = np.random.default_rng(classes)
    labels, scores = rng.integers(classes, size=(3, 80)), rng.integers(3, size=(3, 80, classes)).astype(float)
    scores += np.eye(classes)[labels]
    labels[1], scores[1] = 0, 0  # Its scores equal the lowest of the next window, and must not be tied with them.
    own, decisions = metrics.Chances(np.eye(classes)[labels]), scores.argmax(2)
    found = list(zip(own.accuracy(decisions), own.roc_auc(scores), own.f1(decisions), strict=True))

    assert found[1] == ((1, 0), None, None if classes == 2 else (1, 0))
    for window in 0, 2:
        expected = by_definition(labels[window], decisions[window], scores[window])
        assert [one.value for one in found[window]] == pytest.approx(expected)
