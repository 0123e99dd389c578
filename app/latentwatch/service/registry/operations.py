"""Handle an operator's requests. Most only submit a deployment, which a reconciler then carries out."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from latentwatch.alarms import Incident
from latentwatch.core.errors import BadInput, BadReference, Conflict, TooLarge, UnknownMonitor
from latentwatch.core.results import Feature
from latentwatch.data.manifest import Manifest
from latentwatch.service.registry.archive import unpack
from latentwatch.service.registry.encoder_check import require_encoders
from latentwatch.service.registry.history import first_row_since_incident, read_verdicts
from latentwatch.service.registry.reconciler import undo_if_removed
from latentwatch.service.registry.refit_options import plan_refit
from latentwatch.service.registry.repository import ModelRepository
from latentwatch.service.registry.transitions import available_rows
from latentwatch.service.registry.warmup import WarmupOptions
from latentwatch.service.store import MonitorStore
from latentwatch.service.store.deployments import Deployment, DeploymentState, is_placeholder
from latentwatch.service.store.monitor import BACKLOG_BYTES
from latentwatch.service.store.state import RegistryState

# A refit needs the largest of these hand-set sizes, so that half of its rows hold enough windows to calibrate on.
_REFIT_WINDOWS = 20
_REFIT_ROWS = 2000
_REFIT_SEGMENTS = 300
_SIZE_MARGIN = 1.25  # Chosen by hand. The texts and photos to come may be this much larger than the recent ones.


async def publish(
    repository: ModelRepository, monitor_store: MonitorStore, upload: Callable[[Callable[[bytes], int]], Awaitable[Any]]
) -> Deployment:
    """Submit a new version, and add the monitor if it is new.

    `upload` passes a zip file of the reference's folder, piece by piece, to the function that it is given.
    """
    name = monitor_store.name
    # If it is removed during the upload, this request must not add it again.
    is_new = not await asyncio.to_thread(repository.exists, name)
    with tempfile.TemporaryFile() as archive, tempfile.TemporaryDirectory() as folder:
        await upload(archive.write)
        await asyncio.to_thread(repository.require_writable, name)
        version = await asyncio.to_thread(unpack, archive, Path(folder))
        if is_new:
            await asyncio.to_thread(repository.create, name)
        try:
            await asyncio.to_thread(repository.stage, name, Path(folder), version)
        except BadReference as error:
            if not await asyncio.to_thread(repository.exists, name):
                raise Conflict(f"{name} was removed meanwhile") from None
            await asyncio.to_thread(repository.discard_staged, name, version)
            raise BadInput(str(error).replace(folder, "the archive")) from None
    return await _submit(repository, monitor_store, Deployment(kind="publish", version=version))


async def roll_back(repository: ModelRepository, monitor_store: MonitorStore, version: str | None) -> Deployment:
    """Submit an archived version. The default is the one that was served before the present one."""
    name = monitor_store.name
    await asyncio.to_thread(repository.require_writable, name)
    served = (await monitor_store.snapshot()).reference
    versions = [manifest.version for _, manifest in await asyncio.to_thread(repository.versions, name)]
    if version is None and (version := next((one for one in versions if one != served), None)) is None:
        raise Conflict(f"{name} has no earlier version")
    if version not in versions:
        raise BadInput(f"{name} has no version {version[:80]!r}; it has {', '.join(versions) or 'none'}")
    return await _submit(repository, monitor_store, Deployment(kind="rollback", version=version))


async def require_refit(repository: ModelRepository, name: str, manifest: Manifest) -> None:
    """Raise an error if the monitor cannot be refitted, whatever its rows are."""
    if is_placeholder(manifest.version):
        raise Conflict(f"{name} is still learning its first reference")
    await asyncio.to_thread(repository.require_writable, name)


def unconfirmed(incidents: Sequence[Incident], accept: Collection[str] = ()) -> list[Incident]:
    """Return the open incidents that a refit may accept only once someone has confirmed it: the critical ones."""
    return [one for one in incidents if one.severity == "critical" and one.id not in accept]


async def refit(
    repository: ModelRepository,
    monitor_store: MonitorStore,
    manifest: Manifest,
    rows: int | None,
    *,
    options: Mapping[str, Any] | None = None,
    accept: Collection[str] = (),
    accept_all: bool = False,
) -> Deployment:
    """Submit a refit that accepts the changes of all open incidents, or no change if none is open.

    A critical incident is most likely a fault, so accepting it takes its id in `accept`, or `accept_all`. `options`
    has the fields of `FitOptions` that are to change.
    """
    name, given = monitor_store.name, dict(options or {})
    await require_refit(repository, name, manifest)
    fit, _ = plan_refit(manifest, given)
    most = await _most_rows(monitor_store, manifest)
    if rows is not None and rows > most:
        raise TooLarge(f"a refit of {name} may have at most {most:,} rows")
    window_rows = fit.window_size * fit.segment
    enough = max(_REFIT_ROWS, _REFIT_SEGMENTS * fit.segment, _REFIT_WINDOWS * window_rows)
    if window_rows <= manifest.window_rows and fit.segment <= manifest.segment:
        enough = min(enough, manifest.rows * manifest.segment)  # That many were enough for the served reference.
    state = await monitor_store.snapshot()
    if not accept_all and unconfirmed(state.alarm.incidents, accept):
        listed = ", ".join(f"{one.id} ({one.severity}: {one.summary})" for one in state.alarm.incidents)
        raise Conflict(
            f"a refit would accept these open incidents as normal: {listed}. If a critical one is a fault, fix it and "
            'wait until it resolves. To accept them, give --accept-all, or "accept_all": true over HTTP'
        )
    deployment = Deployment(
        kind="refit",
        options=given,
        rows=rows or min(enough, most),
        most_rows=rows,
        first_row=await first_row_since_incident(monitor_store),
        bytes_limit=state.bytes + BACKLOG_BYTES,
        windows_to_judge=state.windows,
    )
    return await _submit(repository, monitor_store, await _accept_incidents(monitor_store, deployment, state))


async def _most_rows(monitor_store: MonitorStore, manifest: Manifest) -> int:
    """Return how many rows Redis may hold for a refit. Only the traffic can tell the size of texts and photos."""
    schema = manifest.schema
    measured = _SIZE_MARGIN * await monitor_store.bytes_per_row() if schema.contents else 0
    return max(1, int(BACKLOG_BYTES / max(8 * schema.width, measured or 8 * schema.row_size)))


async def _accept_incidents(monitor_store: MonitorStore, deployment: Deployment, state: RegistryState) -> Deployment:
    """Return the refit with the open incidents, if there are any, and with the changes that it accepts."""
    if not (incidents := [one.incident for one in state.alarm.open]):
        return deployment
    accepts = "; ".join(incident.summary for incident in incidents)
    deployment = replace(deployment, incidents=state.open_incident_ids, accepts=accepts)
    features = [feature for incident in incidents for feature in incident.features]
    last = state.change
    if last and last.incidents == deployment.incidents and last.left_out_from:
        # The last refit failed and named a further change. Asking again accepts the latest traffic.
        deployment = replace(deployment, first_row=last.left_out_from)
        (latest,) = await read_verdicts(monitor_store, state.scored, state.scored, rows=1)
        return replace(deployment, accepts=latest.summary or None, accepted_features=(*latest.features, *features))
    scores: list[Feature] = []
    for incident in incidents:
        for verdict in await read_verdicts(monitor_store, state.scored, incident.unusual_window + 1, rows=1):
            scores += verdict.features
    return replace(deployment, accepted_features=(*scores, *features))


async def learn(repository: ModelRepository, monitor_store: MonitorStore, options: WarmupOptions) -> None:
    """Add a monitor that has no reference yet. One that is already learning starts again.

    If its fit has failed for lack of an encoder, it keeps its rows and is fitted again.
    """
    name = monitor_store.name
    await asyncio.to_thread(repository.require_writable, name)
    folder = await asyncio.to_thread(repository.get, name)
    if folder and not (folder.manifest and is_placeholder(folder.manifest.version)):
        raise Conflict(f"{name} has a reference already; refit it, or remove it first")
    await asyncio.to_thread(require_encoders, repository, options)
    last = (await monitor_store.snapshot()).change if folder else None
    if last and last.lacks_encoder and folder and _collect_alike(folder.manifest, options.placeholder_manifest()):
        await asyncio.to_thread(repository.save_learning_options, name, options)
        await _submit(repository, monitor_store, Deployment(kind="learn", rows=last.rows, first_row=last.first_row))
        return
    # The API accepts rows as soon as the options are saved, so a new monitor's state is cleared before that.
    # The first call to Redis comes before any write, so nothing has changed if Redis is down.
    if not folder:
        await monitor_store.remove()
        await asyncio.to_thread(repository.create, name)
    await asyncio.to_thread(repository.save_learning_options, name, options)
    if folder:
        await monitor_store.remove()


def _collect_alike(old: Manifest | None, new: Manifest) -> bool:
    """Return whether two learning monitors collect the same number of rows, with the same columns and windows."""
    if old is None or {one.name for one in old.schema.columns} != {one.name for one in new.schema.columns}:
        return False
    return (old.rows, old.window, old.segment) == (new.rows, new.window, new.segment)


async def cancel(monitor_store: MonitorStore) -> Deployment:
    """Cancel the pending publish, roll-back or refit, and return it."""
    while (pending := (await monitor_store.snapshot()).change) and pending.is_pending and pending.kind != "learn":
        cancelled = pending.with_new_token(state=DeploymentState.CANCELLED)
        if await monitor_store.replace_deployment(pending, cancelled):
            return cancelled
    raise Conflict(f"{monitor_store.name} has no publish, roll-back or refit under way")


async def remove(repository: ModelRepository, monitor_store: MonitorStore) -> None:
    """Remove a monitor's folder and then its state. In the other order, a replica would register it again."""
    await monitor_store.snapshot()  # This fails if Redis is down, and then nothing has changed.
    had_folder = await asyncio.to_thread(repository.remove, monitor_store.name)
    if not await monitor_store.remove() and not had_folder:
        raise UnknownMonitor(f"there is no monitor {monitor_store.name!r}; GET /v1/monitors lists them")


def deployment_document(deployment: Deployment, state: RegistryState) -> dict[str, Any]:
    """Return a deployment as the API shows it."""
    document = {name: getattr(deployment, name) for name in ("id", "kind", "state", "time", "version", "error")}
    if deployment.kind == "refit":
        document |= {name: getattr(deployment, name) for name in ("incidents", "accepts", "left_out")}
    if deployment.rows and deployment.is_pending:
        document |= {"rows": available_rows(deployment, state), "needed": deployment.rows}
    return document


async def _submit(repository: ModelRepository, monitor_store: MonitorStore, deployment: Deployment) -> Deployment:
    await monitor_store.submit(deployment)
    if await undo_if_removed(repository, monitor_store):
        raise Conflict(f"{monitor_store.name} was removed meanwhile")
    return deployment
