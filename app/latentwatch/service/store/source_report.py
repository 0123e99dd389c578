"""Define what a source of rows or labels reports about itself. It is stored in the state of its monitor."""

import msgspec


class SourceReport(msgspec.Struct, frozen=True, kw_only=True):
    """How far a source has read, and what keeps it from reading.

    Attributes:
        lag: The number of offsets that are not stored yet, or None if the brokers cannot be asked.
        messages: The number of messages that were read, including those that were skipped.
        skipped: The number of messages that could not be used.
        expired: The number of offsets that the brokers deleted before they were read.
        last_skipped: The place of the latest skipped message, and the column at fault. It quotes no value.
        error: What is wrong, in a sentence that holds no secret and no value from a row.
        expires: The time after which the report is ignored, because no replica has this source any more.
    """

    lag: int | None = None
    messages: int = 0
    skipped: int = 0
    expired: int = 0
    last_skipped: str | None = None
    error: str | None = None
    expires: float = 0
