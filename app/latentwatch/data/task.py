"""Describe what the user's model predicts, and read its labels."""

import math
import reprlib
from collections.abc import Iterable
from functools import cached_property
from typing import Literal

import msgspec
import numpy as np

from latentwatch.core.errors import BadInput
from latentwatch.core.quality import Metric
from latentwatch.data.schema.batch import Batch
from latentwatch.data.schema.coerce import as_category, is_missing_word
from latentwatch.data.schema.columns import Column
from latentwatch.data.schema.schema import Schema

UNKNOWN_CLASS = -1  # This stands for a class that the reference lacks. Predicting it, or for it, is always wrong.


class Task(msgspec.Struct, frozen=True, kw_only=True, dict=True):
    """The labels of a model, and how its predictions relate to them. It is stored in the manifest.

    Attributes:
        kind: What the model predicts.
        label: The label's column, with the way to read its cells.
        classes: The classes. For a binary model, the positive one is second.
        scores: The monitored values that hold scores, or the predicted number. With one score for each class, they are
            in the order of `classes`.
        decision: The column that holds the predicted class, if there is one.
        threshold: Without such a column, a binary model predicts the positive class from this score up.
        probabilities: Whether the reference's scores all lie between 0 and 1.
        rows: The number of labelled rows that the estimates were fitted on.
        reference: The metrics of those rows.
        version: A digest of what was fitted on the labels. A refit keeps it.
    """

    kind: Literal["binary", "multiclass", "regression"]
    label: Column
    classes: tuple[str, ...] = ()
    scores: tuple[str, ...] = ()
    decision: str | None = None
    threshold: float = 0.5
    probabilities: bool = False
    rows: int = 0
    reference: dict[Metric, float] = {}
    version: str = ""

    @property
    def main_metric(self) -> Metric:
        """Return the metric that is the mean of each row's loss, or one minus that mean."""
        return "mae" if self.kind == "regression" else "accuracy"

    def read_labels(self, cells: Iterable[object]) -> np.ndarray:
        """Return each label as a float: its number, or the position of its class. A missing label is NaN.

        Raises:
            BadInput: A label is not a number, or is neither class of a binary model. The error names its row.
        """
        values = []
        for row, cell in enumerate(cells):
            try:
                values.append(self._read_number(cell) if self.kind == "regression" else self._read_class(cell))
            except ValueError as error:
                raise BadInput(str(error), row=row, column=self.label.name) from None
        return np.array(values, np.float64)

    def position_of(self, name: str) -> int:
        """Return the position of a class, whatever the case of its letters, or `UNKNOWN_CLASS`."""
        return self._positions.get(name, self._positions.get(name.casefold(), UNKNOWN_CLASS))

    def _read_number(self, cell: object) -> float:
        number = self.label.read_number(cell)
        is_marked = self.label.missing and as_category(number) in self.label.missing
        return number if math.isfinite(number) and not is_marked else math.nan

    def _read_class(self, cell: object) -> float:
        if (name := self.label.read_category(cell)) is None:
            return math.nan
        if (position := self.position_of(name)) != UNKNOWN_CLASS:
            return position
        if is_missing_word(name):
            return math.nan
        if self.kind == "binary":
            raise ValueError("expected {!r} or {!r}, got {}".format(*self.classes, reprlib.repr(cell)))
        return UNKNOWN_CLASS

    @cached_property
    def _positions(self) -> dict[str, int]:
        exact = {name: position for position, name in enumerate(self.classes)}
        return {name.casefold(): position for name, position in exact.items()} | exact


def output_names(schema: Schema, prediction: Iterable[str]) -> tuple[str, ...]:
    """Return the monitored values in the columns that the option `prediction` names. A vector has several."""
    columns = {column.name: column for column in schema.columns}
    names = dict.fromkeys(schema.own_name(name) or f"x{name}" for name in prediction)
    return tuple(element for name in names for element in columns[name].elements)


def labels_as_text(batch: Batch) -> np.ndarray:
    """Return each row's label as text or None, so that it can wait in a temporary file."""
    cells = [None] * len(batch) if batch.labels is None else batch.labels
    return np.array([None if cell is None else str(cell) for cell in cells], object)
