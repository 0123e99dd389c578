"""One real signal against another, cut into segments."""

import numpy as np
import torch

import latentwatch
from datasets import table
from latentwatch.detection.preprocessing import Latents
from papers.protocol import METHODS, Contest, separation, verdict_scores
from papers.recipes import DEVICE, JIANG, Run, train

RECIPE = JIANG["signals"]
_BATCH = 10


def segments(run: Run, name: str) -> list[np.ndarray]:
    """Scaled to [0, 1], cut, and split at random into four fifths to train on and the rest to test."""
    file, column, first = RECIPE["sources"][name]
    signal, length = table(run.data, file)[column][first:].ffill().to_numpy(np.float32), RECIPE["segment"]
    cut = ((signal - signal.min()) / np.ptp(signal))[: len(signal) // length * length].reshape(-1, length)
    return np.split(np.random.default_rng(0).permutation(cut), [len(cut) * 4 // 5])


@torch.no_grad()
def signal_pairs(run: Run, _: str) -> list:
    rows = []
    for own, other in (pair[::step] for pair in RECIPE["pairs"] for step in (1, -1)):
        (training, members), (_, strangers) = segments(run, own), segments(run, other)
        tensors = [torch.from_numpy(some).to(DEVICE) for some in (training, members, strangers)]
        flow = train(run, "realnvp", RECIPE["realnvp"], tensors[0], RECIPE["segment"])
        contest = Contest(*(Latents.of(flow, some) for some in tensors))
        paper = [contest.result(method, _BATCH, JIANG["realnvp"]["projections"])[0] for method in METHODS]
        reference = latentwatch.fit(training.ravel(), window=_BATCH, segment=RECIPE["segment"])
        default, _ = separation(*(verdict_scores(reference, some, _BATCH, 200) for some in (members, strangers)))
        rows.append([own, other, *paper, default])
    return rows
