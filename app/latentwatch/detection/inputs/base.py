"""Define what the detection code needs to know about a kind of input."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from latentwatch.compute.transfers import upload
from latentwatch.data.schema import Batch, Schema

# A flow's input is (grey level - MIDDLE_LEVEL) / LEVELS_PER_UNIT, so the 256 levels lie from -2 to 2.
LEVELS_PER_UNIT, MIDDLE_LEVEL = 64, 128


# It returns the centre and the scale of each column. They are read from the device only if a kind asks for them.
GetScales = Callable[[], tuple[np.ndarray, np.ndarray]]


class InputKind(ABC):
    """One kind of input, bound to a reference's schema.

    A kind turns the rows that a user sends into the *items* that are tested, and describes each item by *columns*.
    For a table, an item is a row and the columns are the table's own. The methods here behave that way, and other
    kinds override them. After `to_items`, the rest of the package calls an item a row.
    """

    unit: ClassVar[str] = "rows"  # The word for items in a message.
    default_statistics: tuple[str, ...]  # What the "auto" detector combines, each by its `stored_as` key.
    novelty_fusion_offset: ClassVar[float]  # The `fusion_offset` of the novelty statistic, in standard deviations.
    # The columns are the values that were sent, and not summaries of them. Only then are symptoms measured in them.
    has_raw_columns: ClassVar[bool] = True

    default_flow: str = "auto"  # What the flow "auto" stands for.
    grid: tuple[int, ...] | None = None  # (height, width, channels), if an item's values lie on a grid.
    picture_shape: tuple[int, ...] | None = None  # (height, width) or (height, width, 3), if an item is a picture.

    def __init__(self, schema: Schema, segment: int) -> None:
        self.schema = schema
        self.rows_per_item = segment
        self.width = segment * schema.width  # The number of values in an item.
        self.column_names = schema.monitored  # The numeric columns come first, and then the categorical ones.

    @classmethod
    @abstractmethod
    def accepts(cls, schema: Schema, segment: int) -> bool:
        """Say whether rows of this schema, with this `segment` option, are of this kind.

        A reference does not store its kind, so the answer for the schema of a saved reference must never change.
        """

    @property
    def flow_shape(self) -> int | tuple[int, ...]:
        """Return the shape of one item as a flow or an autoencoder takes it."""
        return self.grid or self.width

    def without_columns(self, names: Collection[str]) -> "InputKind":
        """Return the kind whose items lack these columns. Only a table has columns that can be left out."""
        return self

    def to_items(self, rows: Batch) -> Batch:
        """Return the items that these rows make."""
        return rows

    def numeric_columns(self, items: Batch) -> np.ndarray:
        """Return the numeric columns of the items, with shape (items, columns)."""
        return items.numbers

    def encode(self, items: Batch, device: torch.device, scales: GetScales | None) -> tuple[Tensor, Tensor | None]:
        """Return, on the device, the numeric columns and the grid values in grey levels, if the kind has a grid.

        `scales` is None while the scales are being fitted, and then only the columns are needed.
        """
        return upload(self.numeric_columns(items), device), None

    def texture_channels(self, grid: Tensor) -> Tensor:
        """Return the channels in which to measure texture, for values of shape (items, channels, height, width)."""
        return grid

    def custom_flow_inputs(self, values: Tensor, missing: Tensor, centres: Tensor) -> Tensor:
        """Return the values in the user's own units and shape. A missing value becomes its column's centre."""
        return self._in_given_shape(torch.where(missing, centres, values.nan_to_num()))

    def picture(self, items: Batch, position: int) -> np.ndarray | None:
        """Return one item as an array of pixels to show as an example, or None if it is not a picture."""
        return items.numbers[position].reshape(self.picture_shape) if self.picture_shape else None

    def _in_given_shape(self, values: Tensor) -> Tensor:
        """Restore the shape in which the rows were given, unless they were scaled down or values were left out."""
        shape = self.schema.shape
        return values.reshape(len(values), *shape) if shape and math.prod(shape) == self.width else values


class GridInput(InputKind):
    """A kind whose values lie on a grid. Its columns are a few summaries, which say more than any single value."""

    grid: tuple[int, ...]
    # These are `stored_as` keys, and some differ from the names of their classes.
    default_statistics = (
        *("God2ks", "Distributions", "Ranges", "Shares", "Moments", "Novelty"),
        *("Bands", "Energies", "Repeats"),
    )
    novelty_fusion_offset = 1.5  # Chosen by hand. On a grid, novelty is the statistic that most often sees a fault.
    has_raw_columns = False
