"""Read and write the files that hold encoders. They lie beside a reference's manifest, and never change.

A file is named by its checksum, and its copies are hard links where the file system has them. So the versions of a
monitor, and the monitors of one models folder, store an encoder once.
"""

import hashlib
import mmap
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from latentwatch.core.errors import BadReference
from latentwatch.data.schema.columns import EncoderInfo

ENCODERS_GLOB = EncoderInfo("", "?" * 12).file


@dataclass(frozen=True)
class EncoderFile:
    """The contents of an encoder's file, and the place that they were read from, if any.

    The contents of a file are mapped into memory, so they can still be saved after that file has been deleted.
    """

    info: EncoderInfo
    contents: bytes | mmap.mmap = field(repr=False)
    path: Path | None = None


def read_encoder(info: EncoderInfo, folder: Path) -> EncoderFile:
    """Open an encoder's file in a reference's folder, after checking its checksum."""
    path = folder / info.file
    try:
        if not is_intact(path, info):
            raise BadReference(f"{path} is damaged: its checksum is not the one in the manifest; copy or fit it again")
        with path.open("rb") as file:
            return EncoderFile(info, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), path)
    except OSError as error:
        raise BadReference(f"cannot read {path}, which holds the encoder {info.name}: {error.strerror}") from None


def is_intact(path: Path, info: EncoderInfo) -> bool:
    """Tell whether a file has the encoder's checksum. An unchanged file is read only once."""
    status = path.stat()
    return _checksum(path, (status.st_ino, status.st_size, status.st_mtime_ns)) == info.sha256


def link_encoder(encoder: EncoderFile, folder: Path) -> bool:
    """Give `folder` the encoder's file without copying it, if it or a folder beside it has one. Say if that worked."""
    target, info = folder / encoder.info.file, encoder.info
    sources: Iterable[Path] = [target, *filter(None, [encoder.path]), *folder.absolute().parent.glob(f"*/{info.file}")]
    for source in sources:
        with suppress(OSError):
            if not is_intact(source, info):
                continue
            if source != target:
                target.unlink(missing_ok=True)
                os.link(source.resolve(), target)
            return True
    return False


@lru_cache(maxsize=4096)
def _checksum(path: Path, fingerprint: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
