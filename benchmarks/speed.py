"""Scoring speed beside the peers, taking turns in one run: on one core, or with --device cuda on a GPU."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy.stats import ks_2samp
from torch import Tensor

import latentwatch
import peers
import plain_torch
from common import as_time, bent_rows, fastest, parser, print_header, print_row
from latentwatch.detection.detectors.base import Statistic
from latentwatch.detection.detectors.papers.ddks import Ddks
from latentwatch.detection.detectors.papers.god2ks import God2ks
from latentwatch.detection.preprocessing import Latents

# Bank, columns and window.
SIZES = [
    (10_000, 64, 256),
    (1000, 3, 8),
    (10_000, 64, 8),
    (100_000, 64, 1024),
    (1_000_000, 3, 256),
    (10_000, 3072, 256),
    (10_000, 64, 100_000),
]


def rows_at_once(device: str) -> int:
    return 16_384 if device == "cpu" else 524_288


def report(work: str, ours: float, peer: str, theirs: float) -> None:
    print_row(work, as_time(ours), peer, as_time(theirs), f"{theirs / ours:,.1f}×")


def in_batches(statistic: Callable[[Tensor], Tensor], windows: Tensor, count: int) -> Tensor:
    return torch.cat([statistic(some) for some in windows.split(max(1, count))]).cpu()


def by_statistic(statistic: Statistic, windows: Tensor) -> Tensor:
    """The statistic alone, as plain torch gives it: no encoding, p-value or explanation."""
    m = windows.shape[1]
    measured = statistic.row_features(None, Latents(windows.flatten(0, 1), None, None))
    return (
        statistic.window_statistics(*(some.unflatten(1, (-1, m)) for some in measured))[0].effect_sizes[0] - 1 / (3 * m)
    ) / 2


def race(ours: Callable, theirs: Callable, windows: Tensor, counts: list[int]) -> tuple[float, float]:
    """Seconds a window for each, at its better batch size. They must agree."""
    jobs = [partial(in_batches, statistic, windows, count) for statistic in (ours, theirs) for count in counts]
    torch.testing.assert_close(jobs[0](), jobs[-1](), atol=1e-3, rtol=0)
    return tuple(np.reshape(fastest(*jobs, repeats=3), (2, -1)).min(1) / len(windows))


def god2ks(rng: np.random.Generator, device: str) -> None:
    for bank_rows, width, size in SIZES:
        shapes = (bank_rows, width), (200, width), (max(1, rows_at_once(device) // max(size, width // 4)), size, width)
        bank, directions, windows = (
            torch.tensor(rng.standard_normal(shape, np.float32), device=device) for shape in shapes
        )
        plain = partial(plain_torch.god2ks, (directions @ bank.T).sort().values, directions)
        ours, theirs = race(
            partial(by_statistic, God2ks(None, directions, bank)), plain, windows, [len(windows), len(windows) // 8]
        )
        work = f"GOD2KS, bank {bank_rows:,} × {width:,}, window {size:,}"
        report(work, ours, "plain torch", theirs)
    if device == "cpu":
        bank, windows, directions = (rng.normal(size=shape) for shape in [(10_000, 64), (64, 256, 64), (200, 64)])
        reference = latentwatch.fit(bank, detector="god2ks", flow="identity", device=device)
        by_scipy = partial(ks_2samp, np.sort(directions @ bank.T), directions @ windows[0].T, axis=1)
        ours, *theirs = fastest(partial(reference.test_many, windows), by_scipy, partial(by_scipy, method="asymp"))
        report("The first of those, as whole verdicts", ours / 64, "scipy", theirs[0])
        report("", ours / 64, 'scipy, `method="asymp"`', theirs[1])


def ddks(rng: np.random.Generator, device: str) -> None:
    shapes = (1, 1000, 3), (rows_at_once(device) // 1000, 1000, 3)
    bank, windows = (torch.tensor(rng.standard_normal(shape, np.float32), device=device) for shape in shapes)
    statistic, plain = (
        Ddks(None, torch.eye(3, device=device)[None], bank),
        partial(plain_torch.ddks, bank, plain_torch.orthant_shares(bank, bank)),
    )
    ours, theirs = race(partial(by_statistic, statistic), plain, windows, [len(windows), len(windows) // 16])
    report("ddKS, 1,000 against 1,000, d = 3", ours, "plain torch", theirs)


def one_to_a_call(reference: latentwatch.Reference, windows: np.ndarray) -> list[latentwatch.Verdict]:
    return [reference.test(window) for window in windows]


def default_detector(rng: np.random.Generator, device: str) -> None:
    rows, windows = np.split(bent_rows(10_000 + rows_at_once(device), 64, rng), [10_000])
    reference, windows = latentwatch.fit(rows, device=device), windows.reshape(-1, 256, 64)
    work, drifted = f"Default detector with `{reference.manifest.flow}`, 10,000 × 64, window 256", windows + rows.std(0)
    if device != "cpu":
        with tempfile.TemporaryDirectory() as folder:
            reference.save(folder)
            on_cpu = latentwatch.load(folder, "cpu")
        ours, one_core = fastest(partial(reference.test_many, windows), partial(on_cpu.test_many, windows[:64]))
        report(work, ours / len(windows), "itself on one core", one_core / 64)
        return
    # A wide unnamed array is one vector. Named columns also have symptoms, which take more time.
    named = latentwatch.fit(pd.DataFrame(rows).add_prefix("column_"), device=device)
    with ExitStack() as stack:
        names = ("alibi", "ks_drift"), ("alibi", "mmd_drift"), ("evidently", "evidently")
        ks, *slow = (stack.enter_context(peers.detector(*name, rows, windows[0])) for name in names)
        jobs = (
            partial(reference.test_many, windows),
            partial(reference.test_many, drifted),
            partial(one_to_a_call, reference, windows),
            partial(named.test_many, windows),
        )
        by_ks, *ours = fastest(ks, *jobs, repeats=9)
        by_mmd, by_evidently = fastest(*slow, repeats=2)
    healthy, explained, alone, by_name = np.divide(ours, len(windows))
    report(work, healthy, "alibi-detect KSDrift", by_ks)
    report("", healthy, "its MMDDrift, on 2,000 rows", by_mmd)
    report("", healthy, "Evidently DataDriftPreset", by_evidently)
    report("The same, drifted and explained", explained, "KSDrift", by_ks)
    report("The same, one window to a call", alone, "KSDrift", by_ks)
    report("The same, fitted on named columns", by_name, "KSDrift", by_ks)


def other_widths(rng: np.random.Generator, device: str) -> None:
    """KSDrift's time is all per column, and much of ours is per row."""
    for width in (3, 16, 384) if device == "cpu" else ():
        rows, windows = np.split(bent_rows(10_000 + rows_at_once(device), width, rng), [10_000])
        reference, windows = latentwatch.fit(rows, device=device), windows.reshape(-1, 256, width)
        with peers.detector("alibi", "ks_drift", rows, windows[0]) as ks:
            jobs = partial(reference.test_many, windows), partial(one_to_a_call, reference, windows)
            by_ks, ours, alone = fastest(ks, *jobs, repeats=9)
        report(f"Default detector, 10,000 × {width}, window 256", ours / len(windows), "KSDrift", by_ks)
        report("The same, one window to a call", alone / len(windows), "KSDrift", by_ks)


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    jobs = {job.__name__: job for job in (default_detector, other_widths, god2ks, ddks)}
    options.add_argument("--only", nargs="+", default=list(jobs), choices=list(jobs))
    arguments = options.parse_args()
    print_header("Work, per window", "latentwatch", "Peer", "Its time", "Ratio")
    for name in arguments.only:
        jobs[name](np.random.default_rng(0), arguments.device)


if __name__ == "__main__":
    main()
