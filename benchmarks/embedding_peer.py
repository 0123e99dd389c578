"""Runs in a peer's own environment: `embedding_peer.py NAME ARRAYS.npz` answers each line of JSON with another."""

import json
import sys
import time

import numpy as np


def mmd_scores(reference, pool):
    """MMDDrift's statistic. Its kernel between the pool and the reference is computed once, and not for each window."""
    import torch
    from alibi_detect.cd import MMDDrift

    detector = MMDDrift(reference, backend="pytorch", n_permutations=1, device="cpu")._detector
    rows, known, n = torch.from_numpy(pool), torch.from_numpy(reference), len(reference)
    within = (detector.k_xx.double().sum() - n) / (n * (n - 1))
    across, among = detector.kernel(rows, known).double().mean(1), detector.kernel(rows, rows)

    def score(window):
        m, own = len(window), among[np.ix_(window, window)]
        return float(within + (own.double().sum() - m) / (m * (m - 1)) - 2 * across[window].mean())

    tried = list(range(0, len(pool), len(pool) // 64))
    assert abs(score(tried) - detector.score(pool[tried])[1]) < 1e-4, "this is not alibi-detect's statistic"
    return lambda windows: list(map(score, windows))


def embedding_scores(reference, pool):
    """The ROC AUC of a classifier between the window and the reference, which is Evidently's default."""
    import pandas as pd
    from evidently.legacy.metrics.data_drift.embedding_drift_methods import model

    method = model()

    def score(window):
        current, known = (pd.DataFrame(rows).add_prefix("x") for rows in (pool[window], reference))
        return float(method(current, known)[0])

    return lambda windows: list(map(score, windows))


def sentence_transformers(name):
    """Encodes a list of texts with every default, and answers with the CPU time that it took."""
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(name), device="cpu")

    def seconds(texts):
        started = time.process_time()
        model.encode(texts)
        return time.process_time() - started

    return seconds


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr
    answer = globals()[sys.argv[1]](**np.load(sys.argv[2]))
    for line in sys.stdin:
        print(json.dumps(answer(json.loads(line))), file=replies, flush=True)
