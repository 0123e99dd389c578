"""Take one monitor's labels in steps: join them with its predictions, apply the rule, and commit all of it at once."""

import logging
import math
import time
import uuid
from dataclasses import replace

import msgspec
import numpy as np

from latentwatch.alarms import FalseAlarmBudget
from latentwatch.alarms.performance import (
    LabelRule,
    PerformanceState,
    PerformanceUpdate,
    end_performance,
    measured_quality,
    update_performance,
)
from latentwatch.core.errors import Unavailable
from latentwatch.core.labels import MeasuredQuality
from latentwatch.core.logs import describe_error
from latentwatch.core.monitor_settings import MonitorSettings
from latentwatch.data.label_ids import hash_ids
from latentwatch.data.task import Task
from latentwatch.detection import Reference
from latentwatch.service.scorer.label_join import QUEUED_LABEL, Joined, hold_back, join
from latentwatch.service.scorer.prediction_table import (
    ENTRY,
    NO_ROW,
    Retention,
    TableLayout,
    bucket_of,
    ranks_of,
    split_into_buckets,
)
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.label_summary import LabelSummary
from latentwatch.service.store.label_work import PREDICTION, JoinInput, JoinOutput, LabelQueue, OutOfDate

log = logging.getLogger(__name__)

# These were chosen by hand.
_REST_SECONDS = 0.5  # Each step writes the rule's whole state, so a trickle of labels is left to gather.
_PAUSE_SECONDS = 5  # The join rests this long after a failure.
_BEHIND_BYTES = 8 << 20  # With this many bytes of predictions queued, scoring waits for the join.
_POINT_LABELS, _POINT_SECONDS = 256, 3600  # The history begins a new point after this many labels, or this long.


