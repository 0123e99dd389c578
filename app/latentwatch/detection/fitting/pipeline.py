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
from latentwatch.detection.augmentation import SpareImages
from latentwatch.detection.calibration.conformal import Singles
from latentwatch.detection.calibration.null_sampling import calibrate, stored_by_row
from latentwatch.detection.calibration.split import split_rows
from latentwatch.detection.category_codes import learn_vocabulary
from latentwatch.detection.detectors.base import Lesson, Part
from latentwatch.detection.detectors.ensemble import Measured
from latentwatch.detection.detectors.registry import DETECTORS
from latentwatch.detection.fitting.sensitivity import outlook
from latentwatch.detection.inputs.grids import segmented
from latentwatch.detection.mean_shift import Leveller
from latentwatch.detection.preprocessing import Encoder, Latents
from latentwatch.detection.reference import Reference
from latentwatch.detection.replay_guard import StandIns
from latentwatch.detection.state import Fitted
from latentwatch.flows import TrainedFlow, train_flow
from latentwatch.flows.custom import OwnFlow

Stages = Callable[[str, float], None]  # called with a stage's name, and the share of it that is done

# Scales and ranks that were learned with the bank's help treat its rows a little differently from fresh ones. The
# differences of all columns add up, to about √(columns / rows) standard errors of a large window. With fewer rows for
# each column than this, that is more than a tenth, and so the training rows alone set the scales and their own ranks.
# Rows in time order each say less; their figure was set by trial on autocorrelated noise.
_ROWS_PER_COLUMN = {"shuffle": 100, "time": 400}


@torch.no_grad()
def learn(
    plan: Manifest, batch: Batch, device: torch.device, progress: Stages, seconds: float | None, own: Callable | None
) -> Reference:
    """`plan` holds the settings. `batch` is already cut, if it is a signal."""
    rng, detector, dependent = np.random.default_rng(plan.seed), DETECTORS[plan.detector], plan.order == "time"
    schema = segmented(plan.schema, plan.segment)
    vocabularies = tuple(learn_vocabulary(values, np.ones(len(batch), bool)) for values in batch.categories.T)
    encoder = Encoder.learn(schema, vocabularies, batch, device, bursty=dependent)
    kind = detector.inputs(plan.flow)
    wide = len(batch) < _ROWS_PER_COLUMN[plan.order] * schema.width
    trained = wide or kind != "plain" or any(vocabulary.rare for vocabulary in vocabularies)
    values, hashes = encoder.scaling.values.cpu().numpy(), encoder(batch, len(batch)).hashes.cpu().numpy()
    split = split_rows(values, hashes, plan.window, rng, dependent=dependent, trained=trained, wide=wide)
    for_learning = split.in_training & ~split.near_bank
    if wide or (trained and vocabularies):
        vocabularies = tuple(learn_vocabulary(values, split.in_training) for values in batch.categories.T)
        scaled_by = for_learning if wide else slice(None)
        encoder = Encoder.learn(schema, vocabularies, batch, device, bursty=dependent, scaled_by=scaled_by)
    training, bank = (
        replace(encoder(batch[side], int(side.sum())), in_ranked=True) for side in (for_learning, split.in_bank)
    )
    if wide and dependent:
        bank = bank.ranked_outside(split.blocks[split.in_bank])
    # The salt keeps a bank with the same contents from getting the same noise.
    training = replace(training.ranked_alone() if wide else training, salt=1)

    inputs = encoder.flow_inputs(training, kind)
    if own is None:
        report = partial(progress, "Training the flow")
        best = train_flow(plan.flow, inputs, plan.seed, report, shape=encoder.grid, seconds=seconds)
    else:
        best = TrainedFlow(OWN_FLOW, OwnFlow(own, inputs), {})
    if detector.inputs(best.name) != kind:  # "auto" chose the identity
        kind = detector.inputs(best.name)
        inputs = encoder.flow_inputs(training, kind)

    progress("Calibrating", 0)
    lesson = Lesson(
        encoder=encoder,
        flow=best.flow,
        training=training,
        training_latents=Latents.of(best.flow, inputs),
        bank=bank,
        bank_latents=Latents.of(best.flow, encoder.flow_inputs(bank, kind)),
        projections=plan.projections,
        rng=rng,
    )
    parts = [part.learn(lesson) for part in detector.row_parts(encoder)]
    panel = detector.panel(parts, len(batch), len(bank), best.flow.width)
    measured = [stored_by_row(part.measure_bank(bank, lesson.bank_latents, split.blocks)) for part in parts]

    def measure_all_rows(some: list[Part]) -> Measured:
        rows = encoder(batch, len(batch))  # these parts read only the columns, so any latents will do
        return [stored_by_row(part.measure(rows, lesson.bank_latents)) for part in some]

    report = partial(progress, "Calibrating")
    calibration = calibrate(panel, measured[: len(panel.parts)], measure_all_rows, split, plan.window, rng, report)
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
    fitted = Fitted(
        encoder,
        best.flow,
        panel,
        calibration,
        Leveller.learn(encoder, split.copies),
        StandIns.learn(batch[split.in_training], held_out),
        parts,
        Singles.learn(parts, measured),
        SpareImages.learn(held_out, schema.image, plan.seed),
    )
    reference = Reference(manifest, fitted)
    version = hashlib.sha256(msgspec.json.encode(manifest) + serialization.serialise(fitted.tensors())).hexdigest()
    progress("Trying faults", 0)
    reference.manifest = replace(manifest, version=version[:12], outlook=outlook(reference, held_out, rng))
    return reference
