"""Implement `ModelRepository` on an object store. `catalog.py` has the layout."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from latentwatch.core.errors import BadInput, BadReference, Conflict
from latentwatch.data.manifest import MANIFEST_FILE, Manifest
from latentwatch.service.registry.archive import checksums_of
from latentwatch.service.registry.bucket import Bucket
from latentwatch.service.registry.catalog import Catalog, Draft, Entry, SharedCatalog
from latentwatch.service.registry.file_cache import FileCache, checksum_of
from latentwatch.service.registry.repository import (
    ARCHIVED,
    CURRENT,
    MAX_MONITORS,
    STAGED,
    FolderStatus,
    ModelRepository,
    Slots,
    read_servable_manifest,
    slots_of,
)
from latentwatch.service.registry.warmup import WARMUP_FILE, WarmupOptions, read_warmup_options
from latentwatch.service.store.deployments import LEARNING

# These were chosen by hand. An event loop starts a request at most this often, and waits at most this long for it.
_LOOKUP_EVERY_SECONDS, _LOOKUP_SECONDS = 1, 0.2
_PARALLEL_DOWNLOADS = 8


class BucketRepository(ModelRepository):
    """Keep references in a bucket, and load them through a local cache. `ModelRepository` documents the methods."""

    def __init__(self, url: str, cache: FileCache) -> None:
        self._bucket, self._cache = Bucket(url), cache
        self._catalog = SharedCatalog(self._bucket, cache)
        self._statuses: dict[str, FolderStatus] = {}
        self._listing, self._lookup = _Background(), _Background()

    def names(self) -> list[str]:
        catalog = self._catalog.known or self._catalog.read_or_recall()
        self._listing.start(self._catalog.read)
        return sorted(name for name, slots in catalog.monitors.items() if slots)

    def exists(self, name: str) -> bool:
        return name in self._catalog.read().monitors

    def scan(self) -> dict[str, FolderStatus]:
        monitors = self._catalog.read().monitors
        current = {name: slots[CURRENT] for name, slots in sorted(monitors.items()) if CURRENT in slots}
        if new := [name for name, entry in current.items() if not self._known_status(name, entry)]:
            with ThreadPoolExecutor(_PARALLEL_DOWNLOADS) as pool:
                list(pool.map(self._status, new, map(current.__getitem__, new)))
        self._statuses = statuses = {name: self._status(name, entry) for name, entry in current.items()}
        return dict(statuses)

    def get(self, name: str) -> FolderStatus | None:
        entry = self._catalog.read_or_recall().monitors.get(name, {}).get(CURRENT)
        return self._status(name, entry) if entry else None

    def peek(self, name: str) -> FolderStatus | None:
        if not self._bucket.failure and (lookup := self._lookup.start(partial(self.get, name))):
            with suppress(TimeoutError):
                return lookup.result(_LOOKUP_SECONDS)
        return None

    def current_path(self, name: str) -> Path:
        return self.slot_path(name, CURRENT)

    def slot_path(self, name: str, slot: str, *, removed: bool = False) -> Path:
        """Return a local folder with the contents of a slot. With `removed`, it is that of a removed monitor."""
        catalog = self._catalog.read()
        if (entry := (catalog.removed if removed else catalog.monitors).get(name, {}).get(slot)) is None:
            raise BadReference(f"{self._bucket.url} has no such reference of {name}; `latentwatch fit` makes one")
        return self._folder(entry.files)

    def version_paths(self, name: str, version: str) -> Iterator[Path]:
        def copies(catalog: Catalog) -> list[Entry]:
            slots = catalog.monitors.get(name, {})
            return [slots[slot] for slot in slots_of(version) if slot in slots and slots[slot].version == version]

        # Only the bucket itself can say that a version is gone.
        entries = copies(self._catalog.read_or_recall()) or copies(self._catalog.read())
        for files in dict.fromkeys(tuple(entry.files.items()) for entry in entries):
            yield self._folder(dict(files))

    def versions(self, name: str) -> list[tuple[float, Manifest]]:
        slots, versions = self._catalog.read().monitors.get(name, {}), []
        for slot, since in _times(slots, ARCHIVED).items():
            with suppress(BadReference):
                versions.append((since, self._manifest(slots[slot])))
        return versions

    def require_writable(self, name: str) -> None:
        _require_room(self._catalog.read().monitors, name)
        self._catalog.require_writable()

    def create(self, name: str) -> None:
        self._catalog.change(partial(_add_monitor, name=name))

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        self.require_writable(name)
        with tempfile.TemporaryDirectory() as scratch:
            yield (folder := Path(scratch))
            version = read_servable_manifest(folder).version

            def edit(draft: Draft) -> None:
                _add_monitor(draft, name)
                self._slots(draft, name).put(CURRENT, folder, version)

            self._catalog.change(edit)

    def save_learning_options(self, name: str, options: WarmupOptions) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            (folder := Path(scratch)).joinpath(WARMUP_FILE).write_bytes(msgspec.json.encode(options))

            def edit(draft: Draft) -> None:
                slots = self._slots(draft, name)
                if CURRENT in slots.entries and slots.entries[CURRENT].version != LEARNING:
                    raise Conflict(f"{name} was given a reference meanwhile")
                slots.fill(CURRENT, LEARNING, folder, {WARMUP_FILE: checksum_of(folder / WARMUP_FILE)})

            self._catalog.change(edit)

    def discard_staged(self, name: str, version: str) -> None:
        def edit(draft: Draft) -> None:
            (slots := draft.monitors.get(name, {})).pop(STAGED + version, None)
            if not slots:
                draft.monitors.pop(name, None)

        with suppress(Conflict):  # With read-only credentials, nothing was staged.
            self._catalog.change(edit)

    def remove(self, name: str) -> bool:
        def edit(draft: Draft) -> bool:
            if (slots := draft.monitors.pop(name, None)) is not None:
                draft.removed[name] = slots
            return slots is not None

        return self.exists(name) and self._catalog.change(edit)

    def _change(self, name: str, edit: Callable[[Slots], None]) -> None:
        self._catalog.change(lambda draft: edit(self._slots(draft, name)))

    def _slots(self, draft: Draft, name: str) -> "_DraftSlots":
        if name not in draft.monitors:
            raise BadReference(f"{name} was removed meanwhile")
        return _DraftSlots(draft.monitors[name], draft.sources, partial(self._status, name))

    def _known_status(self, name: str, entry: Entry) -> FolderStatus | None:
        status = self._statuses.get(name)
        return status if status and status.fingerprint == entry else None

    def _status(self, name: str, entry: Entry) -> FolderStatus:
        if (status := self._known_status(name, entry)) is None:
            try:
                status = FolderStatus(entry, self._manifest(entry), written=entry.written)
            except (BadReference, BadInput) as error:
                status = FolderStatus(entry, error=str(error))
            self._statuses[name] = status
        return status

    def _manifest(self, entry: Entry) -> Manifest:
        """Return a slot's manifest. Its tensors were checked when they were uploaded, and are not downloaded."""
        folder = self._folder({name: entry.files[name] for name in entry.files.keys() & {MANIFEST_FILE, WARMUP_FILE}})
        if entry.version == LEARNING:
            return read_warmup_options(folder).placeholder_manifest()
        return read_servable_manifest(folder)

    def _folder(self, files: dict[str, str]) -> Path:
        def download(checksum: str) -> Iterator[memoryview]:
            with suppress(FileNotFoundError):
                if key := (self._catalog.known or self._catalog.read()).keys.get(checksum):
                    return (yield from self._bucket.download(key))
            name = next(name for name in files if files[name] == checksum)
            raise BadReference(f"{name} is missing from {self._bucket.url}; fit or publish the reference again")

        return self._cache.folder_with(files, download)


