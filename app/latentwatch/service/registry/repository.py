"""Define what the service needs from a place that keeps references, and the rules that all such places share."""

import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from latentwatch.core.errors import BadReference, Conflict, LatentwatchError, Unavailable
from latentwatch.core.results import OWN_FLOW
from latentwatch.data.manifest import MANIFEST_FILE, Manifest, check_name, read_manifest
from latentwatch.service.registry.warmup import WarmupOptions
from latentwatch.service.store.deployments import is_placeholder

log = logging.getLogger(__name__)

MAX_MONITORS = 1000  # Both limits were chosen by hand, to bound the cost of polling and the use of the disk.
VERSIONS_KEPT = 10
_STAGED_SECONDS = 86_400  # No validation takes a day, so an older staged version was superseded.

# A slot is a place for one reference of a monitor. Its name is the reference's path in the monitor's folder.
CURRENT = "."
DISPLACED = "displaced"  # This has the last version that was replaced before it was served.
ARCHIVED = "versions/"  # This and the next are followed by a version.
STAGED = "incoming/"


@dataclass(frozen=True, slots=True)
class FolderStatus:
    """Describe a monitor's current reference in the repository: a manifest whose checksum is right, or an error."""

    fingerprint: object  # It changes whenever a file does.
    manifest: Manifest | None = None
    error: str | None = None
    written: float = 0  # This is the time at which the manifest was put there.


class Slots(Protocol):
    """Read and change the slots of one monitor. A write raises `BadReference` if it fails."""

    def current(self) -> FolderStatus | None:
        """Return the status of the current reference."""

    def times(self, prefix: str) -> dict[str, float]:
        """Return the filled slots whose names start with `prefix`, the latest first, with the time of each."""

    def put(self, slot: str, source: Path, version: str) -> None:
        """Fill a slot with the reference in a local folder, which must be this version."""

    def keep_current(self, slot: str, version: str) -> None:
        """Fill a slot with the current reference, which must be this version."""

    def delete(self, slot: str) -> None:
        """Empty a slot."""


