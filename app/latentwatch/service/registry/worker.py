"""Fit and validate references in a process of their own. If it dies, only its deployment fails."""

import asyncio
import sys
import tempfile
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from latentwatch import detection
from latentwatch.core.errors import BadInput, LatentwatchError, Unavailable, spell
from latentwatch.core.logs import describe_error, start_logging
from latentwatch.data.encoder_cache import MissingEncoder
from latentwatch.data.manifest import Manifest
from latentwatch.data.schema import Batch
from latentwatch.detection.fitting.contents import without_downloads
from latentwatch.service.parent_watchdog import end_with_parent
from latentwatch.service.registry.history import first_row_since_incident, read_rows, read_verdicts
from latentwatch.service.registry.jobs import DeploymentJob, JobResult
from latentwatch.service.registry.learned_contents import as_source, with_contents
from latentwatch.service.registry.loader import load_version
from latentwatch.service.registry.location import open_repository
from latentwatch.service.registry.refit_options import plan_refit, revise_batch
from latentwatch.service.registry.refit_rows import select_incident_rows, select_normal_rows, take_in_order
from latentwatch.service.registry.repository import ModelRepository
from latentwatch.service.registry.transitions import abort_reason, candidate_rows
from latentwatch.service.registry.warmup import read_warmup_options, training_rows
from latentwatch.service.store import MonitorStore, Store
from latentwatch.service.store.deployments import Deployment, DeploymentState


def run_job(job: DeploymentJob) -> JobResult:
    """Run one job. An error is returned, not raised."""
    repository, name, deployment = open_repository(job.models), job.monitor, job.deployment
    try:
        if (version := deployment.version) is None:
            deployment, manifest, batch = asyncio.run(_read_training_rows(job))
            if batch is None:
                return JobResult(deployment, error=deployment.error)
            with without_downloads(lambda: _folders_with_encoders(repository, name)):
                version = _fit_and_stage(job, repository, manifest, batch)
            deployment = replace(deployment, version=version)
        paths = [repository.current_path(name)] if deployment.in_place else [*repository.version_paths(name, version)]
        # A new copy must itself pass. A roll-back may be meant to repair the current copy, so it takes any that does.
        _, path = load_version(version, paths if deployment.kind == "rollback" else paths[:1], job.device)
        return JobResult(deployment, path=str(path))
    except LatentwatchError as error:
        deployment = replace(deployment, lacks_encoder=isinstance(error, MissingEncoder))
        return JobResult(deployment, error=spell(error, "http"), retryable=isinstance(error, Unavailable))
    except Exception as error:
        return JobResult(deployment, error=describe_error(error))


def _folders_with_encoders(repository: ModelRepository, name: str) -> Iterator[Path]:
    """Yield the folders of the references that have encoders, the monitor's own first."""
    for other in dict.fromkeys([name, *repository.names()]):
        if (status := repository.get(other)) and status.manifest and status.manifest.schema.encoders:
            yield repository.current_path(other)


def _fit_and_stage(job: DeploymentJob, repository: ModelRepository, manifest: Manifest, batch: Batch) -> str:
    """Fit a reference, stage it in the repository, and return its version."""
    if job.deployment.kind == "refit":
        changed, schema = plan_refit(manifest, job.deployment.options)
        batch = revise_batch(batch, manifest.schema, schema)
        quality = None
        if manifest.task:  # Traffic has no labels, so what was learned from them is kept.
            paths = repository.version_paths(job.monitor, manifest.version)
            quality = load_version(manifest.version, paths, job.device)[0].fitted.quality
        reference = detection.refit(replace(manifest, schema=schema), batch, job.device, changed, quality)
    else:
        options = read_warmup_options(repository.current_path(job.monitor))
        keywords = options.keywords_for(rows := with_contents(training_rows(batch), options))
        keywords["window"] = manifest.window  # The rows were collected in windows of this size.
        with as_source(rows) as source:
            reference = detection.fit(source, device=job.device, **keywords)
    with tempfile.TemporaryDirectory() as folder:
        reference.save(folder)
        repository.stage(job.monitor, Path(folder), reference.manifest.version)
    return reference.manifest.version


async def _read_training_rows(job: DeploymentJob) -> tuple[Deployment, Manifest, Batch | None]:
    """Return the deployment with what was found, the served manifest, and the rows if there are enough."""
    store, deployment = Store(job.redis, cluster=job.cluster), job.deployment
    monitor_store = MonitorStore(store, job.monitor)
    try:
        if (manifest := await monitor_store.served_manifest()) is None:
            raise BadInput("the rows are no longer in Redis")
        if deployment.kind == "refit":
            deployment, batch = await _read_refit_rows(monitor_store, deployment, manifest)
            return deployment, manifest, batch
        wanted = candidate_rows(deployment, await monitor_store.snapshot())[: deployment.rows]
        batch = await read_rows(monitor_store, wanted, manifest.schema.row_size)
        if batch is None or len(batch) < deployment.rows:
            raise BadInput("the rows are no longer in Redis")
        return deployment, manifest, batch
    finally:
        await store.close()


async def _read_refit_rows(
    monitor_store: MonitorStore, deployment: Deployment, manifest: Manifest
) -> tuple[Deployment, Batch | None]:
    """Return the refit with what was found, and the rows to fit on, or None if there are not enough yet."""
    state = await monitor_store.snapshot()
    if reason := abort_reason(deployment, state):
        raise BadInput(reason)
    # A whole incident may have come and gone between two of the reconciler's polls.
    deployment = replace(deployment, first_row=max(deployment.first_row, await first_row_since_incident(monitor_store)))
    wanted = candidate_rows(deployment, state)
    if not (batch := await read_rows(monitor_store, wanted, manifest.schema.row_size)):
        return replace(deployment, state=DeploymentState.WAITING, skipped_rows=len(wanted)), None
    verdicts = await read_verdicts(monitor_store, state.scored, state.scored, len(batch))
    if deployment.incidents:
        selection = select_incident_rows(batch, verdicts, deployment.accepted_features, manifest)
    else:
        selection = select_normal_rows(len(batch), verdicts, state.alarm, state.scored)
    usable = np.flatnonzero(selection.usable)
    # One verdict's summary may describe only one of several incidents.
    accepts = selection.accepts if len(deployment.incidents) == 1 else None
    deployment = replace(deployment, accepts=accepts or deployment.accepts, left_out=selection.left_out)
    if len(usable) >= deployment.rows:
        count = min(len(usable), deployment.most_rows or len(usable)) // manifest.segment * manifest.segment
        taken = usable[len(usable) - count :]
        return deployment, take_in_order(batch, taken, verdicts, manifest, deployment.options.get("order"))
    if selection.lasts_from is None:
        return replace(deployment, state=DeploymentState.WAITING, skipped_rows=len(wanted) - len(usable)), None
    error = (
        f"the traffic changed again during the incident ({selection.left_out}), and only {len(usable):,} rows show "
        "the first change alone; refit again if the latest traffic is the new normal"
    )
    return replace(deployment, error=error, left_out_from=wanted.stop - len(batch) + selection.lasts_from), None


def main() -> None:
    """Read one job from each line of standard input, and write one line with its result."""
    start_logging()
    end_with_parent()
    for line in sys.stdin.buffer:
        with redirect_stdout(sys.stderr):
            result = run_job(msgspec.json.decode(line, type=DeploymentJob))
        sys.stdout.buffer.write(msgspec.json.encode(result) + b"\n")
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()
