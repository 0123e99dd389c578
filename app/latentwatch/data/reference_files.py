"""Write a reference's files so that a reader, even after a crash, finds the old one or the new one whole."""

import fcntl
import mmap
import os
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from latentwatch.core.errors import BadReference
from latentwatch.data.encoder_files import ENCODERS_GLOB, EncoderFile, link_encoder, read_encoder
from latentwatch.data.manifest import MANIFEST_FILE, TENSORS_GLOB, Manifest


def read_encoders(manifest: Manifest, folder: Path) -> list[EncoderFile]:
    """Open the files of a reference's encoders, after checking their checksums. Most references have none."""
    return [read_encoder(info, folder) for info in manifest.schema.encoders]


def write_reference(
    folder: Path, manifest: Manifest, tensors: bytes, *, root: Path | None = None, encoders: Sequence[EncoderFile] = ()
) -> None:
    """Write the encoders, the tensors and then the manifest, which names them.

    Missing folders are created. With `root`, only those below it are, so the write fails if `root` is gone.
    """
    manifest = manifest.with_tensors(tensors)
    try:
        if root is None:
            folder.mkdir(parents=True, exist_ok=True)
        else:
            for name in folder.relative_to(root).parts:
                (root := root / name).mkdir(exist_ok=True)
        handle = os.open(folder, os.O_RDONLY)
        try:
            # Two writers would delete each other's tensors. Some network file systems cannot lock a folder.
            with suppress(OSError):
                fcntl.flock(handle, fcntl.LOCK_EX)
            for encoder in encoders:
                if not link_encoder(encoder, folder):
                    replace_file(folder / encoder.info.file, encoder.contents)
            for name, contents in (manifest.tensors_file, tensors), (MANIFEST_FILE, manifest.to_json()):
                replace_file(folder / name, contents)
                os.fsync(handle)
            named = {manifest.tensors_file, *(info.file for info in manifest.schema.encoders)}
            for old in *folder.glob(TENSORS_GLOB), *folder.glob(ENCODERS_GLOB):
                if old.name not in named:
                    old.unlink()
        finally:
            os.close(handle)
    except OSError as error:
        raise BadReference(f"cannot write to {folder}: {error.strerror}") from None


def replace_file(path: Path, contents: bytes | mmap.mmap) -> None:
    """Replace a file in one step, after its new contents have reached the disk."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with partial.open("wb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
