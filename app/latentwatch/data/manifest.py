"""Define the manifest of a saved reference, which holds all that a process without torch needs to know about it."""

import hashlib
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

import msgspec

from latentwatch.core.errors import BadInput, BadReference
from latentwatch.data.schema import Schema
from latentwatch.data.task import Task

FORMAT_VERSION = 2
READABLE_FORMATS = 1, 2  # A field that format 1 lacks has a default which keeps that format's behaviour.
MANIFEST_FILE = "manifest.json"
_TENSORS_FILE = "tensors-{:.12}.safetensors"  # The name holds the start of the file's SHA-256 checksum.
TENSORS_GLOB = _TENSORS_FILE.format("?" * 12)

_MONITOR_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


@dataclass(frozen=True, slots=True, kw_only=True)
class Vocabulary:
    """The values of one categorical column."""

    common: tuple[str, ...]  # Each of these is monitored by itself.
    rare: tuple[str, ...]  # These are monitored together, as one value.
    held_out: tuple[str, ...]  # These occur only in the bank, where they show how often new values appear.


@dataclass(frozen=True, slots=True, kw_only=True)
class Manifest:
    """A reference's schema and settings, and the name and checksum of its tensor file. The field names are stored."""

    format_version: int = FORMAT_VERSION
    version: str  # A digest of what was fitted.
    schema: Schema
    vocabularies: tuple[Vocabulary, ...]
    window: int  # In rows, or in segments for a signal.
    segment: int = 1  # The successive rows that are tested as one. Above 1, the rows are the samples of a signal.
    alpha: float
    false_alarm_every: str | None
    detector: str
    statistics: tuple[str, ...] = ()  # The stored keys of the detector's statistics. Format 1 does not list them.
    flow: str
    projections: int
    flow_losses: dict[str, float]
    order: Literal["time", "shuffle"]
    order_reason: str
    order_option: str | None = None  # The `order` option of the fit. Format 1 does not store it.
    rows: int  # For a signal, this and `bank_rows` count segments.
    bank_rows: int
    seed: int
    # Format 1 lacks the next five fields.
    context: tuple[str, ...] = ()  # The columns that explain the others, and are not monitored themselves.
    slices: tuple[str, ...] = ()  # The columns that the user asked to slice by.
    whole_row_skips: tuple[str, ...] = ()  # The context and calendar columns. They have no entry in `vocabularies`.
    resolution: int = 0  # The whole-row test rounds values to this many steps per standard deviation, unless it is 0.
    # For each numeric column, the smallest sudden shift that is critical, in standard deviations, or None if none is.
    smallest_shifts: dict[str, float | None] = field(default_factory=dict)
    prediction: tuple[str, ...] = ()  # The columns that hold the output of the user's model.
    task: Task | None = None  # Only a reference that was fitted with a label, or refitted from one, has it.
    outlook: tuple[str, ...] = ()  # The sentences of the sensitivity report.
    tensors_file: str = ""
    tensors_sha256: str = ""

    @property
    def window_rows(self) -> int:
        """Return the number of rows that a user sends for one window."""
        return self.window * self.segment

    @property
    def requested_order(self) -> str:
        """Return the `order` option of the fit. Format 1 marks an order that was given by this fixed reason."""
        return self.order_option or (self.order if self.order_reason == "as asked" else "auto")

    def to_json(self) -> bytes:
        """Return the contents of the manifest's file."""
        return msgspec.json.format(msgspec.json.encode(self, enc_hook=str))

    def with_tensors(self, payload: bytes) -> Self:
        """Return this manifest with the name and the checksum of the tensor file that holds `payload`."""
        digest = hashlib.sha256(payload).hexdigest()
        return replace(self, tensors_file=_TENSORS_FILE.format(digest), tensors_sha256=digest)

    def read_tensor_bytes(self, folder: Path) -> bytes:
        """Return the contents of the tensor file in `folder`, after checking its checksum."""
        path = folder / Path(self.tensors_file).name
        try:
            payload = path.read_bytes()
        except OSError as error:
            raise BadReference(f"cannot read {path}: {error.strerror}") from None
        if self.with_tensors(payload).tensors_sha256 != self.tensors_sha256:
            raise BadReference(f"{path} is damaged: its checksum is not the one in the manifest; copy or fit it again")
        return payload


def read_manifest(folder: Path) -> Manifest:
    """Read the manifest in a reference's folder. Raise BadReference if it is absent, damaged or of a newer format."""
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
    """Return `name` if it can name a monitor. It is also used as a folder, a Redis hash tag and a part of a URL."""
    if not _MONITOR_NAME.fullmatch(name):
        raise BadInput(
            f"{name!r} cannot name a monitor: use up to 64 letters, digits, '_', '-' and '.', "
            "starting with a letter or digit"
        )
    return name
