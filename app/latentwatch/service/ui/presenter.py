"""Put the status of a monitor into words for the page. Nothing here reads from Redis."""

from collections.abc import Iterator

from latentwatch.core.plurals import plural
from latentwatch.service.status import Health, MonitorStatus
from latentwatch.service.store.deployments import DeploymentState
from latentwatch.service.ui import incidents
from latentwatch.service.ui.words import PLURALS, Unit, ago, count_incidents, sentence

INCIDENT_IS_GONE = "That incident is no longer kept. This page shows the monitor as it is now."
_STALE = "No window has been judged recently, so drift would go unnoticed. Check that the traffic is still being sent."
_FAILING_ATTEMPTS = 3  # Chosen by hand, so that a brief failure of a receiver gives no warning.
_PENDING = DeploymentState.WAITING, DeploymentState.RUNNING
_CHANGES = {
    "refit": "The refit is done, and its reference is in use.",
    "publish": "A new reference is in use.",
    "rollback": "An earlier reference is in use again.",
}
_REMEDIES = {
    "missing_column": "Have the sender send it again, or publish a reference that was fitted without it.",
    "extra_columns": "To watch them, publish a reference that was fitted with them.",
    "refused_requests": "The reply to each of those requests tells its sender what is wrong.",
    "silent_feed": "Check that the sender is running, and that it can reach the service.",
    "parked_window": "The scorer's log says why.",
    "no_scorer": "Check that a scorer is running, and read its log.",
    "learning_failed": "Fix the cause, and then start learning again.",
    "failed_update": "Fit or copy that reference again.",
}


def state_of(status: MonitorStatus) -> str:
    """Return the state to show. An alarm is shown by its severity, because a warning must not look like a page."""
    return status.incident.severity if status.incident else status.state.value


def unit_of(status: MonitorStatus) -> Unit:
    """Return what the monitor's latest verdict is about."""
    return "batch" if status.latest and status.latest.get("sampled_rows") else "window"


def headline(status: MonitorStatus) -> str:
    """Return a sentence or two that explain the monitor's state."""
    if status.incident:
        return incidents.change(status.incident)
    if status.state is Health.DEGRADED:
        return " ".join(sentence(problem.message) for problem in status.problems)
    if status.state is Health.LEARNING and (progress := status.learning):
        return f"The monitor is learning its reference. It has {progress['rows']:,} of {progress['needed']:,} rows."
    if status.latest is None:
        progress_of_window = f"has {status.pending_rows:,} of {status.window * status.segment:,} rows"
        if (change := status.change) and change["state"] is DeploymentState.DONE and change["kind"] in _CHANGES:
            return f"{_CHANGES[change['kind']]} The first window under it {progress_of_window}."
        return f"There is nothing to judge yet. The next window {progress_of_window}."
    if status.state is Health.STALE:
        return _STALE
    if status.latest["drift"]:
        return "The latest window drifted, but there is not enough evidence to open an incident."
    return f"The {'latest batch' if unit_of(status) == 'batch' else 'traffic'} looks like the reference."


def monitor_headline(status: MonitorStatus) -> str:
    """Return the headline of the monitor's own page, where each incident and each problem has its own card."""
    if status.incidents:
        return f"{count_incidents(status.incidents)} {'is' if len(status.incidents) == 1 else 'are'} open."
    return "A problem makes the verdicts doubtful." if status.state is Health.DEGRADED else headline(status)


def key_figures(status: MonitorStatus) -> list[tuple[str, str]]:
    """Return the label and the value of each figure at the top of the monitor's page."""
    backlog = f" + {plural(status.backlog_windows, 'window')}" if status.backlog_windows else ""
    unit = unit_of(status)
    return [
        (f"Latest {unit}", ago(status.latest["time"]) if status.latest else "–"),
        (f"{PLURALS[unit].capitalize()} judged", f"{status.judged_windows_total:,}"),
        ("Rows", f"{status.rows_total:,}"),
        ("Rows waiting", f"{status.pending_rows:,}{backlog}"),
    ]


def status_warnings(status: MonitorStatus) -> Iterator[str]:
    """Yield what the state leaves out, because it names only the most urgent thing."""
    yield from (f"{sentence(problem.message)} {_REMEDIES.get(problem.kind, '')}" for problem in status.problems)
    if status.stale and status.state is not Health.STALE:
        yield _STALE
    if progress := pending_change(status):
        yield progress
    elif (change := status.change) and change["kind"] != "learn" and change["state"] is DeploymentState.FAILED:
        yield sentence(f"a {change['kind']} failed {ago(change['time'])}: {change['error']}")


def pending_change(status: MonitorStatus) -> str:
    """Describe the change of reference that is under way, if there is one."""
    change = status.change
    if not change or change["kind"] == "learn" or change["state"] not in _PENDING:
        return ""
    progress = f" It has {change['rows']:,} of {change['needed']:,} rows." if "needed" in change else ""
    return f"A {change['kind']} is {change['state']}.{progress}"


def delivery_warnings(receiver: str, attempts: int, *, is_gone: bool) -> Iterator[str]:
    """Yield a warning if messages do not reach a receiver. `attempts` counts those for its oldest message."""
    if is_gone:
        yield f"The receiver {receiver} answered that it no longer exists. It gets nothing until the service restarts."
    elif attempts > _FAILING_ATTEMPTS:
        yield f"A message to the receiver {receiver} keeps failing. It is being retried."


def refusal_warning(cause: str) -> str:
    """Return the warning that Redis refuses rows."""
    return f"{sentence(cause)} Rows are refused, so these results may be out of date."
