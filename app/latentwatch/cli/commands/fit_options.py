"""Declare the flags of `FitOptions` once, for every command that fits a reference."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any

from latentwatch.cli.commands.options import FalseAlarmEvery, option
from latentwatch.fit_options import ALL_COLUMNS, DEFAULTS, FLOW_NAMES, FitOptions

_Repeated = list[str] | None
_FLAGS: dict[str, Any] = {
    "window": Annotated[int | None, option("window", "The rows tested together. Default: 256, or 16 segments.", "N")],
    "segment": Annotated[int, option("segment", "Test this many successive rows as one segment of a signal.", "N")],
    "detector": Annotated[str, option("detector", "auto, god2ks, god1ks, ddks, or a variant in docs/fitting.md.", "D")],
    "flow": Annotated[str, option("flow", f"One of {', '.join(FLOW_NAMES)}.", "F")],
    "train_for": Annotated[str | None, option("train-for", "How long the flow may train, such as 10m.", "TIME")],
    "alpha": Annotated[float, option("alpha", "The share of healthy windows that may count as drifted.", "A")],
    "time": Annotated[str | None, option("time", "The column that orders the rows.", "COL")],
    "order": Annotated[str, option("order", "time if neighbouring rows are alike, shuffle if not, or auto.", "ORDER")],
    "ignore": Annotated[_Repeated, option("ignore", "Leave a column out. Repeatable.", "COL")],
    "keep": Annotated[_Repeated, option("keep", "Monitor a column that looks like an id or time. Repeatable.", "COL")],
    "types": Annotated[
        _Repeated, option("type", "Read a column as number, category, id, text or image. Repeatable.", "COL=TYPE")
    ],
    "encoder": Annotated[
        _Repeated,
        option("encoder", "For text and photos: auto, none, a model or its folder; COL=E for one. Repeatable.", "E"),
    ],
    "missing": Annotated[
        _Repeated,
        option("missing", "A value that means missing, such as -200; COL=VALUE for one column. Repeatable.", "VALUE"),
    ],
    "context": Annotated[
        _Repeated, option("context", "A column that explains the others, and may itself change. Repeatable.", "COL")
    ],
    "slices": Annotated[
        _Repeated, option("slice", "Compare the rows of each of this column's values with the rest. Repeatable.", "COL")
    ],
    "prediction": Annotated[
        _Repeated, option("prediction", "Your model's output: a score, a class or a number. Repeatable.", "COL")
    ],
    "label": Annotated[str | None, option("label", "The true outcome, to estimate the model's quality.", "COL")],
    "threshold": Annotated[float | None, option("threshold", "The score that makes a prediction positive.", "T")],
    "false_alarm_every": FalseAlarmEvery,
    "projections": Annotated[int, option("projections", "The number of random directions for GOD2KS.", "K")],
    "seed": Annotated[int, option("seed", "Fixes the split, the flow and the calibration.", "N")],
}


def with_fit_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's keyword-only parameter `options` by one flag for each field of `FitOptions`.

    If that parameter is a dict, the flags have no defaults, and it gets only those that were given.
    """
    parameters = dict(inspect.signature(command).parameters)
    replaced = parameters.pop("options")
    has_defaults = replaced.annotation is FitOptions

    @wraps(command)
    def parse_and_run(**arguments: Any) -> None:
        given = {name: value for name in _FLAGS if (value := arguments.pop(name)) is not None}
        given["types"] = {column: kind for column, _, kind in (one.rpartition("=") for one in given.get("types", ()))}
        if "encoder" in given:
            pairs = (one.rpartition("=") for one in given["encoder"])
            given["encoder"] = {column or ALL_COLUMNS: name for column, _, name in pairs}
        command(options=FitOptions(**given) if has_defaults else given, **arguments)

    for name, flag in _FLAGS.items():
        default = getattr(DEFAULTS, name) if has_defaults else None
        default = None if default in ((), {}) else default  # Typer takes None for a repeatable flag that is not given.
        parameters[name] = replaced.replace(name=name, annotation=flag, default=default)
    parse_and_run.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    return parse_and_run
