"""Describe a wire format: how one kind of sender writes its rows, and how it expects to be answered."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from latentwatch.core.errors import BadInput, spell
from latentwatch.data.task import Task
from latentwatch.service.ingest.json_schema import JsonSchema
from latentwatch.service.ingest.payload import Payload
from latentwatch.service.ingest.request import RawRequest

Decoder = Callable[[RawRequest], Payload]
LabelDecoder = Callable[[RawRequest, Task | None], np.ndarray]  # It returns an array of `LABEL`.


@dataclass(slots=True, kw_only=True)
class Receipt:
    """The outcome of a request that was not refused."""

    monitor: str
    accepted: int
    request_id: str | None = None
    is_repeat: bool = False  # Only a batch's receipt tells this.
    p_values: Sequence[float] = ()  # Only the gate's receipt has these.


class Envelope:
    """The hooks of a format that carries other requests, as CloudEvents do. These defaults do nothing."""

    def is_ignored(self, headers: dict[str, str], body: bytes | None) -> bool:
        """Return whether to acknowledge the request and store nothing. `body` is None until it has been read."""
        return False

    def monitor(self, headers: dict[str, str]) -> str:
        """Return the monitor that the headers name, or an empty string."""
        return ""

    def label_decoder(self, headers: dict[str, str]) -> LabelDecoder | None:
        """Return the decoder of a request that has labels and no rows. It must be a module-level function."""
        return None

    def is_wrapped(self, request: RawRequest) -> bool:
        """Return whether the request must pass through `unwrap` before it is decoded."""
        return False

    def unwrap(self, request: RawRequest) -> RawRequest:
        """Return the request that is inside. This may run in a worker process."""
        return request

    def idempotency_key(self, request: RawRequest) -> str | None:
        """Return a key that is equal for repeats of one delivery. This may run in a thread."""
        return None


def plain_refusal(error: Exception, status: int) -> dict[str, Any]:
    """Return the usual body of a refusal: the message, and the row and the column if the error names them."""
    place = {name: value for name in ("row", "column") if (value := getattr(error, name, None)) is not None}
    if isinstance(error, BadInput) and "row" in place:  # With this, `send` can name the row by its place in a file.
        place["problem"] = spell(error.problem, "http")
    return {"error": spell(error, "http"), **place}


@dataclass(frozen=True, slots=True, kw_only=True)
class WireFormat:
    """All that the service needs to take rows in one format.

    Attributes:
        summary: One line for the API's documentation.
        paths: Where senders post it. `{name}` is the monitor.
        bodies: The JSON Schema of the body, for each media type.
        example: A JSON body.
        decode: Parses a request. It must be a module-level function, because a worker process may call it.
        reply: Makes the JSON that acknowledges a request. The OpenAPI spec takes its schema from one such reply.
        refusal: Makes the JSON of a refusal from the error and its status.
        status: The status of an acknowledgement.
        bad_rows_status: The status for rows that do not fit the monitor.
        envelope: The hooks, if the format carries other requests.
        takes_batches: Whether each request is a batch, which is judged as one window.
        headers: The description of each optional header that only this format has.
    """

    summary: str
    paths: tuple[str, ...]
    bodies: dict[str, JsonSchema]
    example: Any
    decode: Decoder
    reply: Callable[[Receipt], Any]
    refusal: Callable[[Exception, int], Any] = plain_refusal
    status: int = 200
    bad_rows_status: int = 400
    envelope: Envelope = field(default_factory=Envelope)
    takes_batches: bool = False
    headers: dict[str, str] = field(default_factory=dict)
