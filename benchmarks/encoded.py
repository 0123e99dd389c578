"""What the benchmarks of text and photos share: embeddings that are computed once, and a replay of a fault."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import latentwatch
from common import cut
from latentwatch.backtest import replay
from latentwatch.detection.content.encoder import PRECISION_VARIABLE, Encoder, shared_encoder
from latentwatch.detection.content.hub import pack_encoder


@contextmanager
def remembering(name: str, kind: str, cache: Path | None) -> Iterator[Encoder]:
    """The encoder that references then share. It forgets nothing, and keeps its embeddings in `cache` between runs."""
    file = pack_encoder(name, kind, lambda _: None, download=True)
    encoder = shared_encoder(file, torch.device("cpu"))
    encoder.most_recent = 1 << 20
    path = cache and cache / f"{file.info.sha256[:12]}-{str(encoder.dtype).removeprefix('torch.')}.npz"
    if path and path.exists():
        with np.load(path) as saved:
            encoder.recent.update(zip(map(bytes, saved["keys"]), saved["values"], strict=True))
    try:
        yield encoder
    finally:
        if path:
            keys = np.frombuffer(b"".join(encoder.recent), np.uint8).reshape(len(encoder.recent), -1)
            np.savez(path, keys=keys, values=np.array(list(encoder.recent.values())))


def mixed(rows: np.ndarray, others: Sequence, share: float, rng: np.random.Generator) -> np.ndarray:
    """Replace each row, with this chance, by one of the others."""
    rows, chosen = rows.copy(), rng.random(len(rows)) < share
    rows[chosen] = np.array(others, object)[rng.integers(len(others), size=chosen.sum())]
    return rows


def incidents(reference: latentwatch.Reference, cells: np.ndarray) -> list:
    rows = pd.DataFrame({reference.manifest.schema.contents[0].name: cells})
    return [one for one in replay(reference, rows).changes if one.is_open]


def at_the_other_precision(reference: latentwatch.Reference, folder: Path, cells: np.ndarray) -> str:
    """Test healthy rows at the precision of the fit and at the other one, and say how the results compare."""
    own = reference.fitted.contents.columns[0].encoder.dtype
    reference.save(folder)
    os.environ[PRECISION_VARIABLE] = other = "float32" if own == torch.bfloat16 else "bfloat16"
    try:
        loaded = latentwatch.load(folder)
    finally:
        del os.environ[PRECISION_VARIABLE]
    windows = [list(window) for window in cut(cells, reference.manifest.window)]
    ours, theirs = (np.array([one.score for one in each.test_many(windows)]) for each in (reference, loaded))
    return (
        f"Fitted in {own} and tested in {other}: {len(incidents(loaded, cells))} incidents in {len(windows)} healthy "
        f"windows, whose mean score is {theirs.mean():.2f}, against {ours.mean():.2f} at the fit's own precision."
    )
