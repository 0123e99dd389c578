"""Join labels with predictions. This does no I/O.

A label belongs to the latest row with its id that the service accepted before it. If there is none, it belongs to the
next such row. So the outcome depends on the order of the requests, and not on when the rows were scored.
"""

import math
from typing import NamedTuple

import numpy as np

from latentwatch.alarms.performance import RECORD, with_labels
from latentwatch.core.labels import LabelOutcomes
from latentwatch.data.label_ids import LABEL
from latentwatch.service.scorer.prediction_table import ENTRY, NO_ROW, ranks_of

QUEUED_LABEL = np.dtype([*LABEL.descr, ("rows", "<i8")])  # `rows` is the number of rows that came before it.


class Joined(NamedTuple):
    """Hold the entries that remain, and the rows that got their first label or a changed one, for the rule."""

    entries: np.ndarray
    labelled: np.ndarray
    corrected: np.ndarray


def hold_back(labels: np.ndarray, open_ids: dict[int, int], outcomes: LabelOutcomes) -> tuple[np.ndarray, np.ndarray]:
    """Split labels into those that can be joined at once, and those of rows that are not scored yet.

    Of each such row, the first and the latest label are held. The first has yet to be compared with an earlier one.

    Args:
        labels: An array of `QUEUED_LABEL`, in the order of arrival.
        open_ids: The hashed id of each row in the open window, by the row's number, in ascending order.
        outcomes: The counts, to which the labels that later ones replace are added.
    """
    rows_of: dict[int, list[int]] = {}
    for row, one in open_ids.items():
        rows_of.setdefault(one, []).append(row)
    held: dict[tuple[int, int], list[float]] = {}
    is_ready = np.ones(len(labels), bool)
    for position, (one, label, rows) in enumerate(labels.tolist()):
        if (own := max((row for row in rows_of.get(one, ()) if row < rows), default=None)) is not None:
            _hold(held.setdefault((one, own), []), label, outcomes)
            is_ready[position] = False
    waiting = [(one, label, row + 1) for (one, row), some in held.items() for label in some]
    return labels[is_ready], np.array(waiting, QUEUED_LABEL)


def _hold(held: list[float], label: float, outcomes: LabelOutcomes) -> None:
    """Add a label to the two that a row may hold, and count the changes that the join will then not see."""
    if held and _is_same(held[-1], label):
        outcomes.repeated += 1
        return
    if len(held) == 2:
        held.pop()
        outcomes.corrected += 1
    if held and _is_same(held[0], label):
        outcomes.corrected += 1
    else:
        held.append(label)


def join(
    entries: np.ndarray,
    predictions: np.ndarray,
    is_sampled: np.ndarray,
    labels: np.ndarray,
    outcomes: LabelOutcomes,
    *,
    sure_share: float,
    room: int,
    now: float,
) -> Joined:
    """Apply predictions and labels to some entries of the table, in the order in which the service accepted them.

    Args:
        entries: The entries of all the buckets that the new ids belong to.
        predictions: The entries of new rows.
        is_sampled: Whether each of those is to be kept. One that is not still replaces an older row with its id.
        labels: An array of `QUEUED_LABEL`, in the order of arrival.
        outcomes: The counts, to which these labels are added.
        sure_share: A label without a row counts as sampled out unless its id has a rank below this.
        room: How many more labels may wait for their rows.
        now: The time.
    """
    early = np.zeros(len(labels), ENTRY)
    early["id"], early["label"], early["row"], early["time"] = labels["id"], labels["label"], NO_ROW, now
    pool, first_label = np.concatenate([entries, predictions, early]), len(entries) + len(predictions)
    ids, values, has_row = pool["id"].tolist(), pool["label"].tolist(), (pool["row"] != NO_ROW).tolist()
    is_kept = [True] * len(entries) + is_sampled.tolist() + (ranks_of(labels["id"]) < sure_share).tolist()
    current = {one: position for position, one in enumerate(ids[: len(entries)])}
    order = np.argsort(np.concatenate([2 * predictions["row"] + 1, 2 * labels["rows"]]), kind="stable")
    before: dict[int, float] = {}  # This has the label that each changed row had before this call.
    for new in (order + len(entries)).tolist():
        old, label = current.get(ids[new]), values[new]
        if new < first_label:
            if old is not None and not has_row[old] and not math.isnan(values[old]):
                outcomes.unmatched -= 1
                outcomes.matched += is_kept[new]
                outcomes.sampled_out += not is_kept[new]
                if is_kept[new]:
                    before[new], values[new] = math.nan, values[old]
            current[ids[new]] = new
            if not is_kept[new]:
                del current[ids[new]]
        elif old is not None:
            if math.isnan(values[old]) and not math.isnan(label):
                outcomes.matched += has_row[old]
                outcomes.unmatched += not has_row[old]
            elif _is_same(values[old], label):
                outcomes.repeated += 1
            else:
                outcomes.corrected += 1
            if has_row[old]:
                before.setdefault(old, values[old])
            values[old] = label
        elif not is_kept[new]:
            outcomes.sampled_out += 1
        else:
            outcomes.unmatched += 1
            if room > 0:
                current[ids[new]], room = new, room - 1
    pool["label"] = values
    changed, earlier = pool[list(before)], np.array(list(before.values()))
    rows = with_labels(changed[list(RECORD.names or ())], changed["label"])
    is_first = np.isnan(earlier)
    return Joined(pool[sorted(current.values())], rows[is_first], rows[~is_first & (earlier != rows["label"])])


def _is_same(old: float, new: float) -> bool:
    return old == new or (math.isnan(old) and math.isnan(new))
