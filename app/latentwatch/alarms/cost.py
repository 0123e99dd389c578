"""Say what each new incident about the data is likely to cost the user's model.

The words are added to the incident. They never change its severity. The limits were chosen by hand.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from latentwatch.alarms.state import AlarmState, Incident, ScoredWindow
from latentwatch.core.findings import INDIRECT, Finding
from latentwatch.core.quality import (
    NAMES,
    Estimate,
    Metric,
    ModelFacts,
    Performance,
    loss_of,
    write_change,
)
from latentwatch.core.results import Feature
from latentwatch.core.wording import shorten

_POOLED_WINDOWS = 8
_MATERIAL: dict[Metric, float] = {"accuracy": 0.01, "roc_auc": 0.02, "f1": 0.03, "mae": 0.05, "rmse": 0.05}
_CLEAR = 2.0  # A change of the estimate counts from this many standard errors.
_STRONG = 0.1
_STUCK_SHARE = 0.5  # Traffic that only narrows also repeats its values more often, but hardly this often.


def with_costs(
    before: AlarmState, after: AlarmState, changes: tuple[Incident, ...], scored: ScoredWindow
) -> tuple[AlarmState, tuple[Incident, ...]]:
    """Add the cost to the incidents that a window has opened. `after` and `changes` are the alarm rule's result."""
    verdict = scored.verdict
    if verdict.model is None:
        return after, changes
    estimates = before.estimates[1 - _POOLED_WINDOWS :] if before.reference == verdict.reference else ()
    if verdict.performance:
        estimates = (*estimates, (scored.window, verdict.sampled_rows or verdict.rows, verdict.performance))
    columns = {one.incident.id: one.columns for one in after.open}
    costed = {
        one.id: with_cost(one, verdict.model, estimates, columns.get(one.id, ())) for one in changes if one.is_open
    }
    owners = tuple(replace(one, incident=costed.get(one.incident.id, one.incident)) for one in after.open)
    return structs.replace(after, open=owners, estimates=estimates), tuple(costed.get(one.id, one) for one in changes)


def with_cost(
    incident: Incident, model: ModelFacts, estimates: Sequence[tuple[int, int, Performance]], columns: Sequence[str]
) -> Incident:
    """Add the cost to one incident, which explains these `columns`, from the estimates of the latest windows."""
    # The window in which a change began may hold rows from before it.
    since = [one for one in estimates if one[0] > incident.began_window] or estimates[-1:]
    performance = _pooled(since) if since else None
    moved = list(dict.fromkeys(one.subject.column for one in incident.findings))
    if not set(moved) <= set(model.predictions):  # Otherwise the inputs are only out of step with the output.
        moved += [name for name in columns if name not in moved and name not in model.predictions]
    words = _cost(incident, model, moved, performance, sum(rows for _, rows, _ in since))
    features = tuple(with_dependence(feature, model) for feature in incident.features)
    summary = "; ".join([incident.summary, *words])
    return replace(incident, summary=summary, features=features, performance=performance, cost="; ".join(words))


def with_dependence(feature: Feature, model: ModelFacts) -> Feature:
    """Add to a changed input how much the prediction depends on it."""
    if not feature.change or not (words := _dependence(model, feature.name, "it")):
        return feature
    return replace(feature, change=f"{feature.change} ({words})")


