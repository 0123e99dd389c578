"""Fit what a reference knows about the user's model.

The limits were chosen by hand. They keep a fit to seconds, and the stored model to a few hundred kilobytes.
"""

import hashlib
from collections import Counter
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from latentwatch.alarms.performance import Baseline, with_labels
from latentwatch.alarms.performance.records import SLICE_COLUMNS
from latentwatch.core.errors import BadInput
from latentwatch.core.quality import Metric, ModelFacts
from latentwatch.data import sampling
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.names import normalize_name
from latentwatch.data.task import Task, output_names
from latentwatch.detection.quality.boosting import Booster
from latentwatch.detection.quality.coverage import Coverage
from latentwatch.detection.quality.estimator import Estimator, make_records, slice_codes
from latentwatch.detection.quality.infer_task import infer_task
from latentwatch.detection.quality.inputs import Inputs, range_of
from latentwatch.detection.quality.label_model import LabelModel, expected_loss, known_outcomes
from latentwatch.detection.quality.model import QualityModel
from latentwatch.detection.quality.outputs import Outputs, read_outputs
from latentwatch.detection.quality.surrogate import OutputComponents, Surrogate, changes_when_shuffled
from latentwatch.fit_options import FitOptions

_MOST_ROWS, _MOST_SURROGATE_ROWS, _MOST_SCORES = 60_000, 20_000, 5_000_000
_FOLDS, _RUNS = 4, 12  # Rows in time order are dealt to the folds in this many runs.
_MOST_WINDOWS = 200
_MOST_SLICES, _MOST_SLICE_VALUES = 64, 24
_LEAST_SLICE_SHARE, _FEWEST_SLICE_ROWS = 0.01, 50
_RELEVANT_LOSS = 0.05  # An input matters if shuffling it moves the expected loss by this share of the mean loss.


