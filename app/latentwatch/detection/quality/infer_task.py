"""Find out from a labelled reference what a model predicts, and refuse what is ambiguous.

The limits were chosen by hand.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
import pandas as pd
from msgspec.structs import replace as changed
from scipy.optimize import linear_sum_assignment

from latentwatch.core import quality_metrics
from latentwatch.core.errors import BadInput, option
from latentwatch.data.schema import Batch, Column, Schema
from latentwatch.data.schema.coerce import as_category, is_missing_word, is_number
from latentwatch.data.schema.from_pandas import read_categories
from latentwatch.data.schema.infer_units import with_unit
from latentwatch.data.task import Task
from latentwatch.detection.quality.outputs import binary_score, read_classes, read_scores

FEWEST_ROWS = 100
_FEWEST_OF_A_CLASS = 10  # Each class of a binary model needs this many rows.
_MOST_CLASSES = 1024
_FEW_NUMBERS = 30  # Up to this many whole numbers may be classes as well as amounts.
_SURE = 3.0  # The data decide what names leave open only with this many standard errors.
_POSITIVE = "1", "yes", "y", "t", "positive", "pos"  # True is read as "1".


def infer_task(schema: Schema, batch: Batch, outputs: Sequence[str], declared: str | None, cut: float | None) -> Task:
    """Return the task of a model.

    Args:
        schema: The schema of the reference, which has a label.
        batch: The rows that have all outputs, with the cells of their labels.
        outputs: The monitored values that hold the model's output.
        declared: The type that the user gave to the label, if any.
        cut: The threshold that the user gave, if any.
    """
    label = replace(next(column for column in schema.columns if column.name == schema.label), exact=True)
    cells = pd.Series(batch.labels, range(len(batch)), object)
    names = read_categories(cells, label)
    counts = Counter(name for name in names if name is not None)
    decision, scores = _split_outputs(schema, batch, outputs, counts, declared)
    predicted = read_classes(schema, batch, decision)[1] if decision else []
    said = {*predicted, *(word for name in scores for word in _words(name))}
    counts = Counter(
        {name: n for name, n in counts.items() if not is_missing_word(name) or {name, name.lower()} & said}
    )
    if counts.total() < FEWEST_ROWS:
        problem = f"{counts.total()} rows have both a label and a prediction, and estimates need {FEWEST_ROWS}"
        raise BadInput(problem + "; to watch only the prediction, give " + option("ignore", [label.name]) + " instead")

    if declared == "number" or (declared != "category" and not decision and len(scores) == 1 and len(counts) > 2):
        label = replace(label, exact=False)
        if not all(map(is_number, counts)):
            label = with_unit(label, cells.dropna(), schema.decimal, declared=declared == "number") or label
        if declared == "number" or label.unit is not None or label.duration or _are_amounts(counts):
            return _regression(label, schema, batch, scores, counts, declared, cut)
    if len(counts) > counts.total() / 2 and sum(" " in name for name in counts) > len(counts) / 2:
        problem = "it holds free text and not classes, because its values rarely repeat. Give the true outcome to "
        raise BadInput(problem + option("label"), column=label.name)  # The errors below would quote the texts.
    classes = _classes(label, counts, predicted if len(counts) != 2 or len(predicted) > 2 else [])
    values = read_scores(schema, batch, scores)
    probabilities = bool(scores) and bool(((values > -1e-6) & (values < 1 + 1e-6)).all())
    task = Task(
        kind="multiclass", label=label, classes=classes, scores=scores, decision=decision, probabilities=probabilities
    )
    if decision and sum(task.position_of(name) >= 0 and name.casefold() in _folded(counts) for name in predicted) == 0:
        raise BadInput(
            f"its values, such as {_shown(predicted)}, are not among the labels, such as {_shown(classes)}; "
            "write the classes in the same way in both columns",
            column=decision,
        )
    positions = task.read_labels(names)
    labelled = np.isfinite(positions)
    values, positions = values[labelled], positions[labelled].astype(np.int64)
    if len(scores) > 1:
        task = _match_scores_to_classes(task, values, positions)
    if len(task.classes) == 2:
        return _binary(task, read_scores(schema, batch, task.scores)[labelled], task.read_labels(names[labelled]), cut)
    if len(scores) == 1 and not decision:
        raise BadInput(
            f"it has {len(classes)} classes ({_shown(classes)}), and {scores[0]!r} is one score. Give "
            + option("prediction")
            + " a score for each class, or the predicted class. If a value means that there is no label, give it to "
            + option("missing"),
            column=label.name,
        )
    _refuse_threshold(cut)
    return task


def _split_outputs(
    schema: Schema, batch: Batch, outputs: Sequence[str], labels: Counter[str], declared: str | None
) -> tuple[str | None, tuple[str, ...]]:
    """Return the output that holds the predicted class, if any, and those that hold scores or an amount."""

    def holds_labels(name: str) -> bool:
        values = batch.numbers[:, schema.numeric.index(name)]
        distinct = np.unique(values).tolist() if (values == values.round()).all() else []
        return 0 < len(distinct) <= 2 * len(labels) and 2 * sum(as_category(x) in labels for x in distinct) > len(
            distinct
        )

    decisions = [name for name in outputs if name in schema.categorical]
    scalars = [column.name for column in schema.scalars if column.name in outputs]
    whole = [name for name in scalars if declared != "number" and holds_labels(name)]
    if len(whole) == 1 and len(outputs) == 1 and len(labels) > 2 and declared is None and not decisions:
        if len(labels) <= _FEW_NUMBERS or _share_equal(schema, batch, whole[0]) > 0.5:
            raise BadInput(
                f"it and {whole[0]!r} hold the same few whole numbers. If they are classes, give "
                + option("types", {schema.label: "category"})
                + "; if they are amounts, give "
                + option("types", {schema.label: "number"}),
                column=schema.label,
            )
        whole = []
    decisions += whole if len(whole) == 1 else []  # Several such columns are the indicators of the classes.
    if len(decisions) > 1:
        raise BadInput(option("prediction") + f" names several columns of classes, {_shown(decisions)}; name one")
    return next(iter(decisions), None), tuple(name for name in outputs if name not in decisions)


def _share_equal(schema: Schema, batch: Batch, name: str) -> float:
    labels = pd.to_numeric(pd.Series(batch.labels), errors="coerce").to_numpy(np.float64)
    return float((batch.numbers[:, schema.numeric.index(name)] == labels).sum() / max(1, np.isfinite(labels).sum()))


def _are_amounts(counts: Counter[str]) -> bool:
    """Say whether labels are numbers. A stray word among many must be refused, and not make classes of them."""
    return sum(map(is_number, counts)) > (0.9 * len(counts) if len(counts) > _FEW_NUMBERS else len(counts) - 1)


def _regression(
    label: Column,
    schema: Schema,
    batch: Batch,
    scores: tuple[str, ...],
    counts: Counter[str],
    declared: str | None,
    cut: float | None,
) -> Task:
    if len(scores) != 1:
        raise BadInput("a label that is an amount needs one numeric column as its prediction", column=label.name)
    values = read_scores(schema, batch, scores)
    is_few = len(counts) <= _FEW_NUMBERS and all(re.fullmatch(r"-?\d+", name) for name in counts)
    if not declared and is_few and values.min() >= 0 and values.max() <= 1:
        raise BadInput(
            f"it holds {len(counts)} whole numbers ({_shown(sorted(counts))}), and {scores[0]!r} looks like the "
            "probability of one class. If a value means that there is no label, give it to "
            + option("missing")
            + "; if they are classes, give "
            + option("prediction")
            + " a score for each; if they are amounts, give "
            + option("types", {label.name: "number"}),
            column=label.name,
        )
    _refuse_threshold(cut)
    return Task(kind="regression", label=label, scores=scores)


def _classes(label: Column, counts: Counter[str], predicted: Sequence[str]) -> tuple[str, ...]:
    """Return the classes in sorted order. Labels that differ only in case are one, in its commonest spelling."""
    spellings = {name.casefold(): name for name in [*predicted, *(name for name, _ in counts.most_common()[::-1])]}
    classes = sorted(spellings.values(), key=float if all(map(_is_numeral, spellings)) else None)
    if len(_folded(counts)) < 2:
        raise BadInput(f"every label is {next(iter(counts))!r}, so the model cannot be judged", column=label.name)
    if len(classes) > _MOST_CLASSES:
        problem = f"it has {len(classes):,} classes, and the limit is {_MOST_CLASSES:,}. If it holds amounts, give "
        raise BadInput(problem + option("types", {label.name: "number"}), column=label.name)
    return tuple(classes)


def _match_scores_to_classes(task: Task, values: np.ndarray, positions: np.ndarray) -> Task:
    """Put the classes in the order of the scores: by the columns' names, by number, or by what fits the labels."""
    count, classes = len(task.scores), task.classes
    hits = np.zeros((count, len(classes)))
    np.add.at(hits, (values.argmax(1), positions), 1)
    by_data = dict(zip(*(side.tolist() for side in linear_sum_assignment(hits, maximize=True)), strict=True))
    names = _distinct_parts(task.scores)
    folded = {"_".join(_words(name)): position for position, name in enumerate(classes)}
    by_name = {j: folded[name] for j, name in enumerate(names) if name in folded}
    by_order = dict(enumerate(range(count))) if count == len(classes) else {}

    def total(matching: dict[int, int]) -> float:
        return float(sum(hits[pair] for pair in matching.items()))

    margin = _SURE * len(values) ** 0.5 / 2
    guesses = (
        one
        for one in (by_name, by_order)
        if len(set(one.values())) == min(count, len(classes)) or 2 < len(one) > 0.8 * count
    )
    matching = next((one for one in guesses if total(one) >= total(by_data) - margin), None)
    if matching is None and (count < len(classes) or total(by_data) < hits.sum(0).max() + margin):
        raise BadInput(
            f"cannot tell which of its {len(classes)} classes ({_shown(classes)}) each of the {count} scores stands "
            f"for; name each score after its class, such as 'p_{classes[0]}'",
            column=task.label.name,
        )
    matching = matching or by_data
    scored = [classes[matching[j]] if j in matching else names[j] for j in range(count)]
    return changed(task, classes=(*scored, *(name for name in classes if name not in scored)))


