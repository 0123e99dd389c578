"""Implement `ModelRepository` on the models folder, which has this layout.

NAME/manifest.json and its tensors   the current reference, which `fit` writes and `load` opens
NAME/learn.json                      in their place: how to learn a reference from live rows
NAME/versions/VERSION/               the versions that have been served
NAME/incoming/VERSION/               a staged version, which awaits validation
NAME/displaced/                      the last version that was replaced before it was served
.removed/NAME/                       a monitor as it was when it was removed
"""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path

import msgspec

from latentwatch.core.errors import BadReference, Conflict, LatentwatchError
from latentwatch.data.encoder_files import ENCODERS_GLOB, EncoderFile, is_intact
from latentwatch.data.manifest import MANIFEST_FILE, Manifest, check_name, read_manifest
from latentwatch.data.reference_files import read_encoders, replace_file, write_reference
from latentwatch.service.registry.repository import (
    ARCHIVED,
    CURRENT,
    MAX_MONITORS,
    STAGED,
    FolderStatus,
    ModelRepository,
    Slots,
    is_name,
    read_servable_manifest,
    slots_of,
)
from latentwatch.service.registry.warmup import WARMUP_FILE, WarmupOptions, read_warmup_options

_MONITOR_FILES = MANIFEST_FILE, WARMUP_FILE, "versions"  # A folder with any of these is a monitor's.


class FolderRepository(ModelRepository):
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
        for path in (self.models / name / slot for slot in slots_of(version)):
            with suppress(BadReference):
                if read_manifest(path).version == version:
                    yield path

    def versions(self, name: str) -> list[tuple[float, Manifest]]:
        versions = []
        for slot, since in _FolderSlots(self, name).times(ARCHIVED).items():
            with suppress(BadReference):
                versions.append((since, read_manifest(self.models / name / slot)))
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

    @contextmanager
    def replacing(self, name: str) -> Iterator[Path]:
        yield self.models / name

    def save_learning_options(self, name: str, options: WarmupOptions) -> None:
        with self._writing():
            replace_file(self.models / name / WARMUP_FILE, msgspec.json.encode(options))

    def discard_staged(self, name: str, version: str) -> None:
        path = self.models / name / STAGED / version
        shutil.rmtree(path, ignore_errors=True)
        with suppress(OSError):  # These succeed only on empty folders.
            path.parent.rmdir()
            path.parent.parent.rmdir()

    def archive_version(self, name: str, source: Path, version: str) -> None:
        if os.access(self.models / name, os.W_OK):  # A read-only folder keeps no versions.
            super().archive_version(name, source, version)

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

    def _change(self, name: str, edit: Callable[[Slots], None]) -> None:
        with self._writing():
            edit(_FolderSlots(self, name))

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

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Conflict(f"cannot write to {self.models}: {error.strerror}") from None


@dataclass(frozen=True, slots=True)
class _FolderSlots:
    """Implement `Slots` on a monitor's folder. That folder is never created here, so a removal is final."""

    repository: FolderRepository
    name: str

    @property
    def folder(self) -> Path:
        return self.repository.models / self.name

    def current(self) -> FolderStatus | None:
        return self.repository.get(self.name)

    def times(self, prefix: str) -> dict[str, float]:
        found = []
        for path in self.folder.glob(f"{prefix}*"):
            with suppress(OSError):  # Another replica may have deleted it.
                found.append((path.stat().st_mtime_ns, prefix + path.name))
        return {slot: written_ns / 1e9 for written_ns, slot in sorted(found, reverse=True)}

    def put(self, slot: str, source: Path, version: str) -> None:
        if source != (path := self.folder / slot):
            manifest, tensors = _read_servable(source, version)
            encoders = list(map(self._prefer_stored_copy, read_encoders(manifest, source)))
            write_reference(path, manifest, tensors, root=self.folder, encoders=encoders)
        if slot == CURRENT:
            (path / WARMUP_FILE).unlink(missing_ok=True)
        elif os.access(path, os.W_OK):
            os.utime(path, ns=(time.time_ns(),) * 2)

    def keep_current(self, slot: str, version: str) -> None:
        self.put(slot, self.folder, version)

    def delete(self, slot: str) -> None:
        shutil.rmtree(self.folder / slot, ignore_errors=True)

    def _prefer_stored_copy(self, encoder: EncoderFile) -> EncoderFile:
        """Return the encoder with the path of any monitor's copy, so that a link to that one is made."""
        for path in self.repository.models.glob(f"*/{encoder.info.file}"):
            with suppress(OSError):
                if is_intact(path, encoder.info):
                    return replace(encoder, path=path)
        return encoder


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
    # An encoder's file is shared, and each new link to it changes its ctime.
    return (
        status.st_ino,
        status.st_size,
        status.st_mtime_ns if fnmatch(file.name, ENCODERS_GLOB) else status.st_ctime_ns,
    )


def _read_servable(folder: Path, version: str | None = None) -> tuple[Manifest, bytes]:
    """Return the manifest and the tensors of a reference, if it is undamaged and the service may run it."""
    manifest = read_servable_manifest(folder, version)
    return manifest, manifest.read_tensor_bytes(folder)