def fit_quality(schema: Schema, batch: Batch, options: FitOptions, *, ordered: bool) -> QualityModel:
    """Fit on the rows of a reference. They are `ordered` if neighbouring rows depend on each other."""
    rng, outputs = np.random.default_rng(options.seed), output_names(schema, options.prediction)
    complete = np.flatnonzero(_has_outputs(schema, batch, outputs))
    if len(complete) < 20:
        raise BadInput(f"only {len(complete)} rows have a prediction", column=outputs[0])
    most = min(_MOST_ROWS, _MOST_SCORES // len(outputs))
    rows = batch[_sample(complete, min(most, _MOST_SURROGATE_ROWS), False, rng)]
    components = OutputComponents.fit(schema, rows, outputs)
    targets, task, labels = components(schema, rows), None, np.zeros(0)
    labelled = rows
    if options.label:
        declared = {normalize_name(name): kind for name, kind in options.types.items()}
        everything = batch[complete]
        task = infer_task(schema, everything, outputs, declared.get(normalize_name(options.label)), options.threshold)
        labels = task.read_labels(() if batch.labels is None else batch.labels)
        chosen = _sample(complete[np.isfinite(labels[complete])], most, ordered, rng)
        labelled, labels = batch[chosen], labels[chosen]
    inputs = Inputs.fit(schema, labelled, outputs, components(schema, labelled))
    surrogate = Surrogate.fit(components, targets, Booster(inputs(rows)[0], inputs.is_category, np.zeros(0), rng))
    model = QualityModel(schema, outputs, inputs, surrogate)
    if task is None:
        return model
    runs = _RUNS if ordered else _FOLDS
    booster = Booster(
        inputs(labelled)[0], inputs.is_category, np.arange(len(labels)) * runs // len(labels) % _FOLDS, rng
    )
    return replace(model, estimator=_fit_estimator(model, task, labelled, labels, booster, options, ordered))


def _fit_estimator(
    model: QualityModel,
    task: Task,
    batch: Batch,
    labels: np.ndarray,
    booster: Booster,
    options: FitOptions,
    ordered: bool,
) -> Estimator:
    outputs, window = read_outputs(task, model.schema, batch), options.window_size
    label_model, expected = LabelModel.fit(task, outputs, labels, booster)
    actual = known_outcomes(task, outputs, labels)
    reference = {metric: one.value for metric, one in label_model.figures(task, outputs, actual)[0].items() if one}
    records = make_records(task, label_model, outputs, expected, np.arange(len(labels)) // window)
    slices = _choose_slices(model, batch, options)
    records["slices"] = slice_codes(slices, model.schema.categorical, batch)
    rows = with_labels(records, labels)
    task = changed(task, rows=len(rows), reference=reference, version=hashlib.sha256(rows.tobytes()).hexdigest()[:12])
    return Estimator(
        label_model,
        Coverage.fit(booster.bins, _relevant(model.facts, task, label_model, outputs, booster), booster.is_category),
        (-np.inf, np.inf) if task.probabilities or not task.scores else range_of(outputs.values),
        *_window_noise(task, label_model, outputs, expected, actual, window, ordered),
        Baseline.fit(task, rows, slices, window, ordered=ordered),
    )


def _has_outputs(schema: Schema, batch: Batch, outputs: tuple[str, ...]) -> np.ndarray:
    numbers, categories = (np.isin(names, outputs) for names in (schema.numeric, schema.categorical))
    return np.isfinite(batch.numbers[:, numbers]).all(1) & batch.categories[:, categories].astype(bool).all(1)


def _sample(positions: np.ndarray, most: int, ordered: bool, rng: np.random.Generator) -> np.ndarray:
    """Take at most so many rows: in runs if their order matters, and otherwise shuffled."""
    if not ordered:
        return rng.permutation(positions)[:most]
    return positions if len(positions) <= most else positions[sampling.spread_runs(len(positions), most, _RUNS)]


def _relevant(facts: ModelFacts, task: Task, model: LabelModel, outputs: Outputs, booster: Booster) -> np.ndarray:
    """Mark the inputs that bear on the prediction or on the label."""
    rows = booster.rng.permutation(len(outputs.known))[:1000]
    outputs, bins = outputs[rows], booster.bins[:, rows]

    def loss(some: np.ndarray) -> np.ndarray:
        return expected_loss(task, outputs, model(task, outputs, some))

    moves_loss = changes_when_shuffled(loss, bins) > (_RELEVANT_LOSS * loss(bins).mean()) ** 2
    return np.array([not facts.ignores(name) for name in facts.dependence], bool) | moves_loss.astype(bool)


def _window_noise(
    task: Task,
    model: LabelModel,
    outputs: Outputs,
    expected: np.ndarray,
    actual: np.ndarray,
    window: int,
    ordered: bool,
) -> tuple[dict[Metric, float], dict[Metric, float]]:
    """Return `Estimator.wander` and `Estimator.spreads`, from held-out estimates for runs of the reference."""
    size = min(max(window, 256), len(actual) // 10)
    starts = np.linspace(0, len(actual) - size, min(_MOST_WINDOWS, len(actual) // size)).astype(int)
    runs = [slice(start, start + size) for start in starts]
    pairs = [[model.figures(task, outputs[rows], side[rows])[0] for side in (expected, actual)] for rows in runs]
    wander, spreads = {}, {}
    for metric in task.reference:
        both = [(*guess, known.value) for a, b in pairs if (guess := a[metric]) and (known := b[metric])]
        estimates, variances, values = np.array(both or [(0, 0, 0)], np.float64).T
        wander[metric] = max(0.0, float(np.mean(np.square(values - estimates) - variances))) if ordered else 0.0
        spreads[metric] = float(estimates.std() * size**0.5)
    return wander, spreads


def _choose_slices(model: QualityModel, batch: Batch, options: FitOptions) -> tuple[tuple[str, str], ...]:
    """Choose the slices: those that the user named, and then those of the columns with the fewest values."""
    counts = {
        name: Counter(filter(None, cells.tolist()))
        for name, cells in zip(model.schema.categorical, batch.categories.T, strict=True)
        if name not in model.outputs
    }
    fewest, slices = max(_FEWEST_SLICE_ROWS, _LEAST_SLICE_SHARE * len(batch)), []
    names = [name for name, values in counts.items() if name in options.slices or 1 < len(values) <= _MOST_SLICE_VALUES]
    for name in sorted(names, key=lambda name: (name not in options.slices, len(counts[name]))):
        own = [(name, value) for value, count in counts[name].most_common() if fewest <= count <= 0.9 * len(batch)]
        slices += [own] if own else []
    return tuple(one for own in slices[:SLICE_COLUMNS] for one in own)[:_MOST_SLICES]
