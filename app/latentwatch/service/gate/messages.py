"""Define what an API process and its gate process say to each other. Each message follows its length."""

import struct

import msgspec

LENGTH = struct.Struct("<Q")


class Load(msgspec.Struct, tag=True):
    """Ask for a version of the reference, from the first of these folders that works."""

    version: str
    folders: list[str]


class Score(msgspec.Struct, tag=True):
    """Ask for the p-values of a packed batch, under the version that was loaded last."""

    rows: bytes


class Reply(msgspec.Struct):
    """The p-values, or why there are none. An error never quotes a row."""

    p_values: list[float] = []
    error: str = ""


def frame(message: Load | Score | Reply) -> bytes:
    """Return a message as it is sent."""
    body = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(body)) + body
