"""Turn a dataset into a calibrated reference: split the rows, train the flow, fit the statistics and calibrate them."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from latentwatch.core.errors import BadInput
from latentwatch.core.results import OWN_FLOW
from latentwatch.data.manifest import Manifest, Vocabulary
from latentwatch.detection.calibration.conformal import RowConformal
from latentwatch.detection.calibration.null_sampling import fit_calibration
from latentwatch.detection.calibration.split import Split, split_rows
from latentwatch.detection.detectors.base import FitContext, Statistic
from latentwatch.detection.detectors.ensemble import RowFeatures
from latentwatch.detection.detectors.mean_shift import ColumnMeanShift
from latentwatch.detection.detectors.registry import Detector, statistic_keys
from latentwatch.detection.fitting.contents import fit_contents, is_wide_array
from latentwatch.detection.fitting.dataset import Dataset
from latentwatch.detection.fitting.row_limit import limit_rows
from latentwatch.detection.fitting.sensitivity import promised_shifts, sensitivity_report
from latentwatch.detection.inputs import InputKind, input_kind
from latentwatch.detection.preprocessing import Inputs, Latents, PreparedRows, Preprocessor
from latentwatch.detection.preprocessing.category_codes import fit_vocabulary
from latentwatch.detection.quality import QualityModel, describe_model
from latentwatch.detection.reference import Reference
from latentwatch.detection.reference.augmentation import HeldOutImages
from latentwatch.detection.reference.batch_null import BatchNull
from latentwatch.detection.reference.replay_guard import TrainingRowSubstitution
from latentwatch.detection.reference.skipped_columns import SkippedColumns
from latentwatch.detection.reference.state import FittedState
from latentwatch.detection.reference.symptom_models import SymptomModels, has_symptoms
from latentwatch.detection.symptoms.nulls import FEWEST_ROWS
from latentwatch.fit_options import FitOptions
from latentwatch.flows import TrainedFlow, train_flow
from latentwatch.flows.custom import CustomFlow

StageProgress = Callable[[str, float], None]  # It is called with a stage's name and the share of it that is done.

# Scales and ranks that are fitted with the bank's rows treat those a little differently from fresh rows. Over all
# columns, the differences add up to about √(columns / rows) standard errors of a large window. With fewer rows for each
# column than this, that is more than a tenth, so only the training rows set the scales and their own ranks.
# Rows in time order hold less information each. Their number was set by trial on autocorrelated noise.
_ROWS_PER_COLUMN = {"shuffle": 100, "time": 400}
# The steps per standard deviation to which the default detector rounds a table, so that rounding upstream is no drift.
# It was chosen by trial. On the cases of benchmarks/power.py that were tried, the rows needed changed by at most 10%.
_RESOLUTION = 128


@torch.no_grad()
def fit_reference(
    items: Dataset,
    options: FitOptions,
    device: torch.device,
    progress: StageProgress,
    custom_flow: Callable | None,
    quality: QualityModel | None = None,
) -> Reference:
    """Fit and calibrate a reference on the items of a dataset. A `custom_flow` replaces the flow in `options`."""
    is_default = options.detector == "auto" and custom_flow is None
    all_rows, limited = items.batch, limit_rows(items, options)
    items, contents = fit_contents(limited.used, options, device, progress, vectors=is_default)
    (schema, batch, order), rng = items, np.random.default_rng(options.seed)
    kind, flow_name = input_kind(schema, options.segment), OWN_FLOW if custom_flow is not None else options.flow
    is_default_table = kind.has_raw_columns and options.detector == "auto"
    symptoms = _fit_symptoms(items._replace(batch=all_rows), options, progress) if is_default_table else None
    # A user's flow takes every column. Other flows leave out what the symptoms condition on, unless nothing is left.
    skips = (
        tuple(dict.fromkeys(options.context + symptoms.calendar_columns)) if symptoms and custom_flow is None else ()
    )
    if skips := options.context if len(skips) == schema.width else skips:
        kind = kind.without_columns(skips)
        batch = kind.to_items(batch)
    if contents:
        kind = contents.input_kind(kind)
        batch, flow_name = kind.to_items(items.batch), kind.default_flow if flow_name == "auto" else flow_name
    keys = statistic_keys(options.detector, kind.default_statistics)
    detector = Detector.of(keys)
    form = detector.inputs(flow_name)
    resolution = _RESOLUTION if is_default_table else 0
    preprocessor, split, training, bank = _split_and_prepare(
        kind, items._replace(batch=batch), limited.other_categories, options.window_size, form, resolution, device, rng
    )

    inputs = preprocessor.flow_inputs(training, form)
    if custom_flow is None:
        report, seconds = partial(progress, "Training the flow"), options.training_seconds()
        best = train_flow(flow_name, inputs, int(options.seed), report, shape=kind.grid, seconds=seconds)
    else:
        best = TrainedFlow(OWN_FLOW, CustomFlow(custom_flow, inputs), {})
    if detector.inputs(best.name) != form:  # This happens if "auto" chose the identity.
        form = detector.inputs(best.name)
        inputs = preprocessor.flow_inputs(training, form)

    progress("Calibrating", 0)
    context = FitContext(
        preprocessor=preprocessor,
        flow=best.flow,
        training=training,
        training_latents=Latents.of(best.flow, inputs),
        bank=bank,
        bank_latents=Latents.of(best.flow, preprocessor.flow_inputs(bank, form)),
        projections=int(options.projections),
        rng=rng,
    )
    statistics = [statistic.fit(context) for statistic in detector.row_statistics(preprocessor)]
    ensemble = detector.ensemble(statistics, len(batch), len(bank), best.flow.width)
    features = [one.bank_row_features(bank, context.bank_latents, split.blocks) for one in statistics]

    def features_of_all_rows(chosen: list[Statistic]) -> RowFeatures:
        rows = preprocessor(batch, len(batch))  # These statistics read only the columns, so any latents will do.
        return [statistic.row_features(rows, context.bank_latents) for statistic in chosen]

    report, window = partial(progress, "Calibrating"), int(options.window_size)
    calibration = fit_calibration(
        ensemble, features[: len(ensemble.statistics)], features_of_all_rows, split, window, rng, report
    )
    if not all(np.isfinite(table).all() for table in calibration.arrays.values()):
        raise BadInput(
            f"the {best.name} flow and the {options.detector} detector give no finite scores on these rows; "
            "choose another flow or detector"
        )

    manifest = Manifest(
        **options.manifest_fields(),
        version="",
        schema=schema,
        vocabularies=preprocessor.vocabularies,
        statistics=keys,
        flow=best.name,
        flow_losses={name: round(loss, 3) for name, loss in best.losses.items() if flow_name == "auto"},
        order=order.kind,
        order_reason=order.reason,
        rows=len(batch),
        task=quality.estimator.task if quality and quality.estimator else None,
        bank_rows=len(bank),
        whole_row_skips=skips,
        resolution=resolution,
        smallest_shifts=promised_shifts(symptoms, all_rows, options) if symptoms else {},
    )
    held_out, conformal = batch[split.in_bank], RowConformal.fit(statistics, features)
    fitted = FittedState(
        preprocessor,
        best.flow,
        form,
        ensemble,
        calibration,
        ColumnMeanShift.fit(preprocessor, split.mean_multiplicity),
        TrainingRowSubstitution.fit(batch[split.in_training], held_out),
        statistics,
        conformal,
        HeldOutImages.fit(held_out, kind.picture_shape, options.seed),
        symptoms,
        BatchNull.fit(symptoms, all_rows, int(options.seed)) if symptoms else None,
        SkippedColumns.fit(schema, items.batch, skips) if skips else None,
        quality,
        contents.with_row_null(batch, split.in_bank, conformal, kind) if contents else None,
    )
    reference = Reference(manifest, fitted)
    version = hashlib.sha256(manifest.to_json() + fitted.to_bytes()).hexdigest()
    progress("Trying faults", 0)
    outlook = *limited.notes, *sensitivity_report(reference, held_out, rng)
    outlook += tuple(describe_model(quality)) if quality else ()
    reference.manifest = replace(manifest, version=version[:12], outlook=outlook)
    return reference


def _fit_symptoms(rows: Dataset, options: FitOptions, progress: StageProgress) -> SymptomModels | None:
    """Fit the symptom models of a table, unless it has only long vectors or its windows are too small to measure."""
    if options.window_size < FEWEST_ROWS and (options.context or options.slices):
        raise BadInput(f"context columns and slices need windows of at least {FEWEST_ROWS} rows")
    if options.window_size < FEWEST_ROWS or not has_symptoms(rows.schema):
        return None
    if is_wide_array(rows.schema) and not options.context:
        return None
    progress("Fitting the columns", 0)
    return SymptomModels.fit(rows.schema, rows.batch, options, ordered=rows.order.kind == "time")


def _split_and_prepare(
    kind: InputKind,
    items: Dataset,
    other_categories: dict[str, np.ndarray],
    window: int,
    form: Inputs,
    resolution: int,
    device: torch.device,
    rng: np.random.Generator,
) -> tuple[Preprocessor, Split, PreparedRows, PreparedRows]:
    """Return the fitted preprocessor, the split, and the prepared rows of the training set and of the bank.

    `other_categories` holds the cells of the rows that a sample left out. They count as training rows in a vocabulary.
    """
    batch, dependent = items.batch, items.order.kind == "time"
    fit_preprocessor = partial(
        Preprocessor.fit, kind, batch=batch, device=device, autocorrelated=dependent, resolution=resolution
    )

    def fit_vocabularies(in_training: np.ndarray) -> tuple[Vocabulary, ...]:
        others = (other_categories.get(name, np.empty(0, object)) for name in kind.schema.categorical)
        return tuple(
            fit_vocabulary(np.append(cells, more), np.append(in_training, np.ones(len(more), bool)))
            for cells, more in zip(batch.categories.T, others, strict=False)
        )

    vocabularies = fit_vocabularies(np.ones(len(batch), bool))
    preprocessor = fit_preprocessor(vocabularies)
    wide = len(batch) < _ROWS_PER_COLUMN[items.order.kind] * kind.width
    trained = wide or form != "plain" or any(vocabulary.rare for vocabulary in vocabularies)
    values, hashes = preprocessor.scaling.values.cpu().numpy(), preprocessor(batch, len(batch)).hashes.cpu().numpy()
    split = split_rows(values, hashes, int(window), rng, dependent=dependent, trained=trained, wide=wide)
    for_training = split.in_training & ~split.near_bank
    if wide or (trained and vocabularies):
        vocabularies = fit_vocabularies(split.in_training)
        preprocessor = fit_preprocessor(vocabularies, scaled_by=for_training if wide else slice(None))
    training, bank = (
        replace(preprocessor(batch[side], int(side.sum())), in_ranked=True) for side in (for_training, split.in_bank)
    )
    if wide and dependent:
        bank = bank.ranked_outside(split.blocks[split.in_bank])
    # The salt gives the training rows other noise than a bank with the same contents.
    return preprocessor, split, replace(training.ranked_alone() if wide else training, salt=1), bank
