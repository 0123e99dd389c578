"""Choose the rows for a refit, so that it accepts one kind of traffic and no unreported fault."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from latentwatch.alarms import AlarmState
from latentwatch.alarms.column_cusum import EFFECT_FLOOR
from latentwatch.core.errors import BadInput, option
from latentwatch.core.results import Feature, Verdict
from latentwatch.data.manifest import Manifest
from latentwatch.data.schema import Batch
from latentwatch.detection.inputs import input_kind
from latentwatch.service.registry.steps import find_steps

_SUSPECT_P_VALUE = 1e-3  # Leaving out one healthy window in a thousand does not narrow the reference.
_SUSPECT_CUSUM_RATIO = 0.25  # A healthy column's CUSUM is this near its threshold in under 1% of windows.

# These are in the units of a feature's score, where healthy columns have about 1 and a score of 4 stands out.
_CLEARLY_CHANGED = 8.0  # A column that did not change itself stays below this, even if its partner changed.
_LEAST_ALLOWANCE = 3.0
_CUSUM_THRESHOLD = 3.0
_CUSUM_LARGEST_STEP = 4.0  # A cap lets the sum return to zero soon after a gross fault ends.


@dataclass(frozen=True, slots=True)
class Selection:
    """Hold the choice of rows for a refit.

    `usable` has a flag for each row. `accepts` is the summary of the latest usable window, if it drifted. `left_out`
    describes a second change. If that change still lasts, `lasts_from` is the first row of the latest kind of traffic.
    """

    usable: np.ndarray
    accepts: str | None = None
    left_out: str | None = None
    lasts_from: int | None = None


def select_normal_rows(rows: int, verdicts: Sequence[Verdict], alarm: AlarmState, scored: int) -> Selection:
    """Select the rows of a monitor with no open incident: those of the windows that are not suspect.

    Args:
        rows: The number of candidate rows. They end with the last of `verdicts`.
        verdicts: The latest verdicts, oldest first.
        alarm: The alarm state after them.
        scored: The number of windows that have been scored.
    """
    starts = [cusum.began for cusum in alarm.column_cusums if cusum.cusum_ratio > _SUSPECT_CUSUM_RATIO]
    first_suspect = min((began[0] for began in (*starts, alarm.whole_rows.began) if began), default=scored)
    usable = [
        window < first_suspect and not (one.gross or (one.p_value < _SUSPECT_P_VALUE and one.effect >= EFFECT_FLOOR))
        for window, one in enumerate(verdicts, scored - len(verdicts))
    ]
    return Selection(_flag_rows(rows, verdicts, np.array(usable, bool)))


def select_incident_rows(
    batch: Batch, verdicts: Sequence[Verdict], accepted: Sequence[Feature], manifest: Manifest
) -> Selection:
    """Select the rows of the open incidents that show the accepted changes and no other.

    The verdicts show when another column starts to stand out. They cannot show a further change in a column that
    already does, because its score saturates, so those columns are searched for a step in the rows themselves.

    Args:
        batch: The candidate rows. They end with the last of `verdicts`.
        verdicts: The latest verdicts, oldest first.
        accepted: The features of the incidents, and of the windows that show them best.
        manifest: The manifest of the served reference.
    """
    changed = {one.name for one in accepted if one.change or one.score >= _CLEARLY_CHANGED}
    others = _find_other_changes(verdicts, accepted, changed)
    flagged = np.any([np.zeros(len(verdicts), bool), *others.values()], axis=0)
    before_flagged = np.append(flagged[1:], False)[: len(flagged)]  # A change may begin late in this window.
    selection = Selection(_flag_rows(len(batch), verdicts, ~flagged & ~before_flagged))
    if (repeated := np.flatnonzero(flagged & before_flagged)).size:  # One window alone may be noise or a burst.
        last = int(repeated[-1]) + 1
        features = [one for one in verdicts[last].features if one.name in others and others[one.name][last]]
        words = "; ".join(f"{one.name}: {one.change or 'changed too'}" for one in features[:5])
        selection = replace(selection, left_out=words or "other columns changed too")
        if last == len(verdicts) - 1:
            began = max(np.flatnonzero(~flagged).tolist(), default=-1) + 1
            # The window in which it began may hold rows from before it.
            selection = replace(selection, lasts_from=len(batch) - sum(one.rows for one in verdicts[began + 1 :]))
    selection = _stop_at_first_step(selection, batch, changed, manifest)
    ends = len(batch) - np.cumsum([0, *(one.rows for one in reversed(verdicts))])
    used = (one for one, end in zip(reversed(verdicts), ends, strict=False) if end > 0 and selection.usable[end - 1])
    return replace(selection, accepts=next((one.summary for one in used if one.drift), None))


def take_in_order(
    batch: Batch, taken: np.ndarray, verdicts: Sequence[Verdict], manifest: Manifest, order: str | None
) -> Batch:
    """Return the candidate rows at the positions `taken`, in order of time if they came in batches.

    A batch is stored shuffled. That would hide how much one day differs from the next, so each later day would look
    like a fault. `order` is the option that the refit was given, if any.
    """
    is_streamed = _flag_rows(len(batch), verdicts, np.array([one.sampled_rows is None for one in verdicts], bool))[
        taken
    ]
    rows = batch[taken]
    if is_streamed.all():
        return rows
    if manifest.segment == 1 and rows.times is not None and np.isfinite(rows.times).mean() > 0.5:
        return rows[np.argsort(rows.times, kind="stable")]
    if manifest.order == "time" and order != "shuffle" and is_streamed.mean() < 0.5:
        raise BadInput(
            "the reference is in time order, and batches have not kept the order of their rows; run `latentwatch fit` "
            "on a file instead, or give " + option("order", "shuffle") + " if the rows are independent"
        )
    return rows


def _find_other_changes(
    verdicts: Sequence[Verdict], accepted: Sequence[Feature], changed: set[str]
) -> dict[str, np.ndarray]:
    """Flag, for each column outside `changed`, the windows in which it scores well above its accepted score."""
    scores: dict[str, np.ndarray] = {}
    for window, verdict in enumerate(verdicts):
        for feature in verdict.features:
            if feature.name not in changed and feature.score > _LEAST_ALLOWANCE:
                scores.setdefault(feature.name, np.zeros(len(verdicts)))[window] = feature.score
    usual = {feature.name: feature.score for feature in accepted}
    unlisted = min(usual.values(), default=0)  # A verdict lists only its highest scores.
    found = {}
    for name, series in scores.items():
        allowance = max(_LEAST_ALLOWANCE, 1.25 * usual.get(name, unlisted) + 1.5)  # This allows for a score's noise.
        if (flags := _cusum_episodes(series.clip(_LEAST_ALLOWANCE - 1) - allowance)).any():
            found[name] = flags
    return found


def _cusum_episodes(excess: np.ndarray) -> np.ndarray:
    """Flag each stretch over which the cumulative sum of `excess` rises from zero to a peak above the threshold."""
    flags, total, peak, start = np.zeros(len(excess), bool), 0.0, 0.0, 0
    for window, step in enumerate(excess.clip(max=_CUSUM_LARGEST_STEP).tolist()):
        if total == 0:
            start, peak = window, _CUSUM_THRESHOLD
        total = max(0.0, total + step)
        if total >= peak:
            flags[start : window + 1], peak, start = True, total, window + 1
        elif step >= _CUSUM_THRESHOLD:  # The fault is back before the sum has returned to zero.
            flags[window] = True
    return flags


def _stop_at_first_step(selection: Selection, batch: Batch, columns: set[str], manifest: Manifest) -> Selection:
    """Leave out the rows from the first step in any of these columns."""
    kind, segment = input_kind(manifest.schema, manifest.segment), manifest.segment
    positions = np.flatnonzero(selection.usable)
    if len(positions) < segment:
        return selection
    items = kind.to_items(batch[positions])
    values = zip(kind.column_names, [*kind.numeric_columns(items).T, *items.categories.T], strict=True)
    steps = {name: rows for name, column in values if name in columns and (rows := find_steps(column))}
    if not steps:
        return selection
    usable = selection.usable.copy()
    usable[positions[min(rows.start for rows in steps.values()) * segment] :] = False
    lasts_from = int(positions[max(rows.stop for rows in steps.values()) * segment - 1]) + 1
    words = [*(f"{name}: changed again" for name in steps), *filter(None, [selection.left_out])]
    return Selection(usable, left_out="; ".join(words), lasts_from=max(lasts_from, selection.lasts_from or 0))


def _flag_rows(rows: int, verdicts: Sequence[Verdict], usable: np.ndarray) -> np.ndarray:
    """Turn flags for windows into flags for rows. Rows that are older than every stored verdict are usable."""
    judged = np.array([one.status == "judged" for one in verdicts], bool)
    flags = np.repeat(usable & judged, [one.rows for one in verdicts])
    return np.concatenate([np.ones(max(0, rows - len(flags)), bool), flags[max(0, len(flags) - rows) :]])
