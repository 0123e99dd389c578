"""Implement `ModelRepository` on the models folder, which has this layout.

NAME/manifest.json and its tensors   the current reference, which `fit` writes and `load` opens
NAME/learn.json                      in their place: how to learn a reference from live rows
NAME/versions/VERSION/               the versions that have been served
NAME/incoming/VERSION/               a staged version, which awaits validation
NAME/displaced/                      the last version that was replaced before it was served
.removed/NAME/                       a monitor as it was when it was removed
"""

import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from latentwatch.core.errors import BadReference, Conflict, LatentwatchError
from latentwatch.core.results import OWN_FLOW
from latentwatch.data.manifest import MANIFEST_FILE, Manifest, check_name, read_manifest
from latentwatch.data.reference_files import replace_file, write_reference
from latentwatch.service.registry.repository import MAX_MONITORS, VERSIONS_KEPT, FolderStatus
from latentwatch.service.registry.warmup import WARMUP_FILE, WarmupOptions, read_warmup_options
from latentwatch.service.store.deployments import is_placeholder

log = logging.getLogger(__name__)

_MONITOR_FILES = MANIFEST_FILE, WARMUP_FILE, "versions"  # A folder with any of these is a monitor's.
_STAGED_SECONDS = 86_400  # No validation takes a day, so an older staged version was superseded.


class FolderRepository:
    """Keep references in the models folder. `ModelRepository` documents the public methods."""

    def __init__(self, models: Path) -> None:
        self.models = models
        self._statuses: dict[str, FolderStatus] = {}

    def names(self) -> list[str]:
        return [name for name in self._subfolders() if is_name(name) and _is_in_use(self.models / name)]

    def exists(self, name: str) -> bool:
        return (self.models / name).is_dir()

    def scan(self) -> dict[str, FolderStatus]:
        names = self._subfolders()
        for gone in self._statuses.keys() - set(names):
            self._statuses.pop(gone, None)
        return {name: status for name in names if (status := self._read_status(name))}

    def get(self, name: str) -> FolderStatus | None:
        return self._read_status(name) if is_name(name) else None

    def current_path(self, name: str) -> Path:
        return self.models / name

    def version_paths(self, name: str, version: str) -> Iterator[Path]:
        folder = self.models / name
        for path in folder / "incoming" / version, folder, folder / "versions" / version:
            with suppress(BadReference):
                if is_name(version) and read_manifest(path).version == version:
                    yield path

    def versions(self, name: str) -> list[tuple[float, Manifest]]:
        versions = []
        for path in self._archived(name):
            with suppress(BadReference, OSError):
                versions.append((path.stat().st_mtime, read_manifest(path)))
        return versions

    def require_writable(self, name: str) -> None:
        if self._is_full() and not self.exists(name):
            raise Conflict(f"a service may have {MAX_MONITORS:,} monitors; remove one first")
        nearest = next(path for path in (self.models.absolute() / name / "x").parents if path.exists())
        if not os.access(nearest, os.W_OK):
            raise Conflict(f"the service may not write to {nearest}")

    def create(self, name: str) -> None:
        with self._writing():
            (self.models / name).mkdir(parents=True, exist_ok=True)

    def save_learning_options(self, name: str, options: WarmupOptions) -> None:
        with self._writing():
            replace_file(self.models / name / WARMUP_FILE, msgspec.json.encode(options))

    def stage(self, name: str, source: Path, version: str) -> None:
        for old in (self.models / name).glob("incoming/*"):
            with suppress(OSError):
                if time.time() - old.stat().st_mtime > _STAGED_SECONDS:
                    shutil.rmtree(old)
        self._copy(source, version, name, "incoming", version)

    def discard_staged(self, name: str, version: str) -> None:
        path = self.models / name / "incoming" / version
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):  # These succeed only on empty folders.
            path.parent.rmdir()
            path.parent.parent.rmdir()

    def install(self, name: str, source: Path, version: str, served: str | None) -> None:
        folder, status = self.models / name, self.get(name)
        outgoing = status.manifest.version if status and status.manifest else version
        if outgoing != version and not is_placeholder(outgoing) and not (folder / "versions" / outgoing).exists():
            # A version that was never served stays out of `versions`, where a roll-back could reach it.
            target = ("versions", outgoing) if outgoing == served else ("displaced",)
            with suppress(BadReference):
                self._copy(folder, outgoing, name, *target)
        if source != folder:
            self._copy(source, version, name)
        self.archive_version(name, source, version)
        with self._writing():
            (folder / WARMUP_FILE).unlink(missing_ok=True)

    def archive_version(self, name: str, source: Path, version: str) -> None:
        path = self.models / name / "versions" / version
        try:
            if source != path and os.access(self.models / name, os.W_OK):  # A read-only folder keeps no versions.
                self._copy(source, version, name, "versions", version)
            if os.access(path, os.W_OK):
                os.utime(path, ns=(time.time_ns(),) * 2)
            for old in self._archived(name)[VERSIONS_KEPT:]:
                shutil.rmtree(old, ignore_errors=True)
        except (BadReference, OSError) as error:
            log.warning("%s: version %s is not kept for a roll-back: %s", name, version, error)

    def remove(self, name: str) -> bool:
        if not self.exists(name):
            return False
        with self._writing():
            (path := self.models / ".removed" / name).parent.mkdir(exist_ok=True)
            if path.is_symlink():
                path.unlink()
            shutil.rmtree(path, ignore_errors=True)
            (self.models / name).rename(path)
        return True

    def _subfolders(self) -> list[str]:
        try:
            with os.scandir(self.models) as found:
                return sorted(one.name for one in found if one.is_dir() and not one.name.startswith("."))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise BadReference(f"cannot read {self.models}: {error.strerror}") from None

    def _read_status(self, name: str) -> FolderStatus | None:
        """Return the status of a folder. Its files are read only if they have changed since the last call."""
        folder = self.models / name
        try:
            with os.scandir(folder) as found:
                files = {one.name: None if one.is_dir() else _fingerprint(one) for one in found if one.name[0] != "."}
        except (FileNotFoundError, NotADirectoryError):
            files = {}
        except OSError as error:
            return FolderStatus(error.errno, error=f"cannot read {folder}: {error.strerror}")
        if files.keys().isdisjoint(_MONITOR_FILES):
            self._statuses.pop(name, None)
            return None
        if name not in self._statuses and self._is_full():
            return FolderStatus("full", error=f"a service may have {MAX_MONITORS:,} monitors")
        fingerprint = {file: value for file, value in files.items() if value}
        if (status := self._statuses.get(name)) is None or status.fingerprint != fingerprint:
            try:
                check_name(name)
                is_learning = WARMUP_FILE in files and MANIFEST_FILE not in files
                warmup = read_warmup_options(folder) if is_learning else None
                manifest = warmup.placeholder_manifest() if warmup else _read_servable(folder)[0]
                *_, written_ns = fingerprint.get(MANIFEST_FILE, (0,))
                status = FolderStatus(fingerprint, manifest, written=written_ns / 1e9)
            except LatentwatchError as error:
                status = FolderStatus(fingerprint, error=str(error))
            self._statuses[name] = status
        return status

    def _is_full(self) -> bool:
        return len(self._statuses) >= MAX_MONITORS

    def _archived(self, name: str) -> list[Path]:
        paths = (self.models / name).glob("versions/*")
        return sorted(paths, key=lambda path: path.stat().st_mtime_ns, reverse=True)

    def _copy(self, source: Path, version: str, name: str, *subfolders: str) -> None:
        """Copy a reference into a monitor's folder. That folder is never created here, so a removal is final."""
        manifest, tensors = _read_servable(source)
        if manifest.version != version:
            raise BadReference(f"{source} was replaced while it was being copied")
        folder = self.models / name
        write_reference(folder.joinpath(*subfolders), manifest, tensors, root=folder)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Conflict(f"cannot write to {self.models}: {error.strerror}") from None


