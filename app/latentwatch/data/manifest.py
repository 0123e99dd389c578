"""The JSON half of a saved reference: all that a process without torch needs to know about it."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from latentwatch.core.errors import BadInput, BadReference
from latentwatch.data.schema import Schema

FORMAT_VERSION = 2
READABLE_FORMATS = 1, 2  # a field that format 1 lacks has a default which keeps that format's behaviour
MANIFEST_FILE = "manifest.json"

_MONITOR_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Vocabulary:
    """The values of one categorical column."""

    common: tuple[str, ...]  # each is watched by itself
    rare: tuple[str, ...]  # pooled
    held_out: tuple[str, ...]  # met only in the bank, where they show how often new values turn up


@dataclass(frozen=True, slots=True, kw_only=True)
class Manifest:
    format_version: int = FORMAT_VERSION
    version: str  # a digest of what was fitted
    schema: Schema
    vocabularies: tuple[Vocabulary, ...]
    window: int  # rows, or segments of a signal
    segment: int = 1  # successive rows that are tested as one; above 1, the rows are the samples of a signal
    alpha: float
    false_alarm_every: str | None
    detector: str
    statistics: tuple[str, ...] = ()  # The stored keys of the detector's statistics. Format 1 does not list them.
    flow: str
    projections: int
    flow_losses: dict[str, float]
    order: Literal["time", "shuffle"]
    order_reason: str
    rows: int  # these two count segments, if it is a signal
    bank_rows: int
    seed: int
    outlook: tuple[str, ...] = ()  # what this reference can promise, in words
    tensors_file: str = ""
    tensors_sha256: str = ""

    @property
    def window_rows(self) -> int:
        return self.window * self.segment

    def read_tensor_bytes(self, folder: Path) -> bytes:
        path = folder / Path(self.tensors_file).name
        try:
            payload = path.read_bytes()
        except OSError as error:
            raise BadReference(f"cannot read {path}: {error.strerror}") from None
        if hashlib.sha256(payload).hexdigest() != self.tensors_sha256:
            raise BadReference(f"{path} is damaged: its checksum is not the one in the manifest")
        return payload


def read_manifest(folder: Path) -> Manifest:
    try:
        document = msgspec.json.decode((folder / MANIFEST_FILE).read_bytes(), type=dict)
        if (found := document.get("format_version")) not in READABLE_FORMATS:
            raise BadReference(
                f"{folder} has format version {found}, and this release reads versions up to {FORMAT_VERSION}; "
                "upgrade latentwatch"
            )
        return msgspec.convert(document, Manifest)
    except FileNotFoundError:
        raise BadReference(f"there is no reference in {folder}; make one with `latentwatch fit`") from None
    except (OSError, msgspec.DecodeError) as error:
        raise BadReference(f"cannot read {folder / MANIFEST_FILE}: {error}") from None


def check_name(name: str) -> str:
    """A monitor's name is also a folder, a Redis hash tag and part of a URL."""
    if not _MONITOR_NAME.fullmatch(name):
        raise BadInput(
            f"{name!r} cannot name a monitor: use up to 64 letters, digits, '_', '-' and '.', "
            "starting with a letter or digit"
        )
    return name
