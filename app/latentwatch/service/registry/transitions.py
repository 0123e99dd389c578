"""Decide the next step in a monitor's life cycle. Nothing here reads a clock, a file or Redis."""

from enum import Enum, auto

from latentwatch.data.manifest import Manifest
from latentwatch.service.registry.repository import FolderStatus
from latentwatch.service.store.deployments import Deployment, MonitorPhase, is_placeholder
from latentwatch.service.store.monitor import BACKLOG_BYTES
from latentwatch.service.store.state import RegistryState


class Action(Enum):
    """Name the steps that the reconciler can take for a monitor."""

    WAIT = auto()
    REGISTER = auto()  # Serve what the folder holds. There is no older reference to protect.
    REPORT_FOLDER_ERROR = auto()  # Store `folder_error`, or clear it.
    IMPORT_VERSION = auto()  # Submit a deployment of the folder's version.
    MARK_FOLDER_SEEN = auto()  # Remember that these files need no import from this replica.
    REQUEST_FIRST_FIT = auto()  # Submit a deployment that fits the rows of a learning monitor.
    ABORT = auto()  # Fail the deployment, for its `abort_reason`.
    RUN_JOB = auto()  # Take the deployment's lease if it is free, and fit or validate the reference.


def next_action(state: RegistryState, folder: FolderStatus | None, seen: object | None) -> Action:
    """Return the next step for one monitor.

    Args:
        state: What Redis holds for the monitor.
        folder: What the repository holds for it. None if it has only a staged version.
        seen: The fingerprint of the folder that this replica last dealt with. None if the replica has just started.
    """
    if state.phase is MonitorPhase.UNREADABLE:
        return Action.WAIT
    if folder and state.phase is MonitorPhase.UNREGISTERED:
        if folder.manifest:
            return Action.REGISTER
    elif folder and (action := _follow_folder(state, folder, seen)):
        return action
    deployment = state.change
    if deployment is None or not deployment.is_pending:
        return Action.WAIT
    if abort_reason(deployment, state):
        return Action.ABORT
    return Action.RUN_JOB if _is_ready(deployment, state, folder) else Action.WAIT


def new_deployment(state: RegistryState, manifest: Manifest) -> Deployment:
    """Return the deployment that the folder's manifest needs: an import of its version, or the first fit."""
    if is_placeholder(manifest.version):
        return Deployment(kind="learn", rows=min(len(state.rows_from(0)), manifest.rows), first_row=state.layout_from)
    return Deployment(kind="publish", version=manifest.version, in_place=True)


def folder_error(state: RegistryState, folder: FolderStatus) -> str | None:
    """Return why the folder's version cannot be served, if that is known."""
    deployment = state.change
    if deployment and deployment.version and deployment.version == _new_version(state, folder):
        return deployment.error
    return folder.error


def abort_reason(deployment: Deployment, state: RegistryState) -> str | None:
    """Return why a refit must not go on: its rows take too much room, or the traffic is not what it was."""
    if deployment.kind != "refit" or deployment.version:
        return None
    rows = available_rows(deployment, state)
    if rows < deployment.rows and 0 < deployment.bytes_limit < state.scored_bytes:
        return (
            f"{BACKLOG_BYTES >> 20} MiB of rows have come meanwhile, and it has only {rows:,} of the "
            f"{deployment.rows:,} rows that it needs; refit with fewer rows, or fit the reference from files"
        )
    if state.open_incident_ids == deployment.incidents:
        return None
    if set(state.open_incident_ids) - set(deployment.incidents):
        return "an incident opened meanwhile; refit again if that traffic is the new normal"
    return "an incident ended meanwhile, so the traffic is no longer what was to be accepted"


def candidate_rows(deployment: Deployment, state: RegistryState) -> range:
    """Return the rows that a fit may choose from. For a refit, the served reference must have judged them."""
    rows = state.rows_from(deployment.first_row)
    if deployment.kind == "refit":
        return range(max(rows.start, state.reference_from), state.scored_rows)
    return rows


def available_rows(deployment: Deployment, state: RegistryState) -> int:
    """Return how many of the rows that a fit needs have come."""
    return max(0, min(deployment.rows, len(candidate_rows(deployment, state)) - deployment.skipped_rows))


def _follow_folder(state: RegistryState, folder: FolderStatus, seen: object | None) -> Action | None:
    deployment = state.change
    pending = deployment if deployment and deployment.is_pending else None
    if folder_error(state, folder) != state.folder_error:
        return Action.REPORT_FOLDER_ERROR
    # Each replica imports a folder's files once. Otherwise replicas with different folders would undo each other.
    if folder.fingerprint != seen:
        if (version := _new_version(state, folder)) is None:
            return Action.MARK_FOLDER_SEEN
        if pending and pending.version == version:  # Another replica has imported it, or is installing it.
            return Action.MARK_FOLDER_SEEN if pending.in_place else None
        if pending and seen is None and pending.time > folder.written:  # The files are older than the request.
            return None
        return Action.IMPORT_VERSION
    has_tried = deployment and deployment.kind == "learn"
    needs_fit = state.phase is MonitorPhase.LEARNING and not pending and not has_tried
    if needs_fit and folder.manifest and is_placeholder(folder.manifest.version):
        # Nothing is scored before the first fit, so a backlog that is running out of room must be fitted early.
        is_filling = state.filled_share or state.backlog_bytes >= BACKLOG_BYTES // 2
        return Action.REQUEST_FIRST_FIT if is_filling or len(state.rows_from(0)) >= folder.manifest.rows else None
    return None


def _new_version(state: RegistryState, folder: FolderStatus) -> str | None:
    """Return the folder's version, if it is a fitted one that is not being served."""
    version = folder.manifest.version if folder.manifest else None
    return None if version == state.reference or is_placeholder(version) else version


def _is_ready(deployment: Deployment, state: RegistryState, folder: FolderStatus | None) -> bool:
    if deployment.in_place:  # If this replica's folder has another version, the replica that imported it has the files.
        return folder is not None and (folder.manifest is None or folder.manifest.version == deployment.version)
    if deployment.version:
        return True
    return state.scored >= deployment.windows_to_judge and available_rows(deployment, state) >= deployment.rows
