"""Decide what a source tells the operator about itself. The times were chosen by hand."""

from latentwatch.service.sources.progress import Progress, TopicState
from latentwatch.service.store.source_report import SourceReport

REPORT_SECONDS = 60  # A report is valid for this long.
STALL_SECONDS = 30  # This outlasts the rebalance after a replica has died.

_LOSS_SECONDS = 600  # Messages that expired are a problem for this long.
_MANY_SKIPPED = 0.2  # As with refused requests, a monitor still sees its traffic below this share.


def make_report(progress: Progress | None, topic: TopicState | None, failure: str | None, now: float) -> SourceReport:
    """Return a source's report. `failure` says why it cannot read, if that is so."""
    error = failure and f"cannot read: {failure}"
    if progress is None:
        return SourceReport(error=error, expires=now + REPORT_SECONDS)
    if not error and progress.skipped_share > _MANY_SKIPPED:
        error = f"skips many of its messages; the latest is at {progress.last_skipped}"
    if not error and now - progress.expired_at < _LOSS_SECONDS:
        error = "has missed messages, because Kafka deleted them before they were read"
    return SourceReport(
        lag=None if topic is None else progress.lag(topic),
        messages=progress.messages,
        skipped=progress.skipped,
        expired=progress.expired,
        last_skipped=progress.last_skipped,
        error=error,
        expires=now + REPORT_SECONDS,
    )
