"""`fit`: rows to a calibrated reference."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec
import numpy as np
import torch

from latentwatch.alarms import Budget
from latentwatch.errors import BadInput
from latentwatch.flows import FLOWS, train_flow
from latentwatch.manifest import Manifest
from latentwatch.records import MIN_WINDOW
from latentwatch.reference import storage
from latentwatch.reference.detectors import DETECTORS
from latentwatch.reference.encoding import Encoder, Latents
from latentwatch.reference.fitted import Fitted, choose_device
from latentwatch.reference.levels import Leveller
from latentwatch.reference.nulls import calibrate
from latentwatch.reference.outlook import outlook
from latentwatch.reference.panel import Panel
from latentwatch.reference.parts.base import Lesson
from latentwatch.reference.reference import Reference
from latentwatch.reference.source import read_reference
from latentwatch.reference.split import split_rows
from latentwatch.reference.stand_ins import StandIns
from latentwatch.reference.vocabulary import learn_vocabulary

MAX_WINDOW = 1_000_000
MAX_PROJECTIONS = 10_000
MIN_ALPHA = 1e-6


@torch.no_grad()
def fit(
    rows: Any,
    window: int = 256,
    detector: str = "auto",
    flow: str = "auto",
    alpha: float = 0.01,
    seed: int = 0,
    device: str = "auto",
    *,
    projections: int = 200,
    time: str | None = None,
    order: str = "auto",
    ignore: Iterable[str] = (),
    keep: Iterable[str] = (),
    false_alarm_every: str | int | None = None,
    progress: Callable[[str, float], None] = lambda stage, done: None,
) -> Reference:
    """Learn what healthy windows look like from `rows`: a DataFrame, an array, a tensor or a path.

    `time` names the column that orders the rows. `order` says whether neighbouring rows depend on each other
    ("time") or not ("shuffle"). `ignore` leaves columns out, and `keep` monitors ones that look like ids or
    times. `progress` is called with a stage's name and the share of it that is done.
    """
    _check_choice("detector", detector, DETECTORS)
    _check_choice("flow", flow, ["auto", *FLOWS])
    _check_choice("order", order, ["auto", "time", "shuffle"])
    _check_count("window", window, MIN_WINDOW, MAX_WINDOW)
    _check_count("projections", projections, 1, MAX_PROJECTIONS)
    _check_count("seed", seed, 0, 2**63 - 1)
    if not MIN_ALPHA <= alpha < 1:
        raise BadInput(f"alpha must be at least {MIN_ALPHA:g} and below 1, not {alpha}")
    Budget.parse(false_alarm_every)
    target, rng, chosen = choose_device(device), np.random.default_rng(seed), DETECTORS[detector]

    progress("Reading the rows", 0)
    schema, batch, found = read_reference(rows, time=time, order=order, ignore=ignore, keep=keep)
    dependent = found.kind == "time"
    vocabularies = tuple(learn_vocabulary(values, np.ones(len(batch), bool)) for values in batch.categories.T)
    encoder = Encoder.learn(schema, vocabularies, batch, target, bursty=dependent)
    plain = chosen.keeps_ties(flow)
    trained = not plain or any(vocabulary.rare for vocabulary in vocabularies)
    values, hashes = encoder.scaling.values.cpu().numpy(), encoder(batch, len(batch)).hashes
    split = split_rows(values, hashes, window, rng, dependent=dependent, trained=trained)
    if trained and vocabularies:
        vocabularies = tuple(learn_vocabulary(values, split.in_training) for values in batch.categories.T)
        encoder = Encoder.learn(schema, vocabularies, batch, target, bursty=dependent)
    training, bank = (encoder(batch[side], int(side.sum())) for side in (split.in_training, split.in_bank))

    training = replace(training, salt=1)  # or a bank with the same contents would get the same noise

    inputs = encoder.flow_inputs(training, plain=plain)
    best = train_flow(flow, inputs, int(seed), partial(progress, "Training the flow"))
    if chosen.keeps_ties(best.name) and not plain:  # "auto" chose the identity
        plain, inputs = True, encoder.flow_inputs(training, plain=True)

    progress("Calibrating", 0)
    lesson = Lesson(
        encoder=encoder,
        training=training,
        training_latents=Latents(*best.flow(inputs)),
        bank=bank,
        bank_latents=Latents(*best.flow(encoder.flow_inputs(bank, plain=plain))),
        projections=projections,
        rng=rng,
    )
    parts = [part.learn(lesson) for part in chosen.parts(encoder)]
    panel = Panel(parts, chosen.deciding, len(batch), len(bank))
    measured = [part.measure_bank(bank, lesson.bank_latents, split.blocks) for part in parts]
    calibration = calibrate(panel, measured, split, int(window), rng, partial(progress, "Calibrating"))

    manifest = Manifest(
        version="",
        schema=schema,
        vocabularies=vocabularies,
        window=int(window),
        alpha=float(alpha),
        false_alarm_every=None if false_alarm_every is None else str(false_alarm_every),
        detector=detector,
        flow=best.name,
        projections=int(projections),
        flow_losses={} if flow != "auto" else {name: round(loss, 3) for name, loss in best.losses.items()},
        order=found.kind,
        order_reason=found.reason,
        rows=len(batch),
        bank_rows=len(bank),
        seed=int(seed),
    )
    leveller = Leveller.learn(encoder, split.copies)
    stand_ins = StandIns.learn(batch[split.in_training], batch[split.in_bank])
    reference = Reference(manifest, Fitted(encoder, best.flow, panel, calibration, leveller, stand_ins))
    version = hashlib.sha256(msgspec.json.encode(manifest) + storage.serialise(reference.fitted.tensors())).hexdigest()
    progress("Trying faults", 0)
    lines = outlook(reference, batch[split.in_bank], rng)
    reference.manifest = replace(manifest, version=version[:12], outlook=lines)
    return reference


def _check_choice(option: str, value: str, choices: Iterable[str]) -> None:
    if value not in list(choices):
        raise BadInput(f"{option} must be one of {', '.join(choices)}, not {value!r}")


def _check_count(option: str, value: int, low: int, high: int) -> None:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise BadInput(f"{option} must be a whole number from {low:,} to {high:,}, not {value!r}")
