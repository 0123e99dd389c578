"""From typed rows to a calibrated reference: split them, train the flow, teach the parts, and draw the null."""

import hashlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
import torch

from latentwatch.core.errors import BadInput
from latentwatch.core.results import OWN_FLOW
from latentwatch.data.manifest import Manifest
from latentwatch.data.schema import Batch
from latentwatch.detection import serialization
from latentwatch.detection.augmentation import HeldOutImages
from latentwatch.detection.calibration.conformal import RowConformal
from latentwatch.detection.calibration.null_sampling import fit_calibration, stored_by_row
from latentwatch.detection.calibration.split import split_rows
from latentwatch.detection.category_codes import fit_vocabulary
from latentwatch.detection.detectors.base import FitContext, Statistic
from latentwatch.detection.detectors.ensemble import RowFeatures
from latentwatch.detection.detectors.registry import Detector, statistic_keys
from latentwatch.detection.fitting.sensitivity import sensitivity_report
from latentwatch.detection.inputs import input_kind
from latentwatch.detection.mean_shift import ColumnMeanShift
from latentwatch.detection.preprocessing import Latents, Preprocessor
from latentwatch.detection.reference import Reference
from latentwatch.detection.replay_guard import TrainingRowSubstitution
from latentwatch.detection.state import FittedState
from latentwatch.flows import TrainedFlow, train_flow
from latentwatch.flows.custom import CustomFlow

Stages = Callable[[str, float], None]  # called with a stage's name, and the share of it that is done

# Scales and ranks that were learned with the bank's help treat its rows a little differently from fresh ones. The
# differences of all columns add up, to about √(columns / rows) standard errors of a large window. With fewer rows for
# each column than this, that is more than a tenth, and so the training rows alone set the scales and their own ranks.
# Rows in time order each say less; their figure was set by trial on autocorrelated noise.
_ROWS_PER_COLUMN = {"shuffle": 100, "time": 400}


@torch.no_grad()
def fit_reference(
    plan: Manifest, batch: Batch, device: torch.device, progress: Stages, seconds: float | None, own: Callable | None
) -> Reference:
    """`plan` holds the settings. `batch` is already cut, if it is a signal."""
    rng, dependent = np.random.default_rng(plan.seed), plan.order == "time"
    schema = input_kind(plan.schema, plan.segment)
    plan = replace(plan, statistics=statistic_keys(plan.detector, schema.default_statistics))
    detector = Detector.of(plan.statistics)
    vocabularies = tuple(fit_vocabulary(values, np.ones(len(batch), bool)) for values in batch.categories.T)
    preprocessor = Preprocessor.fit(schema, vocabularies, batch, device, autocorrelated=dependent)
    kind = detector.inputs(plan.flow)
    wide = len(batch) < _ROWS_PER_COLUMN[plan.order] * schema.width
    trained = wide or kind != "plain" or any(vocabulary.rare for vocabulary in vocabularies)
    values, hashes = preprocessor.scaling.values.cpu().numpy(), preprocessor(batch, len(batch)).hashes.cpu().numpy()
    split = split_rows(values, hashes, plan.window, rng, dependent=dependent, trained=trained, wide=wide)
    for_learning = split.in_training & ~split.near_bank
    if wide or (trained and vocabularies):
        vocabularies = tuple(fit_vocabulary(values, split.in_training) for values in batch.categories.T)
        scaled_by = for_learning if wide else slice(None)
        preprocessor = Preprocessor.fit(
            schema, vocabularies, batch, device, autocorrelated=dependent, scaled_by=scaled_by
        )
    training, bank = (
        replace(preprocessor(batch[side], int(side.sum())), in_ranked=True) for side in (for_learning, split.in_bank)
    )
    if wide and dependent:
        bank = bank.ranked_outside(split.blocks[split.in_bank])
    # The salt keeps a bank with the same contents from getting the same noise.
    training = replace(training.ranked_alone() if wide else training, salt=1)

    inputs = preprocessor.flow_inputs(training, kind)
    if own is None:
        report = partial(progress, "Training the flow")
        best = train_flow(plan.flow, inputs, plan.seed, report, shape=schema.grid, seconds=seconds)
    else:
        best = TrainedFlow(OWN_FLOW, CustomFlow(own, inputs), {})
    if detector.inputs(best.name) != kind:  # "auto" chose the identity
        kind = detector.inputs(best.name)
        inputs = preprocessor.flow_inputs(training, kind)

    progress("Calibrating", 0)
    context = FitContext(
        preprocessor=preprocessor,
        flow=best.flow,
        training=training,
        training_latents=Latents.of(best.flow, inputs),
        bank=bank,
        bank_latents=Latents.of(best.flow, preprocessor.flow_inputs(bank, kind)),
        projections=plan.projections,
        rng=rng,
    )
    parts = [part.fit(context) for part in detector.row_statistics(preprocessor)]
    ensemble = detector.ensemble(parts, len(batch), len(bank), best.flow.width)
    features = [stored_by_row(part.bank_row_features(bank, context.bank_latents, split.blocks)) for part in parts]

    def measure_all_rows(some: list[Statistic]) -> RowFeatures:
        rows = preprocessor(batch, len(batch))  # these parts read only the columns, so any latents will do
        return [stored_by_row(part.row_features(rows, context.bank_latents)) for part in some]

    report = partial(progress, "Calibrating")
    calibration = fit_calibration(
        ensemble, features[: len(ensemble.statistics)], measure_all_rows, split, plan.window, rng, report
    )
    if not all(np.isfinite(table).all() for table in calibration.arrays.values()):
        raise BadInput(f"the {best.name} flow and the {plan.detector} detector give these rows no finite scores")

    manifest = replace(
        plan,
        vocabularies=vocabularies,
        flow=best.name,
        flow_losses={} if plan.flow != "auto" else {name: round(loss, 3) for name, loss in best.losses.items()},
        bank_rows=len(bank),
    )
    held_out = batch[split.in_bank]
    fitted = FittedState(
        preprocessor,
        best.flow,
        kind,
        ensemble,
        calibration,
        ColumnMeanShift.fit(preprocessor, split.mean_multiplicity),
        TrainingRowSubstitution.fit(batch[split.in_training], held_out),
        parts,
        RowConformal.fit(parts, features),
        HeldOutImages.fit(held_out, schema.picture_shape, plan.seed),
    )
    reference = Reference(manifest, fitted)
    version = hashlib.sha256(
        msgspec.json.encode(manifest, enc_hook=str) + serialization.serialise(fitted.tensors())
    ).hexdigest()
    progress("Trying faults", 0)
    reference.manifest = replace(manifest, version=version[:12], outlook=sensitivity_report(reference, held_out, rng))
    return reference
