"""Scoring speed on one core, through `Reference.test_many`, beside scipy and plain torch in the same run."""

import time

import numpy as np
import torch
from scipy.stats import ks_2samp

import latentwatch
from common import fastest, parser, print_header, print_row

WINDOWS = 64


def torch_god2ks(sorted_bank: torch.Tensor, directions: torch.Tensor, windows: torch.Tensor) -> torch.Tensor:
    """The bank is projected and sorted beforehand, as ours is."""
    (k, n), (count, m, _) = sorted_bank.shape, windows.shape
    projected = (directions @ windows.flatten(0, 1).T).view(k, count, m).sort().values.view(k, -1)
    below, upto = (
        torch.searchsorted(sorted_bank, projected, right=right).view(k, count, m) / n for right in (False, True)
    )
    steps = torch.arange(m, device=windows.device) / m
    return torch.maximum(steps + 1 / m - upto, below - steps).amax(2).mean(0)


def torch_orthant_shares(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    codes = sum((points[:, j] >= centres[:, j, None]) * (1 << j) for j in range(points.shape[1]))
    counts = points.new_zeros((len(centres), 1 << points.shape[1]))
    return counts.scatter_add_(1, codes, counts.new_ones(()).expand(codes.shape)) / len(points)


def torch_ddks(bank: torch.Tensor, own_shares: torch.Tensor, window: torch.Tensor) -> torch.Tensor:
    """The bank's counts around its own rows are found beforehand, as ours are."""
    d1 = (own_shares - torch_orthant_shares(window, bank)).abs().max()
    return d1.maximum((torch_orthant_shares(bank, window) - torch_orthant_shares(window, window)).abs().max())


def row(work: str, ours: float, peer: str, theirs: float) -> None:
    print_row(work, f"{ours * 1e3:,.2f} ms", peer, f"{theirs * 1e3:,.1f} ms", f"{theirs / ours:,.1f}×")


def god2ks(rng: np.random.Generator, device: str) -> None:
    bank, windows, directions = (
        rng.normal(size=(10_000, 64)),
        rng.normal(size=(WINDOWS, 256, 64)),
        rng.normal(size=(200, 64)),
    )
    reference = latentwatch.fit(bank, detector="god2ks", flow="identity", device=device)
    sorted_bank = np.sort(directions @ bank.T)
    tensors = [torch.tensor(array, dtype=torch.float32, device=device) for array in (sorted_bank, directions, windows)]

    def by_scipy(method: str) -> float:
        return ks_2samp(sorted_bank, directions @ windows[0].T, axis=1, method=method).statistic.mean()

    np.testing.assert_allclose(by_scipy("asymp"), torch_god2ks(*tensors)[0].item(), rtol=1e-3)
    ours, scipy, asymptotic, batched, singly = fastest(
        lambda: reference.test_many(windows),
        lambda: by_scipy("auto"),
        lambda: by_scipy("asymp"),
        lambda: torch_god2ks(*tensors).cpu(),
        lambda: [torch_god2ks(*tensors[:2], window[None]).cpu() for window in tensors[2]],
    )
    work = "GOD2KS, bank 10,000 × 64, window 256, 200 directions"
    row(work, ours / WINDOWS, "scipy", scipy)
    row(work, ours / WINDOWS, 'scipy, `method="asymp"`', asymptotic)
    row(work, ours / WINDOWS, "plain torch", min(batched, singly) / WINDOWS)


def ddks(rng: np.random.Generator, device: str) -> None:
    bank, windows = rng.normal(size=(1000, 3)), rng.normal(size=(WINDOWS, 1000, 3))
    reference = latentwatch.fit(bank, window=1000, detector="ddks", flow="identity", device=device)
    points, samples = (torch.tensor(array, dtype=torch.float32, device=device) for array in (bank, windows))
    own = torch_orthant_shares(points, points)
    exact = latentwatch.stats.ddks(points, samples[0], permutations=0).statistic
    np.testing.assert_allclose(exact, torch_ddks(points, own, samples[0]).item(), rtol=1e-4)
    ours, plain = fastest(
        lambda: reference.test_many(windows), lambda: [torch_ddks(points, own, s).cpu() for s in samples]
    )
    row("ddKS, 1,000 against 1,000, d = 3", ours / WINDOWS, "plain torch", plain / WINDOWS)


def default_detector(rng: np.random.Generator, device: str) -> None:
    """Mixed and bent columns, so that `auto` has a reason to train its slowest flow, and to keep it."""
    hidden = rng.normal(size=(100_000 + WINDOWS * 256, 64))
    hidden[:, 1::2] += hidden[:, ::2] ** 2
    rows = hidden @ (np.eye(64) + 0.1 * rng.normal(size=(64, 64)))
    windows = rows[100_000:].reshape(WINDOWS, 256, 64)
    started = time.perf_counter()
    large = latentwatch.fit(rows[:100_000], device=device)
    fitting = time.perf_counter() - started
    small = latentwatch.fit(rows[:10_000], device=device)
    per_column, asymptotic, *ours = fastest(
        lambda: [ks_2samp(rows[:10_000, j], windows[0, :, j]) for j in range(64)],
        lambda: [ks_2samp(rows[:10_000, j], windows[0, :, j], method="asymp") for j in range(64)],
        lambda: small.test_many(windows),
        lambda: large.test_many(windows),
        lambda: [small.test(window) for window in windows],
        lambda: small.test_many(windows + rows.std(0)),
    )
    labels = (
        "10,000 × 64",
        "100,000 × 64",
        "10,000 × 64, one window per call",
        "10,000 × 64, drifted and explained",
    )
    for label, seconds, fitted in zip(labels, ours, (small, large, small, small), strict=True):
        row(
            f"Default detector ({fitted.manifest.flow}), {label}",
            seconds / WINDOWS,
            "scipy KS per column",
            per_column,
        )
    row(
        f"Default detector ({small.manifest.flow}), {labels[0]}",
        ours[0] / WINDOWS,
        'the same, `method="asymp"`',
        asymptotic,
    )
    print_row(
        "`fit` on 100,000 × 64",
        f"{fitting:.0f} s",
        "1,000 of those",
        f"{per_column * 1000:.0f} s",
        f"{per_column * 1000 / fitting:.1f}×",
    )


def main() -> None:
    options = parser(__doc__, data=False)
    options.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    jobs = {job.__name__: job for job in (god2ks, ddks, default_detector)}
    options.add_argument("--only", nargs="+", default=list(jobs), choices=list(jobs))
    arguments = options.parse_args()
    print_header("Work", "latentwatch", "Peer", "Peer's time", "Ratio")
    for name in arguments.only:
        jobs[name](np.random.default_rng(0), arguments.device)


if __name__ == "__main__":
    main()