def is_name(text: str) -> bool:
    """Return whether this text can name a monitor or a version."""
    try:
        return bool(check_name(text))
    except LatentwatchError:
        return False


def is_fitted_version(version: str) -> bool:
    """Return whether `fit` could have written this version. A version is also the name of a folder."""
    return is_name(version) and not is_placeholder(version)


def _is_in_use(folder: Path) -> bool:
    """Return whether a folder is a monitor's. One that has only stray files left counts as gone."""
    try:
        return not {*_MONITOR_FILES, "incoming"}.isdisjoint(os.listdir(folder))
    except OSError:  # `get` reports the error.
        return True


def _fingerprint(file: os.DirEntry[str]) -> tuple[int, int, int] | None:
    try:
        status = file.stat()
    except FileNotFoundError:  # It was replaced after it was listed.
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _read_servable(folder: Path) -> tuple[Manifest, bytes]:
    """Return the manifest and the tensors of a reference, if it is undamaged and the service may run it."""
    manifest = read_manifest(folder)
    if not is_fitted_version(manifest.version) or min(manifest.window, manifest.segment) < 1:
        raise BadReference(f"{folder / MANIFEST_FILE} is damaged: `fit` writes no such version, window or segment")
    if manifest.flow == OWN_FLOW:
        raise BadReference(f"{folder} was fitted with a flow of your own, and the service does not run users' code")
    return manifest, manifest.read_tensor_bytes(folder)
