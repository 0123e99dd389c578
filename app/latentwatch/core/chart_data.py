"""What the status page and the report show of one window. Small, whatever the size of the window."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Bar:
    """Shares of the rows."""

    label: str
    reference: float
    current: float


@dataclass(frozen=True, slots=True)
class Histogram:
    edges: list[float]
    logarithmic: bool
    reference: list[float]  # shares of the rows
    current: list[float]


@dataclass(frozen=True, slots=True)
class Scatter:
    """Some rows of two columns that used to move together. Each side is the partner's values, then the column's."""

    partner: str
    reference: list[list[float]]
    current: list[list[float]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Comparison:
    name: str
    change: str
    bars: tuple[Bar, ...] = ()  # categories; beside a histogram, the rows that it leaves out
    histogram: Histogram | None = None
    scatter: Scatter | None = None


@dataclass(frozen=True, slots=True)
class Cell:
    text: str | None  # None if missing
    strange: bool  # the reference has nothing like it


@dataclass(frozen=True, slots=True, kw_only=True)
class OutlierRowView:
    row: int
    id: str | None
    cells: tuple[Cell, ...]
    png: bytes | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class ChartData:
    window: int
    time: float | None
    rows: int
    comparisons: tuple[Comparison, ...]
    columns: tuple[str, ...]  # of the odd rows' cells
    usual: tuple[str, ...]  # what the reference mostly holds in those
    odd_rows: tuple[OutlierRowView, ...]