def _binary(task: Task, values: np.ndarray, positions: np.ndarray, cut: float | None) -> Task:
    """Put the positive class second, and choose the threshold."""
    sizes = np.bincount(positions.astype(np.int64), minlength=2)
    if sizes.min() < _FEWEST_OF_A_CLASS:
        problem = f"only {sizes.min()} rows have the label {task.classes[sizes.argmin()]!r}"
        raise BadInput(f"{problem}, and each class needs {_FEWEST_OF_A_CLASS}", column=task.label.name)
    named = next((i for i, name in enumerate(task.classes) if name.casefold() in _POSITIVE), None)
    positive = int(sizes.argmin()) if named is None else named
    if len(task.scores) == 1:
        actual = quality_metrics.Chances(quality_metrics.one_hot(positions, 2)[None])
        (area,) = actual.roc_auc(np.column_stack([values, values])[None])
        assert area is not None
        if abs(area.value - 0.5) > _SURE * ((1 / sizes).sum() / 12) ** 0.5:
            # A score may be the confidence in a decision, and then says nothing about which class is positive.
            positive = positive if task.decision and named is not None else int(area.value > 0.5)
        elif named is None and not task.decision:
            raise BadInput(
                f"cannot tell whether a high {task.scores[0]!r} means {task.classes[0]!r} or {task.classes[1]!r}, "
                "because it hardly separates them; write the labels as 0 and 1",
                column=task.label.name,
            )
    order = slice(None, None, 1 if positive else -1)
    task = changed(task, kind="binary", classes=task.classes[order], scores=task.scores[order])
    if task.decision:
        _refuse_threshold(cut)
        return task
    scores = binary_score(values[:, order], task.probabilities)
    if cut is None and not task.probabilities:
        cut = 0.0 if scores.min() < 0 < scores.max() else _most_accurate_threshold(scores, positions == positive)
    return changed(task, threshold=0.5 if cut is None else float(cut))


