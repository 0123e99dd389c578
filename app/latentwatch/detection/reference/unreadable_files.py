"""Leave the damaged files of a monitor of pixels out of its test, and report them in the verdict."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from latentwatch.core.findings import Finding, Subject
from latentwatch.core.results import Feature, Verdict
from latentwatch.core.wording import describe, headline
from latentwatch.data.schema import Batch, Schema
from latentwatch.data.schema.unreadable import is_unreadable

_COLUMN = "photo"
# A reference has no damaged file, so no rate can be learned from it. These were chosen by hand, so that stray files
# are counted and page nobody.
_GROSS_SHARE, _GROSS_COUNT = 0.05, 3
_GROSS_SCORE = 12.0  # This is the score of the smallest p-value.


def judge_readable(schema: Schema, windows: list[Batch], test: Callable[[list[Batch]], list[Verdict]]) -> list[Verdict]:
    """Return the verdicts of `test` on the readable rows of each window, with a finding about the other rows."""
    if not schema.image:
        return test(windows)
    flags = [is_unreadable(schema, window) for window in windows]
    verdicts = test([window[~lost] if lost.any() else window for window, lost in zip(windows, flags, strict=True)])
    return [_with_finding(one, lost) if lost.any() else one for one, lost in zip(verdicts, flags, strict=True)]


def _with_finding(verdict: Verdict, lost: np.ndarray) -> Verdict:
    """Turn the verdict on the readable rows into one that counts and numbers all the rows."""
    count, rows, tested = int(lost.sum()), len(lost), np.flatnonzero(~lost).tolist()
    finding = Finding(Subject("unreadable", _COLUMN), expected=0.0, observed=count / rows, count=count, total=rows)
    words, others = headline([finding]), verdict.summary
    verdict = replace(
        verdict,
        rows=rows,
        unusual_rows=tuple(replace(one, row=tested[one.row]) for one in verdict.unusual_rows),
        findings=(*verdict.findings, finding),
    )
    if count < max(min(_GROSS_COUNT, rows), _GROSS_SHARE * rows):
        features = *verdict.features, Feature(_COLUMN, 0.0, describe([finding]))
        return replace(verdict, features=features, summary="; ".join(filter(None, [others, words])))
    return replace(
        verdict,
        status="judged",
        score=max(verdict.score, _GROSS_SCORE),
        p_value=10**-_GROSS_SCORE,
        drift=True,
        gross=True,
        effect=max(verdict.effect, 2 * math.asin(math.sqrt(count / rows))),  # This is Cohen's h.
        features=(Feature(_COLUMN, _GROSS_SCORE, describe([finding])), *verdict.features),
        summary="; ".join(filter(None, [words, others])),
    )
