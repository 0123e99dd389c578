"""Define what the status page and the report show of one window. It is small, whatever the window's size.

These records are stored as JSON under their fields' names, so a field cannot be renamed.
"""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True, slots=True)
class Bar:
    """Hold the share of the rows that have one label, in the reference and in the current window."""

    label: str
    reference: float
    current: float


@dataclass(frozen=True, slots=True)
class Histogram:
    """Hold the edges of some bins, and the share of the rows in each bin, in the reference and the current window."""

    edges: list[float]
    logarithmic: bool
    reference: list[float]
    current: list[float]


@dataclass(frozen=True, slots=True)
class Scatter:
    """Hold sample rows of two related columns. Each side has the partner's values, and then the column's values."""

    partner: str
    reference: list[list[float]]
    current: list[list[float]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    """Compare one column with the reference in one chart.

    `bars` are the values of a column that has few. Beside a histogram, they are the rows that it leaves out.
    `name` is the title. `column` is the column's whole name, which format 1 lacks. `axis` says what a histogram
    measures, if that is not the column's value.
    """

    column: str = ""
    name: str
    change: str
    bars: tuple[Bar, ...] = ()
    histogram: Histogram | None = None
    scatter: Scatter | None = None
    axis: str = ""


@dataclass(frozen=True, slots=True)
class Cell:
    """Hold a cell's text, or None if it is missing. It is `strange` if the reference has nothing like it."""

    text: str | None
    strange: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class OutlierRowView:
    """Hold an unusual row as it is shown: its position, its id, some of its cells and, for an image, a thumbnail."""

    row: int
    id: str | None
    cells: tuple[Cell, ...]
    png: bytes | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Preview:
    """Hold the start of a text or the thumbnail of a photo. A `repr` leaves both out, so that no log gets them."""

    text: str | None = field(default=None, repr=False)
    jpeg: bytes | None = field(default=None, repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class ContentExample:
    """Set one text, photo or long vector beside the most similar one of the reference.

    Attributes:
        row: Its position in the window, or None if the example is only a row of the reference.
        id: The caller's id for it.
        note: The measure that is unusual in it or, if it has no preview, its state.
        shown: Its preview. A vector, an empty text and a corrupt photo have none.
        nearest: The preview of the reference's row.
        nearest_row: That row's position among those that were fitted, or None if there is no embedding.
    """

    row: int | None
    id: str | None = None
    note: str = ""
    shown: Preview | None = None
    nearest: Preview | None = None
    nearest_row: int | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ContentExamples:
    """Hold the examples of one column of text, photos or long vectors."""

    column: str
    kind: Literal["text", "image", "vector"]
    rows: tuple[ContentExample, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class ChartData:
    """Hold the charts and the table of unusual rows for one window.

    Attributes:
        window: The window's number.
        time: When it closed, in Unix seconds, or None if that is unknown.
        rows: The number of its rows.
        comparisons: One chart for each of the most changed columns.
        columns: The names of the table's columns.
        usual: What the reference mostly holds in each of those columns.
        odd_rows: The table's rows.
        contents: The examples of the columns of text, photos or long vectors that have a finding.
        sampled_rows: For a batch, how many of its rows were drawn.
    """

    window: int
    time: float | None
    rows: int
    comparisons: tuple[Comparison, ...]
    columns: tuple[str, ...]
    usual: tuple[str, ...]
    odd_rows: tuple[OutlierRowView, ...]
    contents: tuple[ContentExamples, ...] = ()
    sampled_rows: int | None = None
