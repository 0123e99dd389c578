"""Write and read the zip file in which `publish` sends a reference."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath
from typing import IO

from latentwatch.core.errors import BadInput, BadReference, TooLarge
from latentwatch.data.manifest import MANIFEST_FILE, Manifest, read_manifest
from latentwatch.service.registry.file_cache import checksum_of
from latentwatch.service.registry.repository import is_fitted_version

MAX_REFERENCE_BYTES = 2 << 30  # This is for the tensors and the encoders together.
_MAX_MANIFEST_BYTES = 64 << 20


def checksums_of(manifest: Manifest) -> dict[str, str]:
    """Return the checksum of each file that a manifest names, by the file's name."""
    encoders = {encoder.file: encoder.sha256 for encoder in manifest.schema.encoders}
    return {Path(manifest.tensors_file).name: manifest.tensors_sha256} | encoders


def pack(folder: Path, archive: IO[bytes]) -> None:
    """Write the reference in `folder` to a zip file. Raise `BadReference` if it is damaged."""
    checksums = checksums_of(read_manifest(folder))
    try:
        with zipfile.ZipFile(archive, "w", strict_timestamps=False) as files:
            files.write(folder / MANIFEST_FILE, MANIFEST_FILE)
            for name, checksum in checksums.items():
                if checksum_of(folder / name) != checksum:
                    raise BadReference(
                        f"{folder / name} is damaged: its checksum is not the one in the manifest; copy or fit it again"
                    )
                files.write(folder / name, name)
    except OSError as error:
        raise BadReference(f"cannot read {error.filename or folder}: {error.strerror}") from None


def unpack(archive: IO[bytes], folder: Path) -> str:
    """Check a reference's files, write them to `folder`, and return the version. Other members are not read."""
    try:
        with zipfile.ZipFile(archive) as files:
            manifests = [path for one in files.namelist() if (path := PurePosixPath(one)).name == MANIFEST_FILE]
            if not manifests:
                raise BadInput(f"the archive has no {MANIFEST_FILE}")
            path = min(manifests, key=lambda path: len(path.parts))
            _extract(files, path, folder, _MAX_MANIFEST_BYTES)
            try:
                manifest = read_manifest(folder)
            except BadReference as error:
                raise BadInput(str(error).replace(str(folder), "the archive")) from None
            room = MAX_REFERENCE_BYTES
            for name, checksum in checksums_of(manifest).items():
                room -= _extract(files, path.parent / name, folder, room)
                if checksum_of(folder / name) != checksum:
                    raise BadInput(f"{name} is damaged: its checksum is not the one in the manifest")
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, OSError, UnicodeError) as error:
        raise BadInput(f"expected a zip file of a reference's manifest and tensors: {error}") from None
    if manifest.tensors_file != f"tensors-{manifest.tensors_sha256:.12}.safetensors":
        raise BadInput("the manifest is damaged: `fit` gives the tensors no such name")
    if not is_fitted_version(manifest.version):
        raise BadInput("the manifest is damaged: `fit` writes no such version")
    return manifest.version


def _extract(files: zipfile.ZipFile, path: PurePosixPath, folder: Path, limit: int) -> int:
    """Copy a member to `folder` piece by piece, and return its size."""
    member = files.getinfo(str(path))
    # zipfile cannot limit the output of the other compression methods.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadInput(f"{path.name} must be stored or deflated")
    if member.file_size > limit:
        raise TooLarge(f"{path.name} may have at most {limit:,} bytes")
    with files.open(member) as source, (folder / path.name).open("xb") as target:
        shutil.copyfileobj(source, target)
    return member.file_size