class ModelRepository(ABC):
    """Hold each monitor's current reference, the versions that it has served, and those that await validation.

    All methods block. A `Path` is a local folder that `latentwatch.load` can open. Only `create` and `replacing` add
    a monitor: every other write fails once the monitor has been removed.

    In an outage, `names`, `get`, `peek` and `version_paths` answer from what was last read, so that serving goes on.
    The other methods raise `Unavailable`, because a change must never rest on an old answer.
    """

    @abstractmethod
    def names(self) -> list[str]:
        """Return the monitors, including broken ones and those whose first version awaits validation.

        It is quick enough for an event loop, and may be a second out of date.
        """

    @abstractmethod
    def exists(self, name: str) -> bool:
        """Return whether `create` has been called for this monitor, and `remove` has not."""

    @abstractmethod
    def scan(self) -> dict[str, FolderStatus]:
        """Return the status of every monitor that has a current reference or has had one."""

    @abstractmethod
    def get(self, name: str) -> FolderStatus | None:
        """Return the status of one monitor, or None if there is no such monitor. `name` may be any text."""

    def peek(self, name: str) -> FolderStatus | None:
        """Return what `get` does, or None if that would take too long for an event loop."""
        return self.get(name)

    @abstractmethod
    def current_path(self, name: str) -> Path:
        """Return the folder of the current reference."""

    @abstractmethod
    def version_paths(self, name: str, version: str) -> Iterator[Path]:
        """Yield the copies of a version, in the order of `slots_of`."""

    @abstractmethod
    def versions(self, name: str) -> list[tuple[float, Manifest]]:
        """Return the archived versions, the latest first, each with the time from which it was last served."""

    @abstractmethod
    def require_writable(self, name: str) -> None:
        """Raise `Conflict` unless this monitor may be changed or, if it is new, added."""

    @abstractmethod
    def create(self, name: str) -> None:
        """Add a monitor with no reference, unless it exists."""

    @abstractmethod
    def replacing(self, name: str) -> AbstractContextManager[Path]:
        """Give a folder to save a reference in, which becomes the current one. The monitor is added if it is new."""

    @abstractmethod
    def save_learning_options(self, name: str, options: WarmupOptions) -> None:
        """Store how the monitor is to learn its first reference."""

    @abstractmethod
    def discard_staged(self, name: str, version: str) -> None:
        """Delete a staged version, and the monitor too if it has nothing else."""

    @abstractmethod
    def remove(self, name: str) -> bool:
        """Remove a monitor in one step. Return False if it did not exist."""

    @abstractmethod
    def _change(self, name: str, edit: Callable[[Slots], None]) -> None:
        """Apply `edit` to a monitor's slots. It is called again if another writer came first."""

    def stage(self, name: str, source: Path, version: str) -> None:
        """Copy in a version that awaits validation."""

        def edit(slots: Slots) -> None:
            for slot, written in slots.times(STAGED).items():
                if time.time() - written > _STAGED_SECONDS:
                    slots.delete(slot)
            slots.put(STAGED + version, source, version)

        self._change(name, edit)

    def install(self, name: str, source: Path, version: str, served: str | None, seen: FolderStatus | None) -> None:
        """Make a validated version the current one, and archive it. The version that it replaces is kept.

        `seen` is what `get` returned before the caller last renewed its lease. If another version has been written
        since, this raises `Unavailable`. So a replica that has stalled cannot undo the work of the others.
        """

        def edit(slots: Slots) -> None:
            status = slots.current()
            outgoing = status.manifest.version if status and status.manifest else version
            if outgoing != version and status and not (seen and seen.written == status.written):
                raise Unavailable(f"another version of {name} was written meanwhile")
            if (
                outgoing != version
                and not is_placeholder(outgoing)
                and ARCHIVED + outgoing not in slots.times(ARCHIVED)
            ):
                # A version that was never served stays out of `versions`, where a roll-back could reach it.
                with suppress(BadReference):
                    slots.keep_current(ARCHIVED + outgoing if outgoing == served else DISPLACED, outgoing)
            slots.put(CURRENT, source, version)
            _archive(slots, name, source, version)

        self._change(name, edit)

    def archive_version(self, name: str, source: Path, version: str) -> None:
        """Keep a version that is about to be served, for a roll-back. A failure is only logged, unless it will pass."""
        try:
            self._change(name, lambda slots: _archive(slots, name, source, version))
        except (BadReference, Conflict) as error:
            _warn_not_kept(name, version, error)


def slots_of(version: str) -> tuple[str, ...]:
    """Return the slots that may hold a version: the staged one, then the current one, then the archived one."""
    return (STAGED + version, CURRENT, ARCHIVED + version) if is_name(version) else ()


def is_name(text: str) -> bool:
    """Return whether this text can name a monitor or a version."""
    try:
        return bool(check_name(text))
    except LatentwatchError:
        return False


def is_fitted_version(version: str) -> bool:
    """Return whether `fit` could have written this version. A version is also the name of a folder."""
    return is_name(version) and not is_placeholder(version)


def read_servable_manifest(folder: Path, version: str | None = None) -> Manifest:
    """Return a reference's manifest, if the service may run it. With `version`, it must be that version."""
    manifest = read_manifest(folder)
    if not is_fitted_version(manifest.version) or min(manifest.window, manifest.segment) < 1:
        raise BadReference(f"{folder / MANIFEST_FILE} is damaged: `fit` writes no such version, window or segment")
    if manifest.flow == OWN_FLOW:
        raise BadReference(f"{folder} was fitted with a flow of your own, and the service does not run users' code")
    if version not in (None, manifest.version):
        raise BadReference(f"{folder} was replaced while it was being copied")
    return manifest


def _archive(slots: Slots, name: str, source: Path, version: str) -> None:
    try:
        slots.put(ARCHIVED + version, source, version)
        for slot in list(slots.times(ARCHIVED))[VERSIONS_KEPT:]:
            slots.delete(slot)
    except (BadReference, OSError) as error:
        _warn_not_kept(name, version, error)


def _warn_not_kept(name: str, version: str, error: Exception) -> None:
    log.warning("%s: version %s is not kept for a roll-back: %s", name, version, error)
