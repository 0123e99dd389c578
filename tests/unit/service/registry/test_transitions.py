"""The life cycle's pure decisions: the next action, and the rows for a refit."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from latentwatch.alarms import AlarmState
from latentwatch.service.registry.repository import FolderStatus
from latentwatch.service.registry.steps import find_steps
from latentwatch.service.registry.transitions import Action, next_action
from latentwatch.service.registry.warmup import WarmupOptions
from latentwatch.service.store.deployments import LEARNING, Deployment
from latentwatch.service.store.monitor import BACKLOG_BYTES
from latentwatch.service.store.state import RegistryState

SEEN, UNSEEN, JUST_STARTED = "these files", "other files", None
LEARNER = FolderStatus(SEEN, WarmupOptions(rows=100, window=10).placeholder_manifest())
OLD, NEW = (FolderStatus(SEEN, replace(LEARNER.manifest, version=version), written=50) for version in ("old", "new"))
BROKEN = FolderStatus(SEEN, error="damaged")
ALARM = AlarmState(open=(SimpleNamespace(incident=SimpleNamespace(id="7", severity="critical")),))
TWO = AlarmState(open=(*ALARM.open, SimpleNamespace(incident=SimpleNamespace(id="9", severity="warning"))))


def serving(kind=None, state=None, **deployment):
    """A monitor with 10 judged windows of 10 rows, and perhaps a deployment."""
    change = kind and Deployment(kind=kind, **({"time": 0} | deployment))
    progress = RegistryState(reference="old", windows=10, scored=10, rows=100, scored_rows=100, change=change)
    return replace(progress, **state or {})


CASES = {
    "nothing to do": (serving(), OLD, SEEN, Action.WAIT),
    "a refit that has room to wait": (
        serving("refit", {"scored_bytes": 9}, rows=101, bytes_limit=9), OLD, SEEN, Action.WAIT),
    "a refit whose rows take too much room": (
        serving("refit", {"scored_bytes": 10}, rows=101, bytes_limit=9), OLD, SEEN, Action.ABORT),
    "a refit whose last rows took the room": (
        serving("refit", {"scored_bytes": 10}, rows=100, bytes_limit=9), OLD, SEEN, Action.RUN_JOB),
    "another format": (RegistryState(format=99), NEW, UNSEEN, Action.WAIT),
    "a first version": (RegistryState(), OLD, JUST_STARTED, Action.REGISTER),
    "a broken first version": (RegistryState(), BROKEN, JUST_STARTED, Action.WAIT),
    "a first publish": (RegistryState(change=Deployment(kind="publish", version="new")), None, None, Action.RUN_JOB),
    "the served files": (serving(), OLD, UNSEEN, Action.MARK_FOLDER_SEEN),
    "new files": (serving(), NEW, UNSEEN, Action.IMPORT_VERSION),
    "new files that were imported once": (serving(), NEW, SEEN, Action.WAIT),
    "new files that another replica imported": (
        serving("publish", version="new", in_place=True), NEW, UNSEEN, Action.MARK_FOLDER_SEEN),
    "files that a publish is installing": (serving("publish", version="new"), NEW, UNSEEN, Action.RUN_JOB),
    "an import from another replica's folder": (serving("publish", version="x", in_place=True), OLD, SEEN, Action.WAIT),
    "files newer than a refit": (serving("refit", rows=200, time=40), NEW, JUST_STARTED, Action.IMPORT_VERSION),
    "files older than a refit": (serving("refit", rows=200, time=60), NEW, JUST_STARTED, Action.WAIT),
    "damaged files": (serving(), BROKEN, SEEN, Action.REPORT_FOLDER_ERROR),
    "damaged files, reported": (serving(state={"folder_error": "damaged"}), BROKEN, SEEN, Action.WAIT),
    "repaired files": (serving(state={"folder_error": "damaged"}), OLD, SEEN, Action.REPORT_FOLDER_ERROR),
    "files that failed validation": (
        replace(serving(), change=Deployment(kind="publish", version="new", state="failed", error="no score")),
        NEW, SEEN, Action.REPORT_FOLDER_ERROR),
    "a learner with too few rows": (RegistryState(reference=LEARNING, rows=99), LEARNER, SEEN, Action.WAIT),
    "a learner with its rows": (RegistryState(reference=LEARNING, rows=100), LEARNER, SEEN, Action.REQUEST_FIRST_FIT),
    "a learner with large rows": (
        RegistryState(reference=LEARNING, rows=50, bytes=BACKLOG_BYTES), LEARNER, SEEN, Action.REQUEST_FIRST_FIT),
    "a learner whose fit failed": (
        RegistryState(reference=LEARNING, rows=100, change=Deployment(kind="learn", state="failed")),
        LEARNER, SEEN, Action.WAIT),
    "a refit with its rows": (serving("refit", rows=100), OLD, SEEN, Action.RUN_JOB),
    "a refit with unjudged rows": (serving("refit", {"scored_rows": 90}, rows=100), OLD, SEEN, Action.WAIT),
    "a refit with unusable rows": (serving("refit", rows=100, skipped_rows=10), OLD, SEEN, Action.WAIT),
    "a refit with an older reference's rows": (
        serving("refit", {"reference_from": 10}, rows=100), OLD, SEEN, Action.WAIT),
    "a refit behind a backlog": (serving("refit", rows=50, windows_to_judge=11), OLD, SEEN, Action.WAIT),
    "a refit of the open incident": (serving("refit", {"alarm": ALARM}, incidents=("7",)), OLD, SEEN, Action.RUN_JOB),
    "an incident opened": (serving("refit", {"alarm": ALARM}), OLD, SEEN, Action.ABORT),
    "the incident ended": (serving("refit", incidents=("7",)), OLD, SEEN, Action.ABORT),
    "another incident opened": (serving("refit", {"alarm": ALARM}, incidents=("3",)), OLD, SEEN, Action.ABORT),
    "a refit of two incidents": (serving("refit", {"alarm": TWO}, incidents=("7", "9")), OLD, SEEN, Action.RUN_JOB),
    "a lesser incident opened": (serving("refit", {"alarm": TWO}, incidents=("7",)), OLD, SEEN, Action.ABORT),
    "one of two incidents ended": (serving("refit", {"alarm": ALARM}, incidents=("7", "9")), OLD, SEEN, Action.ABORT),
    "an incident after the fit": (serving("refit", {"alarm": ALARM}, version="new"), OLD, SEEN, Action.RUN_JOB),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_next_action(case):
    *arguments, expected = CASES[case]
    assert next_action(*arguments) is expected


def stepless_columns(rng, rows=4000):
    noise, time = rng.normal(size=rows), np.linspace(0, 1, rows)
    return [
        noise,
        rng.standard_cauchy(rows),
        np.zeros(rows),
        np.where(rng.random(rows) < 0.002, np.nan, noise),
        noise + 20 * time,
        noise + 5 * np.sin(2 * np.pi * (time + rng.random())),
        rng.choice(np.array(["a", "b", None, "rare"], object), rows, p=[0.6, 0.3, 0.099, 0.001]),
    ]


def test_noise_trends_and_cycles_are_not_steps():
    rng = np.random.default_rng(0)
    assert [find_steps(column) for _ in range(20) for column in stepless_columns(rng)] == [None] * 140


@pytest.mark.parametrize("start", [400, 1234, 2000, 3700])
@pytest.mark.parametrize("fault", [lambda x: x + 2, lambda x: x * 0, lambda x: np.where(x % 0.03 < 0.01, np.nan, x)])
def test_a_step_lies_within_the_rows_that_are_returned(start, fault):
    column = np.random.default_rng(start).normal(size=4000)
    column[start:] = fault(column[start:])
    found = find_steps(column)
    assert (start in found, len(found) <= 4000 / 16 * 4) == (True, True)
