"""`fit` and `refit`: check the options, read the rows, and hand them to `learning`."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch

from latentwatch.alarms import FalseAlarmBudget
from latentwatch.compute.devices import choose_device, run_on_device
from latentwatch.compute.transfers import exact_arithmetic
from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput
from latentwatch.core.results import MIN_ALPHA, MIN_WINDOW, OWN_FLOW, usual_window
from latentwatch.data.manifest import Manifest
from latentwatch.data.schema import Batch
from latentwatch.data.schema.columns import MAX_WIDTH
from latentwatch.detection.calibration.autocorrelation import find_order
from latentwatch.detection.detectors.registry import DETECTORS
from latentwatch.detection.fitting.dataset import MIN_ROWS, read_reference
from latentwatch.detection.fitting.pipeline import Stages, fit_reference
from latentwatch.detection.inputs import input_kind
from latentwatch.detection.reference import Reference
from latentwatch.flows import FLOWS

MAX_WINDOW = 1_000_000
MAX_PROJECTIONS = 10_000


def fit(
    rows: Any,
    window: int | None = None,
    detector: str = "auto",
    flow: str | Callable = "auto",
    alpha: float = 0.01,
    seed: int = 0,
    device: str = "auto",
    *,
    projections: int = 200,
    time: str | None = None,
    order: str = "auto",
    ignore: Iterable[str] = (),
    keep: Iterable[str] = (),
    segment: int = 1,
    train_for: str | float | None = None,
    false_alarm_every: str | int | None = None,
    progress: Stages = lambda stage, done: None,
    **reading: Any,
) -> Reference:
    """Learn what healthy windows look like from `rows`: a DataFrame, an array, a tensor or a path.

    `window` is 256 rows by default. With `segment`, the rows are the samples of a signal, so many of them are
    tested as one, and `window` counts those: 16 by default. `flow` is a name, or a flow of your own that has not
    seen these rows. `train_for` gives a flow's training a budget in time, in seconds or like "10m".

    `time` names the column that orders the rows. `order` says whether neighbouring rows depend on each other
    ("time") or not ("shuffle"). `ignore` leaves columns out, and `keep` monitors ones that look like ids or
    times. `progress` is called with a stage's name and the share of it that is done. The options for reading a
    file are `types`, `missing`, `decimal`, `dates`, `header`, `sheet` and `encoding`.
    """
    _check_count("segment", segment, 1, MAX_WIDTH)
    window = usual_window(segment) if window is None else window
    _check_choice("detector", detector, DETECTORS)
    if not callable(flow):
        _check_choice("flow", flow, ["auto", *FLOWS])
    _check_choice("order", order, ["auto", "time", "shuffle"])
    _check_count("window", window, MIN_WINDOW, MAX_WINDOW // segment)
    _check_count("projections", projections, 1, MAX_PROJECTIONS)
    _check_count("seed", seed, 0, 2**63 - 1)
    if not MIN_ALPHA <= alpha < 1:
        raise BadInput(f"alpha must be at least {MIN_ALPHA:g} and below 1, not {alpha}")
    FalseAlarmBudget.parse(false_alarm_every)
    choose_device(device)  # A wrong name is refused before the rows are read.
    seconds = None if train_for is None else parse_duration(str(train_for))

    progress("Reading the rows", 0)
    schema, batch, found = read_reference(
        rows, time=time, order=order, ignore=ignore, keep=keep, segment=segment, **reading
    )
    if callable(flow) and (schema.categorical or segment > 1):
        raise BadInput("a flow of your own takes numbers or images; fit on its latents to add categories or segments")
    if segment > 1:
        kind = input_kind(schema, segment)
        batch = kind.to_items(batch)
        if len(batch) < MIN_ROWS:
            raise BadInput(f"a reference needs at least {MIN_ROWS} segments, and this signal makes {len(batch)}")
        if order == "auto":
            found = find_order(dict(zip(kind.column_names, kind.numeric_columns(batch).T, strict=True)), {}, {})
    plan = Manifest(
        version="",
        schema=schema,
        vocabularies=(),
        window=int(window),
        segment=int(segment),
        alpha=float(alpha),
        false_alarm_every=None if false_alarm_every is None else str(false_alarm_every),
        detector=detector,
        flow=OWN_FLOW if callable(flow) else flow,
        projections=int(projections),
        flow_losses={},
        order=found.kind,
        order_reason=found.reason,
        rows=len(batch),
        bank_rows=0,
        seed=int(seed),
    )

    def learn_on(target: torch.device) -> Reference:
        with exact_arithmetic(target):
            return fit_reference(plan, batch, target, progress, seconds, flow if callable(flow) else None)

    return run_on_device(device, learn_on)


def refit(manifest: Manifest, batch: Batch, device: str = "auto") -> Reference:
    """The same columns and settings, on other rows. What "auto" chose is chosen afresh."""
    return fit(
        (manifest.schema, batch),
        manifest.window,
        manifest.detector,
        "auto" if manifest.flow_losses else manifest.flow,
        manifest.alpha,
        manifest.seed,
        device,
        projections=manifest.projections,
        order=manifest.order if manifest.order_reason == "as asked" else "auto",
        segment=manifest.segment,
        false_alarm_every=manifest.false_alarm_every,
    )


def _check_choice(option: str, value: str, choices: Iterable[str]) -> None:
    if value not in list(choices):
        raise BadInput(f"{option} must be one of {', '.join(choices)}, not {value!r}")


def _check_count(option: str, value: int, low: int, high: int) -> None:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise BadInput(f"{option} must be a whole number from {low:,} to {high:,}, not {value!r}")
