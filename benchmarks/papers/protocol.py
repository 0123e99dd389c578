"""The evaluation of Jiang et al.: scores of whole batches, and how well they tell strangers from members."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.stats import rankdata
from torch import Tensor

from latentwatch import Reference
from latentwatch.detection.preprocessing import Latents
from latentwatch.stats.distances import NORMAL_DISTANCES, cramer_von_mises, jensen_shannon
from latentwatch.stats.likelihoods import mean_divergence
from latentwatch.stats.projections import random_directions
from latentwatch.stats.ranks import SortedBank

SHUFFLES = 10  # each with directions of its own
METHODS = "GOD1KS", "GOD2KS", "TyTest", "KLOD"


def separation(members: np.ndarray, strangers: np.ndarray) -> tuple[float, float]:
    """AUROC, and average precision with the strangers as positives. Tied scores share one threshold."""
    scores = np.concatenate([members, strangers])
    auroc = (rankdata(scores)[len(members) :].mean() - (len(strangers) + 1) / 2) / len(members)
    precisions = rankdata(-strangers, "max") / rankdata(-scores, "max")[len(members) :]
    return float(auroc), float(precisions.mean())


def batches(count: int, size: int, rng: np.random.Generator) -> np.ndarray:
    return rng.permutation(count)[: count // size * size].reshape(-1, size)


def projected_scores(distance: str, bank: SortedBank, projected: Tensor) -> Tensor:
    """The two-sample forms, for values of shape (directions, batches, rows)."""
    if distance == "js":
        return jensen_shannon(projected, lambda edges, _: bank.count_below(edges) / bank.size).mean(0)
    below, upto = (ranks.view(projected.shape) for ranks in bank.rank(projected.flatten(1)))
    return (bank.ks(below, upto) if distance == "ks" else cramer_von_mises(below, upto, bank.size)).mean(0)


@dataclass(frozen=True)
class Contest:
    """The latents of the training rows, of fresh members, and of strangers."""

    reference: Latents
    members: Latents
    strangers: Latents
    axes: bool = False  # the latents' own axes serve as the directions
    in_order: bool = False  # the strangers are batched as they come

    @cached_property
    def _projected(self) -> dict[int, list[list[Tensor]]]:
        return {}

    def _draws(self, count: int) -> list[list[Tensor]]:
        if count not in self._projected:
            like, rng = self.reference.values, np.random.default_rng(count)
            drawn = (
                torch.eye(count) if self.axes else random_directions(count, like.shape[1], rng) for _ in range(SHUFFLES)
            )
            sets = self.reference, self.members, self.strangers
            self._projected.clear()
            self._projected[count] = [[directions.to(like) @ some.values.T for some in sets] for directions in drawn]
        return self._projected[count]

    def result(self, method: str, size: int, directions: int) -> list[float]:
        """Mean AUROC and AUPR. A method is TyTest, KLOD, or GOD1 or GOD2 followed by KS, CvM or JS."""
        rng, results, distance = np.random.default_rng(size), [], method[4:].lower()
        for reference, *projections in self._draws(directions):
            scores = []
            for latents, projected in zip((self.members, self.strangers), projections, strict=True):
                rows = torch.from_numpy(batches(len(latents.values), size, rng))
                if self.in_order and latents is self.strangers:
                    rows = torch.arange(rows.numel()).view(rows.shape)
                if method == "TyTest":
                    scores.append((latents.loss[rows].mean(1) - self._usual_loss).abs())
                elif method == "KLOD":
                    scores.append(mean_divergence(latents.values[rows]))
                elif method.startswith("GOD1"):
                    scores.append(NORMAL_DISTANCES[distance](projected[:, rows]).mean(0))
                else:
                    scores.append(projected_scores(distance, SortedBank(reference), projected[:, rows]))
            results.append(separation(*(some.cpu().numpy() for some in scores)))
        return np.mean(results, 0).tolist()

    @cached_property
    def _usual_loss(self) -> Tensor:
        return self.reference.loss.mean()


def verdict_scores(reference: Reference, rows: np.ndarray, size: int, at_least: int = 1000) -> np.ndarray:
    """The product's own score, on as many shuffles as give `at_least` batches."""
    rng = np.random.default_rng(size)
    chosen = np.concatenate([batches(len(rows), size, rng) for _ in range(-(-at_least // (len(rows) // size)))])
    flatten: Callable = (lambda window: window.ravel()) if reference.manifest.segment > 1 else (lambda window: window)
    return np.array([verdict.score for verdict in reference.test_many(flatten(rows[some]) for some in chosen)])
