"""The models folder.

NAME/manifest.json and its tensors   the reference that is to be served, which `fit` writes and `load` opens
NAME/learn.json                      in their place: how to learn one from live rows
NAME/versions/VERSION/               those that have been served
NAME/incoming/VERSION/               one that has yet to be checked
NAME/displaced/                      the last one that was replaced without having been served
.removed/NAME/                       a monitor as it was when it was removed
"""

import logging
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from latentwatch.errors import BadReference, Conflict, LatentwatchError
from latentwatch.folders import replace_file, write_reference
from latentwatch.lifecycle.learning import LESSON_FILE, Lesson, read_lesson
from latentwatch.manifest import MANIFEST_FILE, Manifest, check_name, read_manifest
from latentwatch.records import OWN_FLOW
from latentwatch.store.snapshot import LEARNING

log = logging.getLogger(__name__)

MAX_MONITORS = 1000
VERSIONS_KEPT = 10

_MARKS = MANIFEST_FILE, LESSON_FILE, "versions"
_INCOMING_SECONDS = 86_400


@dataclass(frozen=True, slots=True)
class Entry:
    """What a monitor's folder holds: a manifest whose checksum is right, or else an error."""

    stamp: object  # changes whenever a file does
    manifest: Manifest | None = None
    error: str | None = None
    written: float = 0  # when the manifest was put there


class Shelf:
    def __init__(self, models: Path) -> None:
        self.models = models
        self._entries: dict[str, Entry] = {}

    def folders(self) -> list[str]:
        """Those of monitors, broken or about to be added too. One with only stray files left counts as gone."""
        return [name for name in self._list() if is_name(name) and _is_in_use(self.models / name)]

    def _list(self) -> list[str]:
        try:
            with os.scandir(self.models) as found:
                return sorted(one.name for one in found if one.is_dir() and not one.name.startswith("."))
        except FileNotFoundError:
            return []
        except OSError as error:
            raise BadReference(f"cannot read {self.models}: {error.strerror}") from None

    def scan(self) -> dict[str, Entry]:
        names = self._list()
        for gone in self._entries.keys() - set(names):
            self._entries.pop(gone, None)
        return {name: entry for name in names if (entry := self._look(name))}

    def look(self, name: str) -> Entry | None:
        """None if there is no such monitor. `name` may be any text."""
        return self._look(name) if is_name(name) else None

    def _look(self, name: str) -> Entry | None:
        folder = self.models / name
        try:
            with os.scandir(folder) as found:
                files = {one.name: None if one.is_dir() else _stamp(one) for one in found if one.name[0] != "."}
        except (FileNotFoundError, NotADirectoryError):
            files = {}
        except OSError as error:
            return Entry(error.errno, error=f"cannot read {folder}: {error.strerror}")
        if not any(mark in files for mark in _MARKS):
            self._entries.pop(name, None)
            return None
        if name not in self._entries and self.is_full():
            return Entry("full", error=f"a service may have {MAX_MONITORS:,} monitors")
        stamp = {file: mark for file, mark in files.items() if mark}
        if (entry := self._entries.get(name)) is None or entry.stamp != stamp:
            try:
                check_name(name)
                learning = LESSON_FILE in files and MANIFEST_FILE not in files
                manifest = read_lesson(folder).stand_in() if learning else _read_whole(folder)[0]
                entry = Entry(stamp, manifest, written=(stamp.get(MANIFEST_FILE) or (0,))[-1] / 1e9)
            except LatentwatchError as error:
                entry = Entry(stamp, error=str(error))
            self._entries[name] = entry
        return entry

    def is_full(self) -> bool:
        return len(self._entries) >= MAX_MONITORS

    def places(self, name: str, version: str) -> Iterator[Path]:
        """The folders whose manifest is of that version."""
        folder = self.models / name
        for place in folder / "incoming" / version, folder, folder / "versions" / version:
            with suppress(BadReference):
                if is_name(version) and read_manifest(place).version == version:
                    yield place

    def versions(self, name: str) -> list[tuple[float, Manifest]]:
        """Those that are kept, each with the time from which it was last served; the latest first."""
        kept = []
        for place in self._kept(name):
            with suppress(BadReference, OSError):
                kept.append((place.stat().st_mtime, read_manifest(place)))
        return kept

    def _kept(self, name: str) -> list[Path]:
        places = (self.models / name).glob("versions/*")
        return sorted(places, key=lambda place: place.stat().st_mtime_ns, reverse=True)

    def keep(self, name: str, source: Path, version: str) -> None:
        """Copy a version that is about to be served. A folder that is read-only is served without copies."""
        place = self.models / name / "versions" / version
        try:
            if source != place and os.access(self.models / name, os.W_OK):
                _copy(source, place, version)
            if os.access(place, os.W_OK):
                os.utime(place, ns=(time.time_ns(),) * 2)
            for old in self._kept(name)[VERSIONS_KEPT:]:
                shutil.rmtree(old, ignore_errors=True)
        except (BadReference, OSError) as error:
            log.warning("%s: version %s is not kept for a roll-back: %s", name, version, error)

    def install(self, name: str, source: Path, version: str, served: str | None) -> None:
        """Make a checked version the one that is to be served. The one in its way is never lost."""
        folder, entry = self.models / name, self.look(name)
        if entry and entry.manifest and (outgoing := entry.manifest.version) not in (version, LEARNING):
            with suppress(BadReference):
                if not (spare := folder / "versions" / outgoing).exists():
                    # A roll-back must not land on one that was never served.
                    _copy(folder, spare if outgoing == served else folder / "displaced", outgoing)
        if source != folder:
            _copy(source, folder, version)
        self.keep(name, source, version)
        with self._writing():
            (folder / LESSON_FILE).unlink(missing_ok=True)

    def incoming(self, name: str, version: str) -> Path:
        """Where to put a version that is to be checked."""
        for old in (self.models / name).glob("incoming/*"):
            with suppress(OSError):  # its change was overtaken long ago
                if time.time() - old.stat().st_mtime > _INCOMING_SECONDS:
                    shutil.rmtree(old)
        return self.models / name / "incoming" / version

    def discard_incoming(self, name: str, version: str) -> None:
        place = self.models / name / "incoming" / version
        shutil.rmtree(place, ignore_errors=True)
        with suppress(OSError):  # unless they are empty
            place.parent.rmdir()
            place.parent.parent.rmdir()

    def start_learning(self, name: str, lesson: Lesson) -> None:
        with self._writing():
            (self.models / name).mkdir(parents=True, exist_ok=True)
            replace_file(self.models / name / LESSON_FILE, msgspec.json.encode(lesson))

    def remove(self, name: str) -> bool:
        """False if it had no folder."""
        if not (self.models / name).is_dir():
            return False
        with self._writing():
            (place := self.models / ".removed" / name).parent.mkdir(exist_ok=True)
            if place.is_symlink():
                place.unlink()
            shutil.rmtree(place, ignore_errors=True)
            (self.models / name).rename(place)
        return True

    def require_writable(self, name: str) -> None:
        nearest = next(place for place in (self.models.absolute() / name / "x").parents if place.exists())
        if not os.access(nearest, os.W_OK):
            raise Conflict(f"the service may not write to {nearest}")

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise Conflict(f"cannot write to {self.models}: {error.strerror}") from None


