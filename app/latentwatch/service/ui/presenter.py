"""Put the status of a monitor into words for the page. Nothing here reads from Redis."""

from collections.abc import Iterator

from latentwatch.core.plurals import plural
from latentwatch.service.status import Health, MonitorStatus
from latentwatch.service.store.deployments import DeploymentState
from latentwatch.service.ui.words import ago, sentence

INCIDENT_IS_GONE = "That incident is no longer kept. This page shows the monitor as it is now."
_STALE = "No window has been judged recently, so drift would go unnoticed. Check that the traffic is still being sent."
_FAILING_ATTEMPTS = 3  # Chosen by hand, so that a brief failure of a receiver gives no warning.


def headline(status: MonitorStatus) -> str:
    """Return a sentence or two that explain the monitor's state."""
    if status.incident:
        return status.incident.summary
    if status.state is Health.DEGRADED:
        return " ".join(sentence(problem.message) for problem in status.problems)
    if status.state is Health.LEARNING and (progress := status.learning):
        return f"The monitor is learning its reference. It has {progress['rows']:,} of {progress['needed']:,} rows."
    if status.latest is None:
        return f"No window has been judged yet. The monitor has received {plural(status.rows_total, 'row')}."
    if status.state is Health.STALE:
        return _STALE
    if status.latest["drift"]:
        return "The latest window drifted, but there is not enough evidence to open an incident."
    return "The traffic looks like the reference."


def monitor_headline(status: MonitorStatus) -> str:
    """Return the headline of the monitor's own page, where each incident and each problem has its own card."""
    if len(status.incidents) > 1:
        return f"{len(status.incidents)} incidents are open."
    return "" if status.state in (Health.ALARM, Health.DEGRADED) else headline(status)


def key_figures(status: MonitorStatus) -> list[tuple[str, str]]:
    """Return the label and the value of each figure at the top of the monitor's page."""
    return [
        ("Score", f"{status.latest['score']:.1f}" if status.latest else "–"),
        ("Latest window", ago(status.latest["time"]) if status.latest else "–"),
        ("Rows", f"{status.rows_total:,}"),
        ("Backlog", f"{status.backlog_windows:,}"),
    ]


def status_warnings(status: MonitorStatus) -> Iterator[str]:
    """Yield what the state leaves out, because it names only the most urgent thing."""
    yield from (sentence(problem.message) for problem in status.problems)
    if status.stale and status.state is not Health.STALE:
        yield _STALE
    if (change := status.change) and change["kind"] != "learn":
        if change["state"] in (DeploymentState.WAITING, DeploymentState.RUNNING):
            progress = f" It has {change['rows']:,} of {change['needed']:,} rows." if "needed" in change else ""
            yield f"A {change['kind']} is {change['state']}.{progress}"
        elif change["state"] is DeploymentState.FAILED:
            yield sentence(f"a {change['kind']} failed {ago(change['time'])}: {change['error']}")


def delivery_warnings(receiver: str, attempts: int, *, is_gone: bool) -> Iterator[str]:
    """Yield a warning if messages do not reach a receiver. `attempts` counts those for its oldest message."""
    if is_gone:
        yield f"The receiver {receiver} answered that it no longer exists. It gets nothing until the service restarts."
    elif attempts > _FAILING_ATTEMPTS:
        yield f"A message to the receiver {receiver} keeps failing. It is being retried."


def refusal_warning(cause: str) -> str:
    """Return the warning that Redis refuses rows."""
    return f"{sentence(cause)} Rows are refused, so these results may be out of date."
