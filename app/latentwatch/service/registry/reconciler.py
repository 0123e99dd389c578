"""Import new versions from the repository, and carry deployments out.

Every replica that scores has a reconciler. A deployment is leased to one replica, and another replica takes it if that
one dies.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from latentwatch.core.errors import LatentwatchError, Unavailable
from latentwatch.data.manifest import read_manifest
from latentwatch.service.registry.jobs import DeploymentJob, JobResult, JobRunner
from latentwatch.service.registry.repository import FolderStatus, ModelRepository
from latentwatch.service.registry.transitions import Action, abort_reason, folder_error, new_deployment, next_action
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.cluster_poller import ClusterPoller
from latentwatch.service.store.deployments import Deployment, DeploymentState, is_placeholder
from latentwatch.service.store.state import RegistryState

log = logging.getLogger(__name__)

_CATCH_UP_SECONDS = 60  # Chosen by hand. After this, the old versions are served while the validation goes on.

_Result = TypeVar("_Result")


def poll_seconds(monitors: int) -> float:
    """Return the pause between polls, which keeps their share of a core the same for any number of monitors."""
    return max(0.3, 0.004 * monitors)


async def register_first_version(repository: ModelRepository, monitor_store: MonitorStore) -> None:
    """Register the first version of a monitor that Redis does not know. It is served without validation."""
    name = monitor_store.name
    folder = await asyncio.to_thread(repository.get, name)
    if not (folder and folder.manifest and await monitor_store.activate(folder.manifest)):
        return
    version = folder.manifest.version
    if not await undo_if_removed(repository, monitor_store) and not is_placeholder(version):
        await asyncio.to_thread(repository.archive_version, name, repository.current_path(name), version)


async def undo_if_removed(repository: ModelRepository, monitor_store: MonitorStore) -> bool:
    """Delete the state of a monitor that has just been removed, and return whether it was.

    Call this after any write that can create a monitor's state. A removal takes the folder first and the state second,
    so if the folder is still there, any removal comes after that write.
    """
    if await asyncio.to_thread(repository.exists, monitor_store.name):
        return False
    await monitor_store.remove()
    return True


class Reconciler:
    """Do what `next_action` says for each monitor.

    `new_job` makes a job from a monitor's name and a deployment. `lease` is the length of a deployment's lease, in
    seconds.
    """

    def __init__(
        self, repository: ModelRepository, store: Store, new_job: Callable[..., DeploymentJob], lease: float
    ) -> None:
        self._repository, self._store, self._new_job, self._lease = repository, store, new_job, lease
        self._poller = ClusterPoller(store)
        self._validator, self._fitter = JobRunner(), JobRunner()  # With two, a long fit delays no roll-back.
        self._tasks: dict[str, tuple[Deployment, asyncio.Task[None]]] = {}
        self._seen_fingerprints: dict[str, object] = {}

    async def catch_up(self) -> None:
        """Deploy the versions that were written while the service was down. Call this before serving."""
        await self._reconcile_all()
        if validations := [task for deployment, task in self._tasks.values() if deployment.version]:
            await asyncio.wait(validations, timeout=_CATCH_UP_SECONDS)

    async def run(self) -> None:
        """Reconcile every monitor, again and again, until this is cancelled."""
        while True:
            await asyncio.sleep(poll_seconds(len(self._seen_fingerprints)))
            with suppress(LatentwatchError):  # /readyz and the status report it.
                await self._reconcile_all()

    def stop(self) -> None:
        """Cancel the jobs that are running, and kill their processes."""
        for _, task in self._tasks.values():
            task.cancel()
        self._validator.stop()
        self._fitter.stop()

    async def _reconcile_all(self) -> None:
        # Redis is read first. If the folder has changed since, so has the deployment's token, and our write fails.
        states = await self._poller.states(await asyncio.to_thread(self._repository.names), RegistryState)
        folders = await asyncio.to_thread(self._repository.scan)
        self._tasks = {name: (one, task) for name, (one, task) in self._tasks.items() if not task.done()}
        self._seen_fingerprints = {name: seen for name, seen in self._seen_fingerprints.items() if name in folders}
        due = [
            self._reconcile(name, state, folders.get(name))
            for name, state in states.items()
            if next_action(state, folders.get(name), self._seen_fingerprints.get(name)) is not Action.WAIT
        ]
        await asyncio.gather(*due)

    async def _reconcile(self, name: str, state: RegistryState, folder: FolderStatus | None) -> None:
        """Take the next actions for one monitor, until it has to wait."""
        monitor_store = MonitorStore(self._store, name)
        while True:
            match next_action(state, folder, self._seen_fingerprints.get(name)):
                case Action.REGISTER:
                    return await register_first_version(self._repository, monitor_store)
                case Action.REPORT_FOLDER_ERROR if folder:
                    await monitor_store.set_folder_error(error := folder_error(state, folder))
                    state = replace(state, folder_error=error)
                    if error:
                        log.error("%s: version %s is still served, because: %s", name, state.reference, error)
                case Action.MARK_FOLDER_SEEN if folder:
                    self._seen_fingerprints[name] = folder.fingerprint
                case Action.IMPORT_VERSION | Action.REQUEST_FIRST_FIT if folder and folder.manifest:
                    new = new_deployment(state, folder.manifest)
                    if not await monitor_store.replace_deployment(state.change, new):
                        return
                    state = replace(state, change=new)
                case Action.ABORT if state.change:
                    return await self._fail(monitor_store, state.change, abort_reason(state.change, state))
                case Action.RUN_JOB if state.change and name not in self._tasks:
                    self._tasks[name] = state.change, asyncio.create_task(self._run_job(monitor_store, state.change))
                case _:
                    return

    async def _run_job(self, monitor_store: MonitorStore, seen: Deployment) -> None:
        runner = self._validator if seen.version else self._fitter
        running = seen.with_new_token(state=DeploymentState.RUNNING)
        lease = self._lease if seen.state == DeploymentState.RUNNING else 0  # Another replica may hold it.
        with suppress(Unavailable):  # The lease expires, and a replica takes the deployment again.
            async with runner.lock:
                if not await monitor_store.replace_deployment(seen, running, idle=lease):
                    return
                job = self._new_job(monitor=monitor_store.name, deployment=running)
                result = await self._hold_lease(monitor_store, running, runner.run(job))
            if result and not result.retryable:
                await self._finish(monitor_store, running, result)

    async def _finish(self, monitor_store: MonitorStore, running: Deployment, result: JobResult) -> None:
        """Store what the job found, and serve its version if it has one that passed."""
        state, deployment = await monitor_store.snapshot(), result.deployment.with_new_token()
        seen = await asyncio.to_thread(self._repository.get, monitor_store.name)  # `install` says why it comes first.
        if not await monitor_store.replace_deployment(running, deployment):
            return
        error = result.error or abort_reason(running, state)
        if error is None and result.path:
            try:
                await self._serve(monitor_store, deployment, Path(result.path), state.reference, seen)
            except Unavailable:
                raise
            except LatentwatchError as failure:
                error = str(failure)
        if error is not None:
            await self._fail(monitor_store, deployment, error)
        if deployment.version:
            await asyncio.to_thread(self._repository.discard_staged, monitor_store.name, deployment.version)

    async def _serve(
        self,
        monitor_store: MonitorStore,
        deployment: Deployment,
        path: Path,
        served: str | None,
        seen: FolderStatus | None,
    ) -> None:
        name, manifest = monitor_store.name, await asyncio.to_thread(read_manifest, path)
        if manifest.version != deployment.version:  # The files were replaced again, which is the next deployment.
            cancelled = deployment.with_new_token(state=DeploymentState.CANCELLED)
            await monitor_store.replace_deployment(deployment, cancelled)
            return
        # The repository changes first. After a crash in between, the deployment is still pending and is repeated.
        install = partial(self._repository.install, served=served, seen=seen)
        save = self._repository.archive_version if deployment.in_place else install
        await self._hold_lease(monitor_store, deployment, asyncio.to_thread(save, name, path, manifest.version))
        if await monitor_store.activate(manifest, deployment):
            log.info("%s: serving version %s (%s)", name, manifest.version, deployment.kind)

    async def _fail(self, monitor_store: MonitorStore, deployment: Deployment, error: str | None) -> None:
        failed = deployment.with_new_token(state=DeploymentState.FAILED, error=error)
        if await monitor_store.replace_deployment(deployment, failed):
            # The error itself is not logged, because it may quote a row.
            log.error("%s: the %s failed; the monitor's status says why", monitor_store.name, deployment.kind)

    async def _hold_lease(
        self, monitor_store: MonitorStore, deployment: Deployment, step: Awaitable[_Result]
    ) -> _Result | None:
        """Await `step` while renewing the lease. If the deployment is superseded, cancel it and return None."""
        task = asyncio.ensure_future(step)
        try:
            while not (await asyncio.wait([task], timeout=min(1, self._lease / 4)))[0]:
                with suppress(Unavailable):
                    if not await monitor_store.replace_deployment(deployment, deployment):
                        return None
            return task.result()
        finally:
            task.cancel()
