"""Encode verdicts with their symptoms, for a scorer that leaves them to another one to commit."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from operator import attrgetter

import msgspec

from latentwatch.core.array_encoding import load_array, save_array
from latentwatch.core.results import Verdict
from latentwatch.core.symptoms import MeasuredFields, Symptoms, SymptomTable

_own_fields = attrgetter(*[one.name for one in fields(Symptoms)[1:]])


@dataclass(frozen=True)
class _WithSymptoms:
    """Hold verdicts of one reference. They share its `statistics`, which are large, so those are stored once."""

    verdicts: list[Verdict]
    statistics: dict[int, SymptomTable]  # The key is `without_times`, because those windows have their own.
    symptoms: list[MeasuredFields | None]


def encode_verdicts(verdicts: Sequence[Verdict]) -> bytes:
    """Return some verdicts of one reference as MessagePack."""
    measured = [verdict.symptoms for verdict in verdicts]
    if not (statistics := {int(one.without_times): one.statistics for one in measured if one}):
        return msgspec.msgpack.encode(verdicts)
    own = [_own_fields(symptoms) if symptoms else None for symptoms in measured]
    plain = [replace(verdict, symptoms=None) for verdict in verdicts]
    return msgspec.msgpack.encode(_WithSymptoms(plain, statistics, own), enc_hook=save_array)


def decode_verdicts(encoded: bytes) -> list[Verdict]:
    """Return the verdicts that `encode_verdicts` was given."""
    decoded = msgspec.msgpack.decode(encoded, type=list[Verdict] | _WithSymptoms, dec_hook=load_array)
    if isinstance(decoded, list):
        return decoded
    pairs = zip(decoded.verdicts, decoded.symptoms, strict=True)
    return [replace(verdict, symptoms=own and Symptoms(decoded.statistics[own[-1]], *own)) for verdict, own in pairs]