def _cost(
    incident: Incident, model: ModelFacts, moved: list[str], performance: Performance | None, rows: int
) -> list[str]:
    """Return the phrases that end an incident's summary. `performance` is estimated on that many rows."""
    used = [name for name in moved if not model.ignores(name)]
    inputs = sorted((name for name in used if name not in model.predictions), key=lambda x: -model.dependence.get(x, 0))
    words = [phrase for name in inputs[:1] if (phrase := _dependence(model, name, shorten(name)))]
    # What a faulty value says about the label is not what the reference taught, so the estimates do not hold for it.
    faulty = [one.subject.column for one in incident.findings if _is_fault(one, one is incident.findings[0])]
    unknown = next((one.note for one in (performance or {}).values() if one.note), None)
    change = _clear_change(model, performance, rows) if performance and not unknown else None
    if moved and not used:
        hardly = f"the prediction hardly depends on {_named(moved)}"
        if faulty or (performance and not unknown and not change):
            return [f"no effect expected, as {hardly}"]
        words = [hardly]  # A real change in such a column may still bring rows that the model finds harder.
    if not performance:
        return words
    if broken := [name for name in faulty if not model.ignores(name)]:
        unknown = unknown or f"{_named(broken)} may be broken"
    elif moved and set(moved) <= set(model.predictions) and model.is_imitated:
        unknown = unknown or "no input explains the change in its output"
    if unknown:
        return [*words, f"the effect on the model is unknown, as {unknown}"]
    # A sudden change or a broken relation may be a fault that looks like traffic. A slice is lost among all rows.
    may_be_fault = incident.severity == "critical" or any(one.subject.symptom in INDIRECT for one in incident.findings)
    remarks = " over all rows" * bool(incident.slice) + " if the change is real" * may_be_fault
    if unread := [name for name in inputs if name not in model.dependence]:  # This is text, a photo or a wide table.
        remarks += f", judged without {_named(unread)}"
    if not (change or remarks):
        return [*words, "no effect expected"]
    metric = change or next(iter(performance))
    figures = write_change(metric, performance[metric].reference, performance[metric].estimate or 0.0)
    return [*words, f"{NAMES[metric]} about {figures}{remarks}"]


def _clear_change(model: ModelFacts, performance: Performance, rows: int) -> Metric | None:
    """Return the first metric that is clearly worse, or else the first that is clearly better, or None."""
    main, clear = next(iter(performance)), {}
    for metric, one in performance.items():
        if one.estimate is not None:
            loss = loss_of(metric, one.estimate, one.reference) / _MATERIAL[metric]
            is_sure = abs(one.estimate - one.reference) * math.sqrt(rows) >= _CLEAR * model.spreads[metric]
            if (abs(loss) >= 1 and is_sure) or (metric == main and loss >= 2):  # Few rows must not hide a large loss.
                clear[metric] = loss
    return min(clear, key=lambda metric: clear[metric] < 0, default=None)


def _is_fault(finding: Finding, is_cause: bool) -> bool:
    """Say whether a finding comes from a fault, and not from a real change of the traffic."""
    match finding.subject.symptom:
        case "stuck":
            return is_cause and (finding.observed or 0) - (finding.expected or 0) >= _STUCK_SHARE
        case "default" | "median" | "one_value":
            return is_cause
    return finding.subject.symptom in ("clock", "missing", "gaps")


def _dependence(model: ModelFacts, column: str, name: str) -> str:
    share = model.dependence.get(column)
    if model.ignores(column):
        return f"the prediction hardly depends on {name}"
    if share is None or (share < _STRONG and not model.is_imitated):
        return ""
    return (
        f"the prediction depends {'strongly' if share >= _STRONG else 'somewhat'} on {name}, by {max(share, 0.01):.0%}"
    )


def _pooled(estimates: Sequence[tuple[int, int, Performance]]) -> Performance:
    """Average the estimates of some windows. If the latest cannot be known, neither can the average."""
    pooled = dict(estimates[-1][2])
    for metric, latest in pooled.items():
        known = [(rows, own[metric]) for _, rows, own in estimates if own[metric].estimate is not None]
        if latest.estimate is not None:
            total = sum(rows for rows, _ in known)
            means = (
                sum(rows * getattr(one, field) for rows, one in known) / total for field in ("estimate", "low", "high")
            )
            pooled[metric] = Estimate(next(means), next(means), next(means), latest.reference)
    return pooled


def _named(names: Sequence[str]) -> str:
    return shorten(names[0]) if len(names) == 1 else "these columns"