class LabelJoiner:
    """Run the join for one monitor."""

    def __init__(self, store: Store, name: str, settings: MonitorSettings) -> None:
        self._name, self._queue, self._rows = name, LabelQueue(store, name), MonitorStore(store, name)
        self._retention = Retention(settings.keep_predictions, settings.keep_predictions_for)
        self._resume_at = self._behind_until = 0.0

    @property
    def is_behind(self) -> bool:
        """Say whether the join works but has fallen so far behind that no more windows should be scored yet."""
        return time.monotonic() < self._behind_until

    async def run_time_slice(self, reference: Reference, budget: FalseAlarmBudget, seconds: float) -> bool:
        """Take steps for about `seconds`. Return True if more are due at once."""
        if (started := time.monotonic()) < self._resume_at:
            return False
        try:
            while await self.step(reference, budget):
                if time.monotonic() - started > seconds:
                    return True
        except OutOfDate:
            pass
        except Unavailable:
            raise
        except Exception as error:  # Scoring must go on, whatever is wrong here.
            log.error("%s: cannot join labels: %s", self._name, describe_error(error))
            self._resume_at = time.monotonic() + _PAUSE_SECONDS
            return False
        self._resume_at = time.monotonic() + _REST_SECONDS
        return False

    async def step(self, reference: Reference, budget: FalseAlarmBudget) -> bool:
        """Take one step under the served reference, or raise `OutOfDate`. Return True if another is due at once."""
        step, task = await self._queue.read(), reference.manifest.task
        if step is None or step.seen[1].decode() != reference.manifest.version:
            raise OutOfDate
        if step.summary.task != (version := task.version if task else ""):
            await self._commit(step, await self._start_again(step, version))
            return True
        output, joined = await self._join(step, takes_input=True)
        estimator = quality.estimator if (quality := reference.fitted.quality) else None
        if estimator and len(joined.labelled) + len(joined.corrected):
            windows, prefix = budget.in_windows(step.window_rate), f"{uuid.uuid4().hex[:10]}-"
            rule = LabelRule(estimator.baseline, reference.manifest.version, windows, prefix)
            state, now = await self._rule_state(step), (step.latest_window, step.time)
            update = update_performance(state, rule, joined.labelled, joined.corrected, now)
            _add_update(output, update)
            _add_measurement(output, step, estimator.task, update.state.rows)
        output.due = output.due if task else 0
        await self._commit(step, output)
        self._behind_until = time.monotonic() + _REST_SECONDS * (step.prediction_bytes > _BEHIND_BYTES)
        has_more_labels = step.next_label_rows is not None and len(output.labels) == len(step.labels)
        has_more_predictions = step.open_rows is None and bool(output.predictions)
        return output.due == 1 or has_more_labels or has_more_predictions

    async def clean_up(self) -> None:
        """Resolve the incidents of a monitor that is not scored any more, and let its predictions expire."""
        if (step := await self._queue.read()) is None or not step.summary.task:
            return
        output, _ = await self._join(step, takes_input=False)
        if (state := await self._rule_state(step)).open:
            _add_update(output, end_performance(state, (step.latest_window, step.time), "removed"))
        await self._commit(step, output)

    async def _start_again(self, step: JoinInput, task: str) -> JoinOutput:
        """Drop the predictions and end the incidents, because they belong to another model."""
        output = JoinOutput(summary=LabelSummary(task=task, outcomes=step.summary.outcomes), is_fresh=True, due=1)
        output.summary.outcomes.unmatched += len(_layout_of(step).held) // QUEUED_LABEL.itemsize
        _add_update(output, end_performance(await self._rule_state(step), (step.latest_window, step.time), "replaced"))
        return output

    async def _join(self, step: JoinInput, *, takes_input: bool) -> tuple[JoinOutput, Joined]:
        """Sweep the table if that is due, and add what is queued. While the table is over its cap, only sweep."""
        output, layout = JoinOutput(summary=step.summary), _layout_of(step)
        retention, outcomes = layout.within_memory(self._retention, step.memory), step.summary.outcomes
        labels, predictions = np.zeros(0, QUEUED_LABEL), np.zeros(0, ENTRY)
        if takes_input and layout.rows <= retention.rows:
            labels = await self._take_labels(step, layout, output)
            predictions = _take_predictions(step, layout, retention, output)
        swept, buckets_before = layout.sweep(retention, step.time), layout.buckets

        # An id that no period keeps cannot be in the table, so its bucket is not read.
        predictions = predictions[ranks_of(predictions["id"]) < max(layout.shares)]
        is_possible = ranks_of(labels["id"]) < max(layout.shares)
        labels, outcomes.sampled_out = labels[is_possible], outcomes.sampled_out + int((~is_possible).sum())
        is_sampled, ids = layout.is_kept(predictions, retention, step.time), [predictions["id"], labels["id"]]
        moved = layout.resize(int(is_sampled.sum()))
        numbers = np.unique(np.concatenate([swept, moved, bucket_of(np.concatenate(ids), buckets_before)]))
        stored = await self._queue.fields(step, numbers.tolist())

        layout.count(entries := np.frombuffer(b"".join(stored), ENTRY), -1)
        entries = entries[layout.is_kept(entries, retention, step.time)]
        room = retention.early_labels - layout.early_labels - int((entries["row"] == NO_ROW).sum())
        joined = join(
            entries, predictions, is_sampled, labels, outcomes, sure_share=layout.sure_share, room=room, now=step.time
        )
        layout.count(joined.entries, 1)
        layout.drop_old_periods(retention, step.time)
        contents = zip(
            numbers.tolist(), stored, split_into_buckets(joined.entries, numbers, layout.buckets), strict=True
        )
        output.fields = {number: new for number, old, new in contents if new != old}
        output.fields["layout"], output.due = msgspec.msgpack.encode(layout), layout.next_sweep(retention)
        output.summary.kept_predictions, output.summary.sample_share = layout.rows, layout.shares[-1]
        return output, joined

    async def _take_labels(self, step: JoinInput, layout: TableLayout, output: JoinOutput) -> np.ndarray:
        """Return the labels whose rows have been scored. Those of the open window's rows go to `layout.held`."""
        outcomes, parts = output.summary.outcomes, [np.frombuffer(layout.held, QUEUED_LABEL)]
        output.labels = [one for one in step.labels if step.open_rows is not None or one.rows <= step.known_rows]
        for chunk in output.labels:
            if chunk.task != output.summary.task:
                outcomes.unmatched += len(chunk.items)
                continue
            parts.append(part := np.empty(len(chunk.items), QUEUED_LABEL))
            part["id"], part["label"], part["rows"] = chunk.items["id"], chunk.items["label"], chunk.rows
        labels = np.concatenate(parts)
        if step.open_rows and (labels["rows"] > step.known_rows).any():
            labels, held = hold_back(labels, await self._open_ids(step.open_rows), outcomes)
        else:
            labels, held = labels[labels["rows"] <= step.known_rows], labels[labels["rows"] > step.known_rows]
        layout.held = held.tobytes()
        return labels

    async def _open_ids(self, numbers: range) -> dict[int, int]:
        """Return the hashed ids of the open window's rows, by their numbers."""
        first, rows = await self._rows.rows(numbers.start, numbers.stop)
        if rows is None or first != numbers.start:
            raise OutOfDate
        ids = [] if rows.ids is None else rows.ids.tolist()
        named = {number: one for number, one in enumerate(ids, first) if one is not None}
        return dict(zip(named, hash_ids(named.values()).tolist(), strict=True))

    async def _rule_state(self, step: JoinInput) -> PerformanceState:
        (stored,) = await self._queue.fields(step, ["rule"])
        return msgspec.msgpack.decode(stored, type=PerformanceState) if stored else PerformanceState()

    async def _commit(self, step: JoinInput, output: JoinOutput) -> None:
        await self._queue.commit(step, output)
        for change in output.changes:
            verb = "opened" if change.is_open else "resolved"
            log.info("%s: incident %s %s (%s)", self._name, change.id, verb, change.severity)


