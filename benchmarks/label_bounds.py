"""Give the labels that the best possible test needs for each change of benchmarks/labels.py.

No test is quicker than the cumulative sum of the true log-likelihood ratios (Moustakides, 1986). If a label holds d
nats of the change, and a false alarm may come once in n rows, that sum needs about (log(n d) − 1) / d labels (Siegmund,
1985). It knows the change and the healthy model exactly, which the rule does not.

For labels that change at random, d depends on the true chances of the labels. Their estimates stand in for them here,
so a better model of the labels would lower those figures.
"""

import math
import tempfile
from pathlib import Path

import numpy as np

from common import parser, print_header, print_row
from labels import BUDGET, NAMES, WINDOW, Traffic
from latentwatch.detection.quality.outputs import read_outputs
from quality import prepare
from quality_pairs import CASES

_AMOUNT_BINS = 20
# The chance that a positive label, and any other, has come. The rule is not told these, so it must allow for any.
ARRIVED = {
    "random, a day on average": (1, 1),
    "positives in an hour, negatives in a week": (1, 0),
    "90% of positives, 10% of negatives": (0.9, 0.1),
}


def nats_of_weights(traffic: Traffic, change: str) -> float:
    """Return the Kullback-Leibler divergence of rows that are drawn with weights."""
    chances = traffic.chances_of_rows(change)
    return float(chances @ np.log(chances * len(chances)))


def classes_and_chances(traffic: Traffic) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's class, and its chance of each class. Amounts are cut into classes of equal size."""
    if traffic.task.kind != "regression":
        model, batch = traffic.model, traffic.batch
        outputs = read_outputs(traffic.task, model.schema, batch)
        return traffic.rows["label"].astype(int), model.estimator.labels(traffic.task, outputs, model.inputs(batch)[0])
    predicted, actual = (
        np.searchsorted(np.quantile(one, np.arange(1, _AMOUNT_BINS) / _AMOUNT_BINS), one)
        for one in (traffic.rows["value"], traffic.rows["label"])
    )
    counts = np.full((_AMOUNT_BINS, _AMOUNT_BINS), 0.1)
    np.add.at(counts, (predicted, actual), 1)
    return actual, (counts / counts.sum(1, keepdims=True))[predicted]


def nats_of_random_labels(traffic: Traffic, arrived: tuple[float, float] | None) -> float:
    """Return the divergence of a label. If labels may be selected, it is that of the rows, given their labels."""
    classes, chances = classes_and_chances(traffic)
    share, usual = (
        traffic.share_to_spoil(0, traffic.rise, np.random.default_rng(0)),
        np.bincount(classes) / len(classes),
    )
    random = usual if traffic.task.kind == "regression" else np.full(len(usual), 1 / len(usual))
    healthy, ratios = np.eye(len(usual))[classes] / len(classes), 1 - share + share * random / chances
    changed = (1 - share) * healthy + share * random / len(classes)
    if arrived is None:
        return float((changed * np.log(ratios)).sum() - np.log((healthy * ratios).sum()))
    nats = (changed * np.log(ratios)).sum(0) / changed.sum(0) - np.log((healthy * ratios).sum(0) / usual)
    positive = np.bincount(classes, traffic.are_positive(traffic.rows)) / np.bincount(classes)
    return float(np.average(nats, weights=changed.sum(0) * (positive * arrived[0] + (1 - positive) * arrived[1])))


def labels_needed(nats: float) -> str:
    """Return the labels at the whole false-alarm budget, and at the tenth of it that the rule has."""
    whole, tenth = (max(0, math.log(BUDGET * WINDOW * factor * nats) - 1) / nats for factor in (1, 10))
    return f"{round(whole, -1):,.0f} ({round(tenth, -1):,.0f})"


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--cache", type=Path, help="the folder that benchmarks/quality.py keeps its models in")
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        prepare(given.data, folder := given.cache or Path(temporary), [one for one in CASES if one.name in NAMES])
        models = [Traffic(folder, name) for name in NAMES]
    print_header("Change", "Labels", *NAMES)
    for change in "harder rows", "more of the same errors":
        print_row(change, "a day late", *(labels_needed(nats_of_weights(one, change)) for one in models))
    for kind, arrived in {"a day late": None, **ARRIVED}.items():
        needed = (labels_needed(nats_of_random_labels(one, arrived)) for one in models)
        print_row("labels change at random", kind, *needed)


if __name__ == "__main__":
    main()
