"""A reference on disk: a JSON manifest, and one safetensors file that it names. Nothing in either can run."""

import hashlib
import os
from dataclasses import replace
from pathlib import Path

import msgspec
import safetensors.torch
from torch import Tensor

from latentwatch.errors import BadReference
from latentwatch.manifest import MANIFEST_FILE, Manifest


def serialise(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()})


def write(folder: Path, manifest: Manifest, tensors: dict[str, Tensor]) -> None:
    """The manifest is replaced last and in one step, so a crash leaves the old reference whole."""
    payload = serialise(tensors)
    digest = hashlib.sha256(payload).hexdigest()
    manifest = replace(manifest, tensors_file=f"tensors-{digest[:12]}.safetensors", tensors_sha256=digest)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        _replace(folder / manifest.tensors_file, payload)
        _replace(folder / MANIFEST_FILE, msgspec.json.format(msgspec.json.encode(manifest)))
        for old in folder.glob("tensors-????????????.safetensors"):
            if old.name != manifest.tensors_file:
                old.unlink()
    except OSError as error:
        raise BadReference(f"cannot write to {folder}: {error.strerror}") from None


def read_tensors(folder: Path, manifest: Manifest) -> dict[str, Tensor]:
    return safetensors.torch.load(manifest.read_tensor_bytes(folder))


def _replace(path: Path, contents: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    with partial.open("wb") as file:
        file.write(contents)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)
