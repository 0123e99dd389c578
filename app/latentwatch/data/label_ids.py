"""Turn the ids of rows into the hashes by which labels find them."""

import re
from collections.abc import Iterable
from hashlib import blake2b

import numpy as np

LABEL = np.dtype([("id", "<u8"), ("label", "<f8")])  # The label is as `Task.read_labels` returns it.

_WHOLE_FLOAT = re.compile(r"-?\d+\.0")


def hash_ids(ids: Iterable[str]) -> np.ndarray:
    """Return a 64-bit hash of each id. "7.0" is "7", because pandas turns whole numbers with gaps into floats."""
    plain = (one[:-2] if _WHOLE_FLOAT.fullmatch(one) else one for one in ids)
    digests = (blake2b(one.encode(errors="surrogatepass"), digest_size=8).digest() for one in plain)
    return np.frombuffer(b"".join(digests), "<u8")


def pack_labels(ids: Iterable[str], labels: np.ndarray) -> np.ndarray:
    """Return an array of `LABEL`, from ids as text and from what `Task.read_labels` returned."""
    packed = np.empty(len(labels), LABEL)
    packed["id"], packed["label"] = hash_ids(ids), labels
    return packed
