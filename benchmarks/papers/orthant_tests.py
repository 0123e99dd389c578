"""The experiments of Hagen et al.: rows needed to reject, and power."""

from collections.abc import Callable
from functools import partial

import numpy as np

from latentwatch import stats
from latentwatch.core.errors import TooLarge
from papers import generators
from papers.recipes import HAGEN, Run

SEARCHED = {"ddKS": stats.ddks, "vdKS": stats.vdks, "rdKS": stats.rdks}
_BASELINES = {"ks-1d": stats.ks_1d, "ks-diag": stats.ks_diag, "histogram KL": stats.histogram_kl}
_LEVEL = 0.05


def search(p_at: Callable[[int], float]) -> int | None:
    """The authors' noisy bisection, which finds about the size with 50% power. None if it gives up."""
    sizes = [2, 51, 100]
    while True:
        p = [p_at(size) for size in sizes]
        while True:
            if abs(p[1] - _LEVEL) < 0.001:
                return sizes[1]
            if sizes[2] - sizes[0] <= 2:
                return sizes[int(np.abs(np.subtract(p, _LEVEL)).argmin())]
            if not (p[0] > _LEVEL > p[1] or p[1] > _LEVEL > p[2]):
                break
            end = 2 if p[1] < _LEVEL else 0
            sizes[end], p[end] = sizes[1], p[1]
            sizes[1] = (sizes[0] + sizes[2]) // 2
            p[1] = p_at(sizes[1])
        if sizes[2] >= 500:
            return None
        sizes[1:] = (sizes[0] + sizes[2] + 50) // 2, sizes[2] + 50


def sample_sizes(run: Run, _: str) -> dict:
    recipe, rng = HAGEN["searches"], np.random.default_rng(0)

    def searches(draw: Callable, test: Callable) -> list[float]:
        def p_at(rows: int) -> float:
            return test(*draw(rows, rng), permutations=recipe["permutations"], rng=rng).pvalue

        sizes = [size for _ in range(recipe["count"][run.setting]) if (size := search(p_at))]
        return [np.mean(sizes), np.std(sizes)]

    return {
        name: [searches(getattr(generators, name.lower()), test) for test in SEARCHED.values()]
        for name in recipe["published"]
    }


def _power(run: Run, recipe: dict, tests: dict[str, Callable], draws: list[Callable]) -> dict[str, list[float | None]]:
    """Every test sees the same samples."""

    def share_rejected(test: Callable, draw: Callable) -> float | None:
        rngs = map(np.random.default_rng, range(recipe["trials"][run.setting]))
        try:
            results = [test(*draw(rng=rng), permutations=recipe["permutations"], rng=rng) for rng in rngs]
        except TooLarge:
            return None
        return float(np.mean([result.pvalue <= _LEVEL for result in results]))

    return {name: [share_rejected(test, draw) for draw in draws] for name, test in tests.items()}


def cone_power(run: Run, _: str) -> dict:
    tests = SEARCHED | {"subsampled ddKS": partial(stats.ddks, centres=10)} | _BASELINES
    tests["coarse KL"] = partial(stats.histogram_kl, bins=3)
    return {
        name: _power(
            run, HAGEN[name], tests, [partial(getattr(generators, name), rows) for rows in HAGEN[name]["rows"]]
        )
        for name in ("cone", "cone_with_background")
    }


def power_by_width(run: Run, name: str) -> dict:
    recipe, tests = HAGEN[name], {"ddKS": stats.ddks, "subspace ddKS": stats.subspace_ddks, "rdKS": stats.rdks}
    draws = [partial(getattr(generators, name), recipe["rows"], width=width) for width in recipe["widths"]]
    return _power(run, recipe, tests | _BASELINES, draws)
