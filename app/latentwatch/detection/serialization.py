"""A reference on disk: a JSON manifest, and one safetensors file that it names. Nothing in either can run."""

import hashlib
from dataclasses import replace
from pathlib import Path

import msgspec
import safetensors.torch
from torch import Tensor

from latentwatch.data.manifest import Manifest
from latentwatch.data.reference_files import write_reference


def serialise(tensors: dict[str, Tensor]) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()})


def write(folder: Path, manifest: Manifest, tensors: dict[str, Tensor]) -> None:
    payload = serialise(tensors)
    digest = hashlib.sha256(payload).hexdigest()
    manifest = replace(manifest, tensors_file=f"tensors-{digest[:12]}.safetensors", tensors_sha256=digest)
    write_reference(
        folder, msgspec.json.format(msgspec.json.encode(manifest, enc_hook=str)), manifest.tensors_file, payload
    )


def read_tensors(folder: Path, manifest: Manifest) -> dict[str, Tensor]:
    return safetensors.torch.load(manifest.read_tensor_bytes(folder))
