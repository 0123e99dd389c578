"""Define and check the options that `fit`, `learn` and `refit` share, in Python, the command line and HTTP.

The API and `--help` import this module, so it imports neither torch nor NumPy.
"""

import math
import os
from numbers import Integral
from typing import TYPE_CHECKING, Annotated, Any, Self

import msgspec
from msgspec.structs import force_setattr

from latentwatch.alarms import FalseAlarmBudget
from latentwatch.core.durations import parse_duration
from latentwatch.core.errors import BadInput, option
from latentwatch.core.results import MIN_ALPHA, MIN_WINDOW, usual_window

if TYPE_CHECKING:
    from latentwatch.data.manifest import Manifest

# Each of these detectors decides with one statistic. Its class is given as text, relative to detection/detectors/,
# because importing it would import torch.
PLAIN_DETECTORS = {
    "ddks": "papers.ddks:Ddks",
    "ddks-mean": "papers.ddks:MeanDdks",
    "ddks-subsampled": "papers.accelerated:SubsampledDdks",
    "god1cvm": "papers.god1ks:God1cvm",
    "god1js": "papers.god1ks:God1js",
    "god1ks": "papers.god1ks:God1ks",
    "god2cvm": "papers.god2ks:God2cvm",
    "god2js": "papers.god2ks:God2js",
    "god2ks": "papers.god2ks:God2ks",
    "god2ks-autoencoder": "papers.autoencoded:Autoencoded",
    "klod": "papers.klod:Klod",
    "klod-mean": "papers.klod:KlodMean",
    "rdks": "papers.accelerated:Rdks",
    "tytest": "papers.tytest:TyTest",
    "vdks": "papers.accelerated:Vdks",
}
DETECTOR_NAMES = ("auto", *PLAIN_DETECTORS)
# The registry of flows imports torch too, so its names are repeated here. A test compares them.
FLOW_NAMES = "auto", "identity", "whiten", "realnvp", "spline", "glow", "paper-realnvp"
ORDERS = "auto", "time", "shuffle"
COLUMN_TYPES = "number", "category", "id", "text", "image"
ALL_COLUMNS = "*"  # In the option `encoder`, this key stands for every column that is not named.

MAX_SEGMENT = 8192  # A segment is tested as one row, and this is the most values that a row may have.
# These two were chosen by hand, far above any useful value, so that a mistake cannot use up the memory.
_MAX_WINDOW_ROWS = 1_000_000
_MAX_PROJECTIONS = 10_000
_MAX_SEED = 2**63 - 1


def _limits(**keywords: Any) -> msgspec.Meta:
    """State a field's limits in the OpenAPI spec. `FitOptions` checks them itself, for all interfaces alike."""
    return msgspec.Meta(extra_json_schema=keywords)


