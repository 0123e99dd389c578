"""Tell the person who ran `check` or `send` where a row is in its file, and whether the file is sorted."""

import logging

import numpy as np

from latentwatch.core.results import OutlierRow
from latentwatch.data.manifest import Manifest
from latentwatch.data.sorted_columns import OrderCheck

log = logging.getLogger(__name__)


def name_row(manifest: Manifest, row: OutlierRow, positions: np.ndarray) -> str:
    """Return a row's id, the name of its photo's file, or its place. `positions` are those of its window's rows."""
    if row.id is None:
        return f"row {positions[row.row]}"
    return f"id {row.id}" if manifest.schema.id_column else row.id


def warn_if_sorted(order_check: OrderCheck) -> None:
    """Point to --batch if the file seems to be sorted."""
    if (column := order_check.column()) is not None:
        log.warning(
            "The file seems to be sorted by %r, or by something that goes with it. Each window then holds only one "
            "kind of row, and may look drifted. Add --batch to judge the whole file as one window.",
            column,
        )
