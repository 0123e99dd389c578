"""What an operator may ask for. A change is only recorded here; a keeper carries it out."""

import asyncio
import hashlib
import tempfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO, Any

import msgspec

from latentwatch.alarms import Incident
from latentwatch.errors import BadInput, BadReference, Conflict, TooLarge, UnknownMonitor
from latentwatch.folders import write_reference
from latentwatch.lifecycle.learning import Lesson
from latentwatch.lifecycle.shelf import MAX_MONITORS, Shelf, is_name
from latentwatch.manifest import MANIFEST_FILE, Manifest, check_name, read_manifest
from latentwatch.store import MonitorStore
from latentwatch.store.monitor import BACKLOG_BYTES
from latentwatch.store.snapshot import LEARNING, Change, Progress

MAX_REFERENCE_BYTES = 2 << 30

_MAX_MANIFEST_BYTES = 64 << 20
_REFIT_WINDOWS = 20
_REFIT_ROWS = 2000
_REFIT_SEGMENTS = 300


async def publish(shelf: Shelf, kept: MonitorStore, archive: IO[bytes]) -> Change:
    """`archive` is a zip file of a reference's folder. The monitor is added if it is new."""
    _require_room(shelf, kept.name)
    change = Change(kind="publish", version=await asyncio.to_thread(_unpack, shelf, kept.name, archive))
    await kept.ask_for(change)
    return change


async def roll_back(shelf: Shelf, kept: MonitorStore, version: str | None) -> Change:
    """By default to the version that was served before this one."""
    shelf.require_writable(kept.name)
    served = (await kept.snapshot()).reference
    versions = [manifest.version for _, manifest in await asyncio.to_thread(shelf.versions, kept.name)]
    if version is None and (version := next((one for one in versions if one != served), None)) is None:
        raise Conflict(f"{kept.name} has no earlier version")
    if version not in versions:
        raise BadInput(f"{kept.name} has no version {version[:80]!r}; it has {', '.join(versions) or 'none'}")
    await kept.ask_for(change := Change(kind="rollback", version=version))
    return change


async def refit(shelf: Shelf, kept: MonitorStore, manifest: Manifest, rows: int | None) -> Change:
    """From the rows since the traffic last changed, by the latest incident. It waits until there are enough."""
    if manifest.version == LEARNING:
        raise Conflict(f"{kept.name} is still learning its first reference")
    shelf.require_writable(kept.name)
    most = BACKLOG_BYTES // (8 * manifest.schema.width)
    if rows is not None and rows > most:
        raise TooLarge(f"a refit of {kept.name} may have {most:,} rows")
    first_row, open_incident = 0, (await kept.snapshot()).alarm.incident
    for stored in await kept.incidents(1):
        incident = msgspec.json.decode(stored, type=Incident)
        # The window in which the change began may hold rows from before it.
        span = await kept.window_span(
            incident.began_window if incident.ending != "recovered" else incident.resolved_window or 0
        )
        first_row = span[1] if span else 0
    enough = max(_REFIT_ROWS, _REFIT_SEGMENTS * manifest.segment, _REFIT_WINDOWS * manifest.window_rows)
    needed = rows or min(enough, manifest.rows * manifest.segment, most)
    incident_id = open_incident.id if open_incident else ""
    change = Change(kind="refit", rows=needed, most_rows=rows, first_row=first_row, incident=incident_id)
    await kept.ask_for(change)
    return change


async def learn(shelf: Shelf, kept: MonitorStore, lesson: Lesson) -> None:
    """Add a monitor that has no reference yet. One that is already learning starts again."""
    _require_room(shelf, kept.name)
    if (entry := shelf.look(kept.name)) and (entry.manifest is None or entry.manifest.version != LEARNING):
        raise Conflict(f"{kept.name} has a reference already; refit it, or remove it first")
    # Rows are taken once the lesson is there, so a new monitor is cleared first. Nothing changes while Redis is down.
    await (kept.snapshot() if entry else kept.remove())
    shelf.start_learning(kept.name, lesson)
    if entry:
        await kept.remove()


async def cancel(kept: MonitorStore) -> Change:
    while (change := (await kept.snapshot()).change) and change.is_pending and change.kind != "learn":
        if await kept.replace_change(change, cancelled := change.step(state="cancelled")):
            return cancelled
    raise Conflict(f"{kept.name} has no publish, roll-back or refit under way")


async def remove(shelf: Shelf, kept: MonitorStore) -> None:
    await kept.snapshot()  # nothing changes while Redis is down
    # The folder goes first, or a replica would serve it again.
    had_folder = await asyncio.to_thread(shelf.remove, kept.name)
    if not await kept.remove() and not had_folder:
        raise UnknownMonitor(f"there is no monitor {kept.name!r}; GET /v1/monitors lists them")


def change_document(change: Change, state: Progress) -> dict[str, Any]:
    document = {name: getattr(change, name) for name in ("id", "kind", "state", "time", "version", "error")}
    if change.rows and change.is_pending:
        document |= {"rows": min(change.rows, len(state.rows_from(change.first_row))), "needed": change.rows}
    return document


def _require_room(shelf: Shelf, name: str) -> None:
    if shelf.is_full() and not (shelf.models / check_name(name)).exists():
        raise Conflict(f"a service may have {MAX_MONITORS:,} monitors; remove one first")
    shelf.require_writable(name)


def _unpack(shelf: Shelf, name: str, archive: IO[bytes]) -> str:
    """Only the two files are read, and no path in the archive is used as one. Returns the version."""
    try:
        with zipfile.ZipFile(archive) as files, tempfile.TemporaryDirectory() as folder:
            manifests = [path for one in files.namelist() if (path := PurePosixPath(one)).name == MANIFEST_FILE]
            if not manifests:
                raise BadInput(f"the archive has no {MANIFEST_FILE}")
            path = min(manifests, key=lambda path: len(path.parts))
            Path(folder, MANIFEST_FILE).write_bytes(document := _member(files, path, _MAX_MANIFEST_BYTES))
            try:
                manifest = read_manifest(Path(folder))
            except BadReference as error:
                raise BadInput(str(error).replace(folder, "the archive")) from None
            tensors = _member(files, path.parent / manifest.tensors_file, MAX_REFERENCE_BYTES)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, OSError, UnicodeError) as error:
        raise BadInput(f"expected a zip file of a reference's manifest and tensors: {error}") from None
    digest = hashlib.sha256(tensors).hexdigest()
    if digest != manifest.tensors_sha256 or manifest.tensors_file != f"tensors-{digest[:12]}.safetensors":
        raise BadInput("the tensors are damaged: their checksum is not the one in the manifest")
    if not is_name(manifest.version) or manifest.version == LEARNING:
        raise BadInput("the manifest is damaged: `fit` writes no such version")
    write_reference(shelf.incoming(name, manifest.version), document, manifest.tensors_file, tensors)
    return manifest.version


def _member(files: zipfile.ZipFile, path: PurePosixPath, limit: int) -> bytes:
    member = files.getinfo(str(path))
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # the others inflate without bound
        raise BadInput(f"{path.name} must be stored or deflated")
    if member.file_size > limit:
        raise TooLarge(f"{path.name} may have {limit:,} bytes")
    with files.open(member) as file:
        return file.read(member.file_size)
