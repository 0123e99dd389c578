"""Decide whether an incident's cause is the output of the user's model or one of its inputs."""

from collections.abc import Sequence

from latentwatch.alarms.state import OpenFinding

_MOVED = 4.5  # Chosen by hand. Once an incident opens, a step of this many standard deviations may be its cause.


def with_cause_first(
    ranked: list[OpenFinding], support: Sequence[OpenFinding], outputs: Sequence[str]
) -> list[OpenFinding]:
    """Reorder ranked findings by what a model does. `support` has the steps that are below the threshold.

    An output follows the inputs, so an input that has moved comes before it. If the inputs are only out of step with
    an output whose own level has moved, then that output is the cause.
    """
    steps = [one for one in ranked if one.position is not None]
    if not outputs or not steps:
        return ranked
    strong = [*steps, *(one for one in support if one.finding.evidence >= _MOVED)]
    whole = [one for one in strong if not one.finding.subject.slice and one.finding.subject.symptom != "unseen"]
    own = [one for one in whole if one.finding.subject.column in outputs]
    moved = [one for one in whole if one not in own and not one.is_indirect]
    first, cause = steps[0].finding.subject, None
    if first.column in outputs and first.symptom not in ("missing", "gaps"):
        cause = next(iter(moved), None)
    elif steps[0].is_indirect and not first.slice and not moved:
        levels = {one.finding.subject.column for one in (*steps, *support) if one.finding.subject.symptom == "level"}
        cause = next((one for one in own if one.finding.subject.column in levels), None)
    return [cause, *(one for one in ranked if one is not cause)] if cause else ranked
