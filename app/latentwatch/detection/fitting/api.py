"""Provide `fit` and `refit`, which prepare the rows and the options and then run the pipeline."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from latentwatch.compute.devices import choose_device, run_on_device
from latentwatch.compute.transfers import exact_arithmetic
from latentwatch.core.errors import BadInput
from latentwatch.data.manifest import Manifest
from latentwatch.data.readers.options import ReadOptions
from latentwatch.data.schema import Batch
from latentwatch.detection.fitting.dataset import (
    Dataset,
    cut_into_items,
    dataset_for_refit,
    read_reference,
    with_own_column_names,
)
from latentwatch.detection.fitting.pipeline import StageProgress, fit_reference
from latentwatch.detection.quality import QualityModel, fit_quality
from latentwatch.detection.reference import Reference
from latentwatch.fit_options import DEFAULTS, FitOptions


def fit(
    rows: Any,
    window: int | None = DEFAULTS.window,
    detector: str = DEFAULTS.detector,
    flow: str | Callable = DEFAULTS.flow,
    alpha: float = DEFAULTS.alpha,
    seed: int = DEFAULTS.seed,
    device: str = "auto",
    *,
    projections: int = DEFAULTS.projections,
    time: str | None = None,
    order: str = DEFAULTS.order,
    ignore: Iterable[str] = (),
    keep: Iterable[str] = (),
    types: Mapping[str, str] | None = None,
    encoder: str | Mapping[str, str] | None = None,
    missing: Iterable[str | float] = (),
    context: Iterable[str] = (),
    slices: Iterable[str] = (),
    prediction: str | Iterable[str] = (),
    label: str | None = None,
    threshold: float | None = None,
    segment: int = DEFAULTS.segment,
    train_for: str | float | None = None,
    false_alarm_every: str | int | None = None,
    progress: StageProgress = lambda stage, done: None,
    **reading: Any,
) -> Reference:
    """Fit a reference, which describes healthy windows, on rows that are known to be healthy.

    Args:
        rows: A DataFrame, an array, a tensor, a list of records or tensors, or the path of a file or a folder.
        window: The number of rows that are tested together. The default is 256, or 16 segments for a signal.
        detector: "auto" combines many statistics. Any other name, such as "god2ks" or "ddks", uses that one alone.
        flow: The name of a flow, or "auto" to choose one, or a flow of your own that has not seen these rows.
        alpha: The share of healthy windows that may be marked as drifted. It does not set how often you are alerted.
        seed: Fixes the split of the rows, the flow's training and the calibration.
        device: "auto", "cpu", "cuda" or "cuda:N".
        projections: The number of random directions that GOD2KS uses.
        time: The column that orders the rows.
        order: "time" if neighbouring rows depend on each other, "shuffle" if they do not, or "auto" to find out.
        ignore: The columns to leave out.
        keep: The columns to monitor even though they look like ids or times.
        types: How to read some columns, as {name: "number", "category", "id", "text" or "image"}.
        encoder: For text and photos: "auto", "none", a Hugging Face model or its folder, or {name: one of those}.
        missing: Further values that mean "missing". Write "COLUMN=VALUE" for one that applies to a single column.
        context: Columns that explain the others, such as a region. A change in their own mix raises no alarm.
        slices: Categorical columns whose values are each compared with the rest. Those with few values always are.
        prediction: The column, or the columns, of your model's output: scores, a class or a number.
        label: The column of the true outcomes. With it, each verdict estimates the model's quality.
        threshold: The score from which a binary model predicts its positive class. It is 0.5 for probabilities.
        segment: If it is above 1, the rows are the samples of a signal, and this many are tested as one segment.
        train_for: A time budget for training the flow, in seconds or as text such as "10m".
        false_alarm_every: The budget for false alarms, as a number of windows or a time such as "90d".
        progress: Is called with the name of a stage and the share of that stage that is done.
        **reading: How to read a file, if the guess is wrong: `decimal`, `dates`, `header`, `sheet` and `encoding`.

    Raises:
        BadInput: An option is not valid, or the rows cannot make a reference.
    """
    options = FitOptions(
        window=window,
        segment=segment,
        detector=detector,
        flow=DEFAULTS.flow if callable(flow) else flow,
        train_for=train_for,
        alpha=alpha,
        time=time,
        order=order,
        ignore=ignore,  # type: ignore[arg-type]
        keep=keep,  # type: ignore[arg-type]
        types=dict(types or {}),
        encoder=dict(encoder) if isinstance(encoder, Mapping) else encoder,
        missing=missing,  # type: ignore[arg-type]
        context=context,  # type: ignore[arg-type]
        slices=slices,  # type: ignore[arg-type]
        prediction=() if prediction is None else prediction,  # type: ignore[arg-type]
        label=label,
        threshold=threshold,
        false_alarm_every=false_alarm_every,
        projections=projections,
        seed=seed,
    )
    choose_device(device)  # This refuses a wrong name before the rows are read.
    progress("Reading the rows", 0)
    dataset = read_reference(rows, options, ReadOptions(**reading, warns=False))  # The manifest holds the notes.
    if callable(flow) and (dataset.schema.categorical or dataset.schema.contents or segment > 1 or options.context):
        raise BadInput(
            "a flow of your own takes numbers or images; for categories, text, segments or context, fit on its latents"
        )
    return _fit_dataset(dataset, options, device, progress, flow if callable(flow) else None)


def refit(
    manifest: Manifest,
    batch: Batch,
    device: str = "auto",
    options: FitOptions | None = None,
    quality: QualityModel | None = None,
) -> Reference:
    """Fit a reference with the columns and the options of an earlier one, on other rows.

    Args:
        manifest: The manifest of the earlier reference.
        batch: The new rows, read with that manifest's schema.
        device: "auto", "cpu", "cuda" or "cuda:N".
        options: The options to use in place of those of the earlier reference.
        quality: What the earlier reference learned from labels. Traffic has none, so it is kept as it is.
    """
    options = options or FitOptions.for_refit(manifest)
    dataset = dataset_for_refit(manifest.schema, batch, options)
    return _fit_dataset(
        dataset, options, device, lambda *_: None, None, quality and quality.for_schema(manifest.schema)
    )


def _fit_dataset(
    rows: Dataset,
    options: FitOptions,
    device: str,
    progress: StageProgress,
    custom_flow: Callable | None,
    quality: QualityModel | None = None,
) -> Reference:
    items, options = cut_into_items(rows, options), with_own_column_names(options, rows.schema)
    if options.prediction and quality is None:
        progress("Fitting the model's quality", 0)
        quality = fit_quality(rows.schema, rows.batch, options, ordered=rows.order.kind == "time")

    def fit_on(target: torch.device) -> Reference:
        with exact_arithmetic(target):
            return fit_reference(items, options, target, progress, custom_flow, quality)

    return run_on_device(device, fit_on)
