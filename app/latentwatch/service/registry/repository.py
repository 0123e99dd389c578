"""Define what the service needs from the place where references are kept."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from latentwatch.data.manifest import Manifest
from latentwatch.service.registry.warmup import WarmupOptions

MAX_MONITORS = 1000  # Both limits were chosen by hand, to bound the cost of polling and the use of the disk.
VERSIONS_KEPT = 10


@dataclass(frozen=True, slots=True)
class FolderStatus:
    """Describe a monitor's current reference in the repository: a manifest whose checksum is right, or an error."""

    fingerprint: object  # It changes whenever a file does.
    manifest: Manifest | None = None
    error: str | None = None
    written: float = 0  # This is the time at which the manifest was put there.


class ModelRepository(Protocol):
    """Hold each monitor's current reference, the versions that it has served, and those that await validation.

    All methods block. A `Path` is a local folder that `latentwatch.load` can open. Only `create` adds a monitor:
    every other write fails once the monitor has been removed.
    """

    def names(self) -> list[str]:
        """Return the monitors, including broken ones and those whose first version awaits validation."""

    def exists(self, name: str) -> bool:
        """Return whether `create` has been called for this monitor, and `remove` has not."""

    def scan(self) -> dict[str, FolderStatus]:
        """Return the status of every monitor that has a current reference or has had one."""

    def get(self, name: str) -> FolderStatus | None:
        """Return the status of one monitor, or None if there is no such monitor. `name` may be any text."""

    def current_path(self, name: str) -> Path:
        """Return the folder of the current reference."""

    def version_paths(self, name: str, version: str) -> Iterator[Path]:
        """Yield the copies of a version: the staged one, then the current one, then the archived one."""

    def versions(self, name: str) -> list[tuple[float, Manifest]]:
        """Return the archived versions, the latest first, each with the time from which it was last served."""

    def require_writable(self, name: str) -> None:
        """Raise `Conflict` unless this monitor may be changed or, if it is new, added."""

    def create(self, name: str) -> None:
        """Add a monitor with no reference, unless it exists."""

    def save_learning_options(self, name: str, options: WarmupOptions) -> None:
        """Store how the monitor is to learn its first reference."""

    def stage(self, name: str, source: Path, version: str) -> None:
        """Copy in a version that awaits validation."""

    def discard_staged(self, name: str, version: str) -> None:
        """Delete a staged version, and the monitor too if it has nothing else."""

    def install(self, name: str, source: Path, version: str, served: str | None) -> None:
        """Make a validated version the current one, and archive it. The version that it replaces is kept."""

    def archive_version(self, name: str, source: Path, version: str) -> None:
        """Keep a version that is about to be served, for a roll-back. A failure is only logged."""

    def remove(self, name: str) -> bool:
        """Remove a monitor in one step. Return False if it did not exist."""