def _layout_of(step: JoinInput) -> TableLayout:
    return msgspec.msgpack.decode(step.layout, type=TableLayout) if step.layout else TableLayout()


def _take_predictions(step: JoinInput, layout: TableLayout, retention: Retention, output: JoinOutput) -> np.ndarray:
    """Return the entries of new rows. They stop at the first label that is still queued, to keep the order."""
    start, stop = (
        layout.next_row,
        min(step.known_rows, math.inf if step.next_label_rows is None else step.next_label_rows),
    )
    layout.next_row, parts = max(start, int(stop)), [np.zeros(0, ENTRY)]
    output.predictions = [chunk for chunk in step.predictions if chunk.rows <= stop]
    for chunk in step.predictions:
        if chunk.task == output.summary.task:
            items = chunk.items[(start <= chunk.items["row"]) & (chunk.items["row"] < stop)]
            parts.append(part := np.empty(len(items), ENTRY))
            part[list(PREDICTION.names or ())], part["label"] = items, np.nan
            times, own = np.unique(items["time"], return_inverse=True)
            periods = [layout.period_at(one, retention) for one in times.tolist()]
            part["period"] = np.array([period.number for period in periods])[own]
            for period in periods:
                period.has_sample |= chunk.is_sample
    return np.concatenate(parts)


def _add_update(output: JoinOutput, update: PerformanceUpdate) -> None:
    output.fields["rule"] = msgspec.msgpack.encode(update.state)
    output.changes, output.open_incidents = update.changes, update.state.incidents


def _add_measurement(output: JoinOutput, step: JoinInput, task: Task, rows: np.ndarray) -> None:
    """Measure the quality of the latest labelled rows, for the status and the history."""
    summary, (began_at, matched) = output.summary, output.summary.point_began
    if not (performance := measured_quality(task, rows)):
        summary.measured = None
        return
    summary.measured = MeasuredQuality(
        time=step.time,
        window=step.latest_window,
        rows=len(rows),
        first_window=int(rows["window"].min()),
        last_window=int(rows["window"].max()),
        rows_time=float(np.median(rows["time"])),
        performance=performance,
    )
    output.is_new_point = summary.outcomes.matched - matched >= _POINT_LABELS or step.time - began_at >= _POINT_SECONDS
    if output.is_new_point:
        output.summary = replace(summary, point_began=(step.time, summary.outcomes.matched))
