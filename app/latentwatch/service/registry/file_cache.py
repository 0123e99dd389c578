"""Keep the files that were downloaded from a bucket on the local disk, by checksum and within a limit.

files/SHA256     a file, whose modification time is that of its last use
references/ID/   links to the files of one reference, under their own names
notes/ID         the catalog that was last seen in a bucket

All processes of a user share the cache. Everything appears in it by a rename, so they need no lock.
"""

import glob
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self

import msgspec

from latentwatch.core.errors import BadInput, BadReference, Unavailable
from latentwatch.data.reference_files import replace_file

_DEFAULT_MEGABYTES = 4096  # This holds two of the largest references that `publish` takes.
_IN_USE_SECONDS = 600  # No load takes this long, so a file that was last used earlier can be deleted.

Download = Callable[[str], Iterable[memoryview]]  # It yields the contents of the file that has this checksum.


class FileCache:
    """Hold up to `limit` bytes. Files that may be in use stay, even above the limit."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder.absolute(), limit

    @classmethod
    def from_environment(cls) -> Self:
        """Return the user's cache. Its settings are variables, so that every command and child process shares them."""
        megabytes = os.environ.get("LATENTWATCH_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise BadInput(f"LATENTWATCH_CACHE_MB must be a whole number of megabytes, not {megabytes[:40]!r}")
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        return cls(Path(home, "latentwatch"), int(megabytes) << 20)

    def folder_with(self, files: dict[str, str], download: Download) -> Path:
        """Return a folder that has these files, which are given by name and checksum."""
        folder = self._folder / "references" / _identify(msgspec.json.encode(files, order="sorted"))
        with self._writing():
            for checksum in files.values():
                self._fetch(checksum, download)
            folder.mkdir(parents=True, exist_ok=True)
            for name, checksum in files.items():
                with suppress(FileExistsError):
                    (folder / name).symlink_to(self._folder / "files" / checksum)
        return folder

    def note(self, url: str) -> Path:
        """Return the file that holds the note about a bucket."""
        return self._folder / "notes" / _identify(url.encode())

    def write_note(self, url: str, contents: bytes) -> None:
        """Replace the note about a bucket."""
        with self._writing():
            self.note(url).parent.mkdir(exist_ok=True)
            replace_file(self.note(url), contents)

    def _fetch(self, checksum: str, download: Download) -> None:
        """Download a file, unless an undamaged copy is there."""
        path = self._folder / "files" / checksum
        with suppress(FileNotFoundError):
            os.utime(path)
            if checksum_of(path) == checksum:
                return
        path.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            with (partial := Path(scratch, checksum)).open("wb") as file:
                file.writelines(download(checksum))
            if checksum_of(partial) != checksum:
                raise BadReference(f"the file with the checksum {checksum:.12} is damaged in the bucket")
            partial.replace(path)
        self._evict()

    def _evict(self) -> None:
        """Delete the files that were used least recently, and the folders that link to them."""
        found = []
        for path in self._matching("files/**"):  # This includes the downloads that a crash has cut off.
            with suppress(FileNotFoundError):
                if path.is_file():
                    found.append(((status := path.stat()).st_mtime, status.st_size, path))
        excess, evicted = sum(size for _, size, _ in found) - self._limit, False
        for _, size, path in sorted(found):
            with suppress(FileNotFoundError):
                if excess > 0 and path.stat().st_mtime < time.time() - _IN_USE_SECONDS:
                    path.unlink()
                    excess, evicted = excess - size, True
        if evicted:
            for folder in {link.parent for link in self._matching("references/*/*") if not link.exists()}:
                shutil.rmtree(folder, ignore_errors=True)

    def _matching(self, pattern: str) -> list[Path]:
        """Return the paths that match. Unlike `Path.glob`, this does not fail if another process deletes a folder."""
        return [self._folder / name for name in glob.glob(pattern, root_dir=self._folder, recursive=True)]

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # A reference holds rows of the user's data.
            yield
        except OSError as error:
            raise Unavailable(
                f"cannot write to the cache in {self._folder}: {error.strerror}; XDG_CACHE_HOME chooses its place"
            ) from None


def checksum_of(file: Path) -> str:
    """Return a file's SHA-256 checksum."""
    with file.open("rb") as contents:
        return hashlib.file_digest(contents, "sha256").hexdigest()


def _identify(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:32]