def is_name(text: str) -> bool:
    try:
        return bool(check_name(text))
    except LatentwatchError:
        return False


def _is_in_use(folder: Path) -> bool:
    try:
        return not {*_MARKS, "incoming"}.isdisjoint(os.listdir(folder))
    except OSError:  # `look` reports it
        return True


def _stamp(file: os.DirEntry[str]) -> tuple[int, int, int] | None:
    try:
        status = file.stat()
    except FileNotFoundError:  # replaced since it was listed
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def _read_whole(folder: Path) -> tuple[Manifest, bytes]:
    manifest = read_manifest(folder)
    if not is_name(manifest.version) or manifest.version == LEARNING or min(manifest.window, manifest.segment) < 1:
        raise BadReference(f"{folder / MANIFEST_FILE} is damaged: `fit` writes no such version, window or segment")
    if manifest.flow == OWN_FLOW:
        raise BadReference(f"{folder} was fitted with a flow of your own, which is code, and the service runs none")
    return manifest, manifest.read_tensor_bytes(folder)


def _copy(source: Path, target: Path, version: str) -> None:
    manifest, tensors = _read_whole(source)
    if manifest.version != version:
        raise BadReference(f"{source} was replaced meanwhile")
    document = msgspec.json.format(msgspec.json.encode(manifest))
    write_reference(target, document, Path(manifest.tensors_file).name, tensors)
