"""The usual drift tests, written from their definitions. They share no code with latentwatch."""

import numpy as np
import pandas as pd
import torch
from scipy.special import kolmogorov
from scipy.stats import chi2


class PerColumn:
    """KS for numbers and chi-squared for categories, with Bonferroni's correction."""

    def __init__(self, reference: pd.DataFrame) -> None:
        self.numbers = {name: np.sort(cells.dropna()) for name, cells in reference.select_dtypes("number").items()}
        self.counts = {
            name: cells.fillna("").value_counts() for name, cells in reference.select_dtypes(exclude="number").items()
        }

    def p_values(self, rows: pd.DataFrame, size: int) -> np.ndarray:
        """For consecutive windows of `size` rows."""
        ps = [self._ks(bank, rows[name].to_numpy(float).reshape(-1, size)) for name, bank in self.numbers.items()]
        ps += [self._chi_squared(counts, rows[name].fillna(""), size) for name, counts in self.counts.items()]
        return np.min(ps, axis=0) * len(ps)

    def scores(self, rows: pd.DataFrame, size: int) -> np.ndarray:
        return -np.log(self.p_values(rows, size).clip(1e-300))

    @staticmethod
    def _ks(bank: np.ndarray, windows: np.ndarray) -> np.ndarray:
        windows = np.sort(windows)
        n, m = len(bank), (~np.isnan(windows)).sum(1).clip(1)[:, None]
        steps = np.arange(windows.shape[1])
        ahead = (steps + 1) / m - np.searchsorted(bank, windows, "right") / n
        behind = np.searchsorted(bank, windows) / n - steps / m
        distance = np.where(np.isnan(windows), 0, np.maximum(ahead, behind)).max(1)
        return kolmogorov(distance * np.sqrt(n * m / (n + m))[:, 0])

    @staticmethod
    def _chi_squared(counts: pd.Series, cells: pd.Series, size: int) -> np.ndarray:
        before = np.append(counts.to_numpy(), 0)
        codes = counts.index.get_indexer(cells).reshape(-1, size) % len(before)
        now = np.stack([np.bincount(window, minlength=len(before)) for window in codes])
        n, both = before.sum(), now + before
        statistic = ((now * n - before * size) ** 2 / (both.clip(1) * n * size)).sum(1)
        return chi2.sf(statistic, ((both > 0).sum(1) - 1).clip(1))


class Mmd:
    """Unbiased RBF MMD² on standardised columns and one-hot categories, with the median bandwidth."""

    def __init__(self, reference: pd.DataFrame, rng: np.random.Generator, rows: int = 4000) -> None:
        numbers = reference.select_dtypes("number")
        self.mean, self.scale = numbers.mean(), numbers.std().replace(0, 1)
        self.levels = {name: cells.unique() for name, cells in reference.select_dtypes(exclude="number").items()}
        self.bank = self._encode(reference.sample(min(rows, len(reference)), random_state=rng))
        self.width = 2 * torch.pdist(self.bank[:1000]).median() ** 2
        self.within_bank = self._within(self.bank[None])

    def _encode(self, rows: pd.DataFrame) -> torch.Tensor:
        blocks = [((rows[self.mean.index] - self.mean) / self.scale).fillna(0).to_numpy()]
        for name, levels in self.levels.items():
            blocks.append(pd.Index(levels).get_indexer(rows[name])[:, None] == np.arange(len(levels)))
        return torch.from_numpy(np.hstack(blocks)).float()

    def _kernel(self, a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return torch.cdist(a, b).square_().div_(-self.width).exp_()

    def _within(self, windows: torch.Tensor) -> torch.Tensor:
        m = windows.shape[1]
        return (self._kernel(windows, windows).sum((1, 2), dtype=torch.float64) - m) / (m * (m - 1))

    def scores(self, rows: pd.DataFrame, size: int) -> np.ndarray:
        scores = []
        for some in self._encode(rows).unflatten(0, (-1, size)).split(max(1, 256 // size)):
            across = self._kernel(some.flatten(0, 1), self.bank).mean(1).view(-1, size).double().mean(1)
            scores.append(self._within(some) + self.within_bank - 2 * across)
        return torch.cat(scores).numpy()

    def threshold(self, reference: pd.DataFrame, size: int, alpha: float, rng: np.random.Generator) -> float:
        """From windows of random rows, as a permutation test would have it."""
        drawn = reference.iloc[rng.integers(len(reference), size=300 * size)]
        return float(np.quantile(self.scores(drawn, size), 1 - alpha))
