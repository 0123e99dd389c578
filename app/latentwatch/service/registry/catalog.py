"""Keep the list of a bucket's monitors in one object, which every change replaces by compare-and-set.

catalog.json          each monitor's slots, and the checksums of each slot's files
files/SHA256-SUFFIX   the contents of a file, once for all the slots that have it

A file is uploaded before the catalog names it, and is deleted after the catalog has dropped it. Each upload has a new
suffix. So a deletion cannot hit a file that another writer is adding again, and no lock is needed.
"""

import logging
import math
import random
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, TypeVar

import msgspec

from latentwatch.core.errors import BadReference, Conflict, Unavailable
from latentwatch.service.registry.bucket import Bucket
from latentwatch.service.registry.file_cache import FileCache, checksum_of

if TYPE_CHECKING:
    from obstore import UpdateVersion

log = logging.getLogger(__name__)

_CATALOG, _FILES = "catalog.json", "files"
_CONTENTION_SECONDS = 60  # Chosen by hand. A change gives up after losing to other writers for this long.
_ORPHAN_SECONDS = 86_400  # No change takes a day, so an older file that the catalog lacks was left by a crash.

# These become local paths and keys, so a damaged catalog must not pass.
_Checksum = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]
_FileName = Annotated[str, msgspec.Meta(pattern=r"\A\w[\w.-]*\Z")]
_Key = Annotated[str, msgspec.Meta(pattern=rf"\A{_FILES}/[0-9a-f-]+\Z")]
_Result = TypeVar("_Result")


class Entry(msgspec.Struct, frozen=True):
    """The contents of one slot."""

    version: str
    written: float
    files: dict[_FileName, _Checksum]


class Catalog(msgspec.Struct, frozen=True):
    """The slots of each monitor, and the key of each file. The field names are stored."""

    format: Literal[1] = 1
    monitors: dict[str, dict[str, Entry]] = {}
    removed: dict[str, dict[str, Entry]] = {}
    keys: dict[_Checksum, _Key] = {}


@dataclass(slots=True)
class Draft:
    """A catalog that is being changed. `sources` has a local file for each checksum that the change adds."""

    monitors: dict[str, dict[str, Entry]]
    removed: dict[str, dict[str, Entry]]
    sources: dict[str, Path] = field(default_factory=dict)

    def checksums(self) -> Iterator[str]:
        """Yield the checksum of every file in use."""
        for slots in *self.monitors.values(), *self.removed.values():
            for entry in slots.values():
                yield from entry.files.values()


@dataclass(frozen=True, slots=True)
class _Snapshot:
    catalog: Catalog
    revision: "UpdateVersion | None"  # It is None while the bucket has no catalog.
    time: float  # The catalog was at least this new, by the monotonic clock.