class FitOptions(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """The options that decide what is fitted. Each has the meaning that `latentwatch.fit` documents."""

    window: Annotated[int, _limits(minimum=MIN_WINDOW, maximum=_MAX_WINDOW_ROWS)] | None = None
    segment: Annotated[int, _limits(minimum=1, maximum=MAX_SEGMENT)] = 1
    detector: Annotated[str, _limits(enum=list(DETECTOR_NAMES))] = "auto"
    flow: Annotated[str, _limits(enum=list(FLOW_NAMES))] = "auto"
    train_for: str | float | None = None
    alpha: Annotated[float, _limits(minimum=MIN_ALPHA, exclusiveMaximum=1)] = 0.01
    time: str | None = None
    order: Annotated[str, _limits(enum=list(ORDERS))] = "auto"
    ignore: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    types: dict[str, Annotated[str, _limits(enum=list(COLUMN_TYPES))]] = {}
    encoder: str | dict[str, str] | None = None
    missing: tuple[str | int | float, ...] = ()
    context: tuple[str, ...] = ()
    slices: tuple[str, ...] = ()
    prediction: str | tuple[str, ...] = ()
    label: str | None = None
    threshold: float | None = None
    false_alarm_every: str | int | None = None
    projections: Annotated[int, _limits(minimum=1, maximum=_MAX_PROJECTIONS)] = 200
    seed: Annotated[int, _limits(minimum=0, maximum=_MAX_SEED)] = 0

    def __post_init__(self) -> None:
        for name in (
            "ignore",
            "keep",
            "missing",
            "context",
            "slices",
            "prediction",
        ):  # In Python, each may be one value or an iterable.
            values = getattr(self, name)
            force_setattr(self, name, (values,) if isinstance(values, str | int | float) else tuple(values))
        _check_count("segment", self.segment, 1, MAX_SEGMENT)
        _check_count("window", self.window_size, MIN_WINDOW, _MAX_WINDOW_ROWS // self.segment)
        _check_count("projections", self.projections, 1, _MAX_PROJECTIONS)
        _check_count("seed", self.seed, 0, _MAX_SEED)
        _check_choice("detector", self.detector, DETECTOR_NAMES)
        _check_choice("flow", self.flow, FLOW_NAMES)
        _check_choice("order", self.order, ORDERS)
        for column, kind in self.types.items():
            _check_choice(f"the type of the column {column!r}", kind, COLUMN_TYPES)
        if not all(name and isinstance(name, str) for name in self.encoders.values()):
            raise BadInput(option("encoder") + " must be auto, none, the name of a model or the path of its folder")
        if not MIN_ALPHA <= self.alpha < 1:
            raise BadInput(f"alpha must be at least {MIN_ALPHA:g} and below 1, not {self.alpha}")
        if (self.context or self.slices) and (self.detector != "auto" or self.segment > 1):
            raise BadInput("context columns and slices need a table of rows, not segments, and the detector auto")
        if self.prediction and self.segment > 1:
            raise BadInput(option("prediction") + " needs a table of rows, not segments")
        if self.label is not None and not self.prediction:
            raise BadInput(option("label") + " needs " + option("prediction") + ", the column of the model's output")
        if self.threshold is not None and (self.label is None or not math.isfinite(self.threshold)):
            raise BadInput(option("threshold") + " must be a finite number, and needs " + option("label"))
        FalseAlarmBudget.parse(self.false_alarm_every)
        self.training_seconds()

    @classmethod
    def for_refit(cls, manifest: "Manifest") -> Self:
        """Return the options that fit a reference again on other rows. What "auto" chose is chosen again."""
        return cls(
            window=manifest.window,
            segment=manifest.segment,
            detector=manifest.detector,
            flow="auto" if manifest.flow_losses else manifest.flow,
            alpha=manifest.alpha,
            order=manifest.requested_order,
            encoder={one.name: one.encoder.name if one.encoder else "none" for one in manifest.schema.contents},
            context=manifest.context,
            slices=manifest.slices,
            prediction=manifest.prediction,
            false_alarm_every=manifest.false_alarm_every,
            projections=manifest.projections,
            seed=manifest.seed,
        )

    @property
    def window_size(self) -> int:
        """Return the size of a window: in rows, or in segments for a signal."""
        return usual_window(self.segment) if self.window is None else self.window

    @property
    def encoders(self) -> dict[str, str]:
        """Return the option `encoder` by column."""
        given = {} if self.encoder is None else self.encoder
        named = given if isinstance(given, dict) else {ALL_COLUMNS: given}
        return {column: os.fspath(one) if isinstance(one, os.PathLike) else one for column, one in named.items()}

    @property
    def encodes_images(self) -> bool:
        """Tell whether rows that are images go through an encoder. Otherwise their pixels are watched."""
        return any(name != "none" for name in self.encoders.values())

    def training_seconds(self) -> float | None:
        """Return the time that a flow may train for, or None if its budget is in steps."""
        return None if self.train_for is None else parse_duration(str(self.train_for))

    def keywords(self) -> dict[str, Any]:
        """Return the options as keyword arguments of `latentwatch.fit`."""
        return {name: getattr(self, name) for name in FitOptions.__struct_fields__}

    def manifest_fields(self) -> dict[str, Any]:
        """Return the fields of a manifest that these options alone decide."""
        return {
            "window": int(self.window_size),
            "segment": int(self.segment),
            "detector": self.detector,
            "alpha": float(self.alpha),
            "order_option": self.order,
            "context": self.context,
            "slices": self.slices,
            "prediction": tuple(self.prediction),
            "false_alarm_every": None if self.false_alarm_every is None else str(self.false_alarm_every),
            "projections": int(self.projections),
            "seed": int(self.seed),
        }


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise BadInput(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def _check_count(name: str, value: Any, low: int, high: int) -> None:
    if not isinstance(value, Integral) or not low <= int(value) <= high:
        raise BadInput(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")


DEFAULTS = FitOptions()
