"""Runs in a peer's own environment: `peer.py NAME ROWS.npz` tests one window for each line on standard input."""

import sys

import numpy as np


def ks_drift(reference, window):
    from alibi_detect.cd import KSDrift

    detector = KSDrift(reference, p_val=0.01)
    return lambda: detector.predict(window)


def mmd_drift(reference, window):
    from alibi_detect.cd import MMDDrift

    detector = MMDDrift(reference[:2000], backend="pytorch", p_val=0.01, device="cpu")
    return lambda: detector.predict(window)


def evidently(reference, window):
    import pandas as pd
    from evidently import Report
    from evidently.presets import DataDriftPreset

    current, usual = (pd.DataFrame(rows).add_prefix("x") for rows in (window, reference))
    return lambda: Report([DataDriftPreset()]).run(current, usual)


if __name__ == "__main__":
    replies, sys.stdout = sys.stdout, sys.stderr
    test = globals()[sys.argv[1]](**np.load(sys.argv[2]))
    for _ in sys.stdin:
        test()
        print(file=replies, flush=True)