class _Background:
    """Make requests for an event loop in a thread, one at a time and not too often."""

    def __init__(self) -> None:
        self._thread, self._started_at = ThreadPoolExecutor(1), -math.inf
        self._last: Future[Any] | None = None

    def start(self, request: Callable[[], Any]) -> Future[Any] | None:
        """Start a request, or return None if it is too early."""
        if time.monotonic() < self._started_at + _LOOKUP_EVERY_SECONDS or (self._last and not self._last.done()):
            return None
        self._started_at, self._last = time.monotonic(), self._thread.submit(request)
        return self._last


@dataclass(frozen=True, slots=True)
class _DraftSlots:
    """Implement `Slots` on a monitor's entries in a draft of the catalog."""

    entries: dict[str, Entry]
    sources: dict[str, Path]
    status_of: Callable[[Entry], FolderStatus]

    def current(self) -> FolderStatus | None:
        return self.status_of(self.entries[CURRENT]) if CURRENT in self.entries else None

    def times(self, prefix: str) -> dict[str, float]:
        return _times(self.entries, prefix)

    def put(self, slot: str, source: Path, version: str) -> None:
        checksums = checksums_of(read_servable_manifest(source, version))
        self.fill(slot, version, source, {MANIFEST_FILE: checksum_of(source / MANIFEST_FILE)} | checksums)

    def fill(self, slot: str, version: str, source: Path, files: dict[str, str]) -> None:
        """Fill a slot with these files of a local folder, which are given by name and checksum."""
        self.entries[slot] = Entry(version, self._now(), files)
        self.sources.update({checksum: source / name for name, checksum in files.items()})

    def keep_current(self, slot: str, version: str) -> None:
        self.entries[slot] = Entry(version, self._now(), self.entries[CURRENT].files)

    def delete(self, slot: str) -> None:
        del self.entries[slot]

    def _now(self) -> float:
        """Return a time after those of all slots, so that their order holds even if the writers' clocks differ."""
        return max([time.time(), *(entry.written + 0.001 for entry in self.entries.values())])


def _times(entries: dict[str, Entry], prefix: str) -> dict[str, float]:
    found = ((entry.written, slot) for slot, entry in entries.items() if slot.startswith(prefix))
    return {slot: written for written, slot in sorted(found, reverse=True)}


def _require_room(monitors: dict[str, dict[str, Entry]], name: str) -> None:
    if name not in monitors and len(monitors) >= MAX_MONITORS:
        raise Conflict(f"a service may have {MAX_MONITORS:,} monitors; remove one first")


def _add_monitor(draft: Draft, name: str) -> None:
    _require_room(draft.monitors, name)
    draft.monitors.setdefault(name, {})