def _most_accurate_threshold(scores: np.ndarray, is_positive: np.ndarray) -> float:
    distinct, positions = np.unique(scores, return_inverse=True)
    gains = np.bincount(positions, np.where(is_positive, 1.0, -1.0))
    return float(distinct[np.cumsum(gains[::-1])[::-1].argmax()])


def _refuse_threshold(cut: float | None) -> None:
    if cut is not None:
        raise BadInput(option("threshold") + " is only for a binary model whose prediction is a score and no class")


def _distinct_parts(names: Sequence[str]) -> list[str]:
    """Return each name without the words that start or end all of them: "p_cat" and "p_dog" give "cat" and "dog"."""
    words = [_words(name) for name in names]
    start = _shared_start(words)
    end = _shared_start([own[start:][::-1] for own in words])
    return ["_".join(own[start : len(own) - end]) for own in words]


def _shared_start(lists: Sequence[Sequence[str]]) -> int:
    return len(list(takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))))


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_\d]+|-?\d+", name.casefold())


def _is_numeral(name: str) -> bool:
    return bool(re.fullmatch(r"-?\d+(\.\d+)?", name))


def _folded(counts: Counter[str]) -> set[str]:
    return {name.casefold() for name in counts}


def _shown(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:4]) + (", ..." if len(names) > 4 else "")