class SharedCatalog:
    """Read and change the catalog of one bucket. Any number of threads and processes may do so at once."""

    def __init__(self, bucket: Bucket, cache: FileCache) -> None:
        self._bucket, self._cache = bucket, cache
        self._latest: _Snapshot | None = None
        self._remembering, self._writing = threading.Lock(), threading.Lock()
        self._is_tested = False
        self._swept_at = -math.inf

    @property
    def known(self) -> Catalog | None:
        """Return the catalog that this process saw last, without a request."""
        return self._latest.catalog if self._latest else None

    def read(self) -> Catalog:
        """Return the catalog as it is in the bucket."""
        return self._read().catalog

    def read_or_recall(self) -> Catalog:
        """Return the catalog or, in an outage, the one that this process or this machine saw last."""
        try:
            return self.read()
        except Unavailable:
            if self._latest is None:
                with suppress(OSError, msgspec.DecodeError):
                    self._remember(_Snapshot(_decode(self._cache.note(self._bucket.url).read_bytes()), None, -math.inf))
            if self._latest is None:
                raise
            return self._latest.catalog

    def require_writable(self) -> None:
        """Raise unless the bucket can be changed safely. It is tested once in a process."""
        if not self._is_tested:
            if self._read().revision is None:  # With this, files without a catalog always mean that it was lost.
                self._bucket.replace(_CATALOG, msgspec.json.encode(Catalog()), None)
            self._bucket.require_conditional_writes(_FILES)
            self._is_tested = True

    def change(self, edit: Callable[[Draft], _Result]) -> _Result:
        """Apply `edit` in one step, and return its result. It is called again whenever the catalog has changed."""
        self.require_writable()
        present: dict[str, bool] = {}  # This says of each key that was checked whether its object exists.
        uploads: dict[str, str] = {}
        deadline, pause = time.monotonic() + _CONTENTION_SECONDS, 0.02
        while time.monotonic() < deadline:
            with self._writing:  # This only saves the threads of one process from competing.
                old = self._read()
                draft = Draft(_copy(old.catalog.monitors), _copy(old.catalog.removed))
                result = edit(draft)
                keys = uploads | {checksum: key for checksum, key in old.catalog.keys.items() if present.get(key, True)}
                unsure = [checksum for checksum in draft.sources if not present.get(keys.get(checksum, ""))]
                new = None if unsure else self._write(old, draft, old.catalog.keys | keys)
            if new:
                self._delete_unused(new, {*old.catalog.keys.values(), *uploads.values()})
                return result
            for checksum in unsure:
                if key := keys.get(checksum):
                    present[key] = self._bucket.has(key)
                else:
                    uploads[checksum] = key = self._upload(checksum, draft.sources[checksum])
                    present[key], deadline = True, time.monotonic() + _CONTENTION_SECONDS
            if not unsure:
                time.sleep(random.uniform(0, pause := min(2 * pause, 1)))
        raise Unavailable(f"other writers keep changing {self._bucket.url}; try again")

    def _read(self) -> _Snapshot:
        started, known = time.monotonic(), self._latest
        try:
            found = self._bucket.read(_CATALOG, known.revision if known else None)
        except FileNotFoundError:
            if not self._bucket.times(_FILES):
                return self._remember(_Snapshot(Catalog(), None, started))
            if self._bucket.has(_CATALOG):  # The first writer has just made it.
                return self._read()
            raise Unavailable(
                f"{self._bucket.url} has {_FILES}/ but no {_CATALOG}; restore that object, or use an empty prefix"
            ) from None
        if found is None:
            assert known is not None
            return self._remember(_Snapshot(known.catalog, known.revision, started))
        try:
            return self._remember(_Snapshot(_decode(found[0]), found[1], started))
        except msgspec.DecodeError as error:
            raise Unavailable(f"{self._bucket.url}/{_CATALOG} is damaged, or from a newer release: {error}") from None

    def _remember(self, snapshot: _Snapshot) -> _Snapshot:
        with self._remembering:
            if (latest := self._latest) is None or snapshot.time >= latest.time:
                self._latest = snapshot
                if latest is None or latest.catalog is not snapshot.catalog:
                    self._cache.write_note(self._bucket.url, msgspec.json.encode(snapshot.catalog))
        return snapshot

    def _write(self, old: _Snapshot, draft: Draft, keys: dict[str, str]) -> Catalog | None:
        """Store the draft, and return it as a catalog. Return None if another writer came first."""
        used = {checksum: keys[checksum] for checksum in draft.checksums()}
        contents = msgspec.json.encode(Catalog(monitors=draft.monitors, removed=draft.removed, keys=used))
        if (new := _decode(contents)) == old.catalog:  # Decoding also proves that the readers will accept it.
            return new
        if revision := self._bucket.replace(_CATALOG, contents, old.revision):
            return self._remember(_Snapshot(new, revision, time.monotonic())).catalog
        return None

    def _upload(self, checksum: str, file: Path) -> str:
        try:
            if checksum_of(file) != checksum:
                raise BadReference(f"{file} is damaged: its checksum is not the one in the manifest")
            self._bucket.upload(key := f"{_FILES}/{checksum}-{uuid.uuid4().hex[:12]}", file)
        except OSError as error:
            raise BadReference(f"cannot read {file}: {error.strerror}") from None
        return key

    def _delete_unused(self, catalog: Catalog, candidates: set[str]) -> None:
        """Delete the candidates that the catalog does not name and, once a day, the files that crashes have left."""
        try:
            if time.monotonic() > self._swept_at + _ORPHAN_SECONDS:
                self._swept_at, written_before = time.monotonic(), time.time() - _ORPHAN_SECONDS
                old = (key for key, written in self._bucket.times(_FILES).items() if written < written_before)
                candidates |= {key for key in old if _is_our_key(key)}
            self._bucket.delete(candidates - set(catalog.keys.values()))
        except (Conflict, Unavailable) as error:
            log.warning("files that are no longer used were not deleted: %s", error)


def _is_our_key(key: str) -> bool:
    """Return whether an upload could have made this key. The prefix may also hold somebody else's objects."""
    with suppress(msgspec.ValidationError):
        return bool(msgspec.convert(key.removeprefix(f"{_FILES}/").rpartition("-")[0], _Checksum))
    return False


def _decode(contents: bytes) -> Catalog:
    return msgspec.json.decode(contents, type=Catalog)


def _copy(monitors: dict[str, dict[str, Entry]]) -> dict[str, dict[str, Entry]]:
    return {name: dict(slots) for name, slots in monitors.items()}
